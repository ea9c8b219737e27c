import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ivralo.runtime.checkout.editing import replaced
from tests.support.calling import calls, one
from tests.support.repository import write_files
from tests.support.scripted import call

CODE = "class A:\n    def f(self):\n        if x:\n            return 1\n\n        return 2\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\n"),
        (b"a\r\nb\nc\r\nd", "b\nc", "b\nC", b"a\r\nb\nC\r\nd"),
        (b"caf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"caf\xe9 = 2\n"),
        (b"if a:\n\tb\n", "if a:\n    b", "if a:\n    if c:\n        b", b"if a:\n\tif c:\n\t\tb\n"),
        (b"a\nb = 1\nc\n", "b=1\n", "", b"a\nc\n"),
        (b"", "", "new", b"new"),
    ],
)
async def test_an_edit_keeps_the_rest_of_the_file(workspace, before, old, new, after):
    write_files(workspace, {"f": before})
    (workspace / "f").chmod(0o751)
    assert (await one(workspace, "edit_file", path="f", old=old, new=new)).status == "ok"
    assert ((workspace / "f").read_bytes(), (workspace / "f").stat().st_mode & 0o777) == (after, 0o751)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if x:\n    return 1", "if x:\n    return 9"),
        ("if x:\nreturn 1\n", "if x:\nreturn 9\n"),
        ("\n  return  1  \n", "\n  return 9\n"),
        ("4\t            return 1", "4\t            return 9"),
        ("4: return 1", "return 9"),
        ("return1", "            return 9"),
        ("    return 1\nreturn 2", "    return 9\n\nreturn 2"),
    ],
)
def test_an_imperfect_quote_is_forgiven(old, new):
    assert replaced(CODE.encode(), old, new).decode() == CODE.replace("1", "9")


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(*[st.text("ab \né", max_size=8)] * 3, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_an_exact_edit_is_the_same_however_the_file_was_saved(head, tail, new, ending, encoding):
    def saved(middle):
        return f"{head}{middle}{tail}\n".replace("\n", ending).encode(encoding)

    assert replaced(saved("X\nY"), "X\nY", new) == saved(new)


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("a.py", "return", "yield", "lines 4, 6"),
        ("a.py", "if y: return 1", "z", "        if x:\n            return 1"),
        ("a.py", "if x:\nreturn 1", "if x:\nlog()\nreturn 1", "nearest real text"),
        ("a.py", "", "z", "`old` is empty"),
        ("a.py", "if x", "if x", "change nothing"),
        ("aa.py", "if x", "z", "Did you mean a.py"),
        ("latin", "1", "é", "not UTF-8"),
        ("jobs", "a", "b", "folder"),
    ],
)
async def test_a_bad_edit_teaches_the_fix_and_changes_nothing(workspace, path, old, new, message):
    write_files(workspace, {"a.py": CODE, "latin": b"\xe9 1"})
    ended = await one(workspace, "edit_file", path=path, old=old, new=new)
    assert ended.status == "error" and message in ended.text
    assert ((workspace / "a.py").read_text(), (workspace / "latin").read_bytes()) == (CODE, b"\xe9 1")


@pytest.mark.parametrize("path", ["../out", "up/out", ".git/hooks/out", "sub/.GIT/out", "hooks/out", "data/out"])
async def test_writes_stay_in_the_checkout_and_out_of_git(workspace, monkeypatch, path):
    monkeypatch.setenv("IVRALO_HOME", str(workspace / "data"))
    (workspace / "up").symlink_to("..")
    (workspace / "hooks").symlink_to(".git/hooks")
    assert (await one(workspace, "write_file", path=path, content="x")).status == "refused"
    assert not (workspace / path).exists()


async def test_only_a_file_read_whole_and_as_it_is_can_be_replaced(workspace):
    write_files(workspace, {"f": b"a\r\nb\r\n"})
    write = call("write_file", path="f", content="new\n")

    def after_the_user_saves(seen):
        assert (workspace / "f").read_bytes() == b"new\r\n"
        write_files(workspace, {"f": "the user's"})
        return write

    pages = [call("read_file", path="f", limit=1), call("read_file", path="f", offset=2)]
    ended = await calls(workspace, write, pages[0], write, pages[1], write, after_the_user_saves)
    assert [each.status for each in ended] == ["refused", "ok", "refused", "ok", "ok", "refused"]
    assert (workspace / "f").read_text() == "the user's"


async def test_an_agent_knows_what_it_wrote(workspace):
    await calls(
        workspace,
        call("write_file", path="a/b/f", content="one\n"),
        call("edit_file", path="a/b/f", old="one", new="two"),
        call("write_file", path="a/b/f", content="three\n"),
    )
    assert (workspace / "a/b/f").read_text() == "three\n"
    assert (workspace / "a/b/f").stat().st_mode == (workspace / "README.md").stat().st_mode


async def test_an_edit_tells_nothing_of_an_unread_secret(workspace):
    write_files(workspace, {".env": "A=1\nKEY=hidden\n"})
    right, wrong = await calls(workspace, *(call("edit_file", path=".env", old=old, new="B") for old in ("A=1", "A=2")))
    assert right.status == "refused" and right.text == wrong.text and "hidden" not in repr(right)


async def test_an_edit_applies_to_the_file_as_it_is_after_the_dialog(workspace):
    def save_meanwhile(question):
        assert "-# Jobs\n+# Tasks" in question.detail
        write_files(workspace, {"README.md": "# Jobs\nmine\n"})
        return "y"

    await calls(workspace, call("edit_file", path="README.md", old="Jobs", new="Tasks"), answers=save_meanwhile)
    assert (workspace / "README.md").read_text() == "# Tasks\nmine\n"
