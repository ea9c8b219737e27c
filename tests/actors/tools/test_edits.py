import pytest
import trio
from hypothesis import given, settings, strategies as st

from ivralo.runtime import locks
from ivralo.runtime.files.editing import replaced
from tests.support.calling import calls, one
from tests.support.repository import write_files
from tests.support.scripted import call

CODE = "class A:\n    def f(self):\n        if x:\n            return 1\n\n        return 2\n"


def edit(old, new):
    return call("edit_file", path="f", old=old, new=new)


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


@pytest.mark.parametrize("key", ["y", "a"])
@pytest.mark.parametrize(
    ("step", "meanwhile"),
    [
        (
            call("edit_file", path="a.py", old="return 1", new="return 9"),
            "def f():\n    pass\ndef g():\n    return 1\n",
        ),
        (call("edit_file", path="new.py", old="", new="x"), ""),
        (call("write_file", path="new.py", content="x"), "the user's"),
    ],
)
async def test_a_yes_to_a_diff_is_no_yes_for_a_file_that_changed_since(workspace, step, meanwhile, key):
    def save_meanwhile(question):
        write_files(workspace, {"a.py": meanwhile, "new.py": meanwhile})
        return key

    write_files(workspace, {"a.py": "def f():\n    return 1\ndef g():\n    pass\n"})
    (ended,) = await calls(workspace, step, answers=save_meanwhile)
    assert ended.status == "refused" and "changed while the call waited" in ended.text
    assert (workspace / "a.py").read_text() == (workspace / "new.py").read_text() == meanwhile


async def test_sessions_that_edit_one_file_at_once_lose_nothing(workspace):
    write_files(workspace, {"f": "".join(f"line {n}\n" for n in range(60))})
    async with trio.open_nursery() as nursery:
        for first in range(3):
            nursery.start_soon(calls, workspace, [edit(f"line {n}\n", f"new {n}\n") for n in range(first, 60, 3)])
    assert (workspace / "f").read_text() == "".join(f"new {n}\n" for n in range(60))


async def test_an_edit_does_not_wait_for_ever_on_a_held_lock(workspace, monkeypatch):
    monkeypatch.setattr(locks, "FOLDER_PATIENCE", 0.05)
    write_files(workspace, {"f": "one"})
    with locks.folder_lock(workspace, shared=True):
        (ended,) = await calls(workspace, edit("one", "1"))
    assert ended.status == "error" and "suspended" in ended.text and (workspace / "f").read_text() == "one"
