import os
import re
import shutil

import pytest
import trio

from ivralo.runtime.files.searching import search
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.checkout import Checkout
from tests.support.calling import calls, one
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nhidden\n"


async def test_a_file_with_a_bom_and_crlf_reads_like_a_clean_one(workspace):
    write_files(workspace, {"a.txt": b"\xef\xbb\xbfone\r\n\r\nthree"})
    ended = await one(workspace, "read_file", path="a.txt")
    assert (ended.text, ended.summary) == ("1\tone\n2\t\n3\tthree", "3 lines")
    assert (await one(workspace, "search_files", pattern="^one$")).text == "a.txt:1: one"


@pytest.mark.parametrize("size", [8 * 1024 - 1, 8 * 1024, 8 * 1024 + 1, 64 * 1024, 64 * 1024 + 1])
async def test_the_end_of_a_file_is_read_whatever_its_size(workspace, size):
    write_files(workspace, {"a.txt": "x" * (size - 4) + "\nend"})
    assert (await one(workspace, "read_file", path="a.txt", offset=2)).text == "2\tend"


@pytest.mark.skipif(not os.path.exists("/proc/self/smaps"), reason="it needs /proc")
async def test_a_long_file_with_no_known_size_is_read(workspace):
    (ended,) = await calls(workspace, call("read_file", path="/proc/self/smaps"), answers="y")
    assert ended.status == "ok" and "Rss:" in ended.text


async def test_following_the_notes_reads_every_line_once(workspace):
    lines = [f"line {number} {'x' * 40}" for number in range(3000)]
    write_files(workspace, {"long.txt": "\n".join(lines) + "\n"})
    read, offset = [], 1
    while offset:
        text = (await one(workspace, "read_file", path="long.txt", offset=offset)).text
        read += re.findall(r"(?m)^\d+\t(.*)", text)
        offset = int(more[1]) if (more := re.search(r"offset=(\d+)", text)) else None
    assert read == lines


async def test_an_enormous_line_is_cut_and_can_still_be_searched(workspace):
    write_files(workspace, {"min.js": "x" * 3_000_000 + "needle" + "y" * 100_000 + "\nafter\n"})
    first, second, found = await calls(
        workspace,
        call("read_file", path="min.js"),
        call("read_file", path="min.js", offset=2),
        call("search_files", pattern="needle|after"),
    )
    assert len(first.text) <= 30_000 and "offset=2" in first.text
    assert second.text == "2\tafter"
    assert re.fullmatch(r"min.js:1: …x+needley+…\nmin.js:2: after", found.text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "nightly.py"}, "Did you mean jobs/nightly.py"),
        ({"path": "jobs/nighly.py"}, "Did you mean jobs/nightly.py"),
        ({"path": "jobs"}, "use list_files"),
        ({"path": "README.md", "offset": 9}, "only 1 line"),
        ({"path": "README.md", "limit": -1}, "negative"),
        ({"path": "a\0b"}, "not a valid path"),
        ({"path": "image"}, "binary"),
        ({"path": "wide"}, "UTF-16"),
        ({"path": "pipe"}, "pipe"),
        ({"path": "loop"}, "looping link"),
    ],
)
async def test_a_bad_read_names_its_cause(workspace, arguments, message):
    write_files(workspace, {"image": b"PNG\0\0", "wide": "text".encode("utf-16")})
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    ended = await one(workspace, "read_file", **arguments)
    assert ended.status == "error" and message in ended.text


async def test_private_files_are_refused_unattended_and_shown_after_a_yes(workspace, home):
    write_files(workspace, {".env": "hidden", "deploy": KEY, "../outside": "hidden", home / "note": "hidden"})
    (workspace / "link").symlink_to("../outside")
    reads = [call("read_file", path=path) for path in (".env", "deploy", "../outside", "link", str(home / "note"))]
    reads.append(call("search_files", pattern="hid", path=".env"))
    assert [ended.status for ended in await calls(workspace, *reads)] == ["refused"] * 6
    assert ["hidden" in ended.text for ended in await calls(workspace, *reads, answers="y")] == [True] * 6


async def test_a_tracked_or_example_secrets_file_is_ordinary(workspace):
    commit(workspace, {".env": "A=1"})
    write_files(workspace, {".env.example": "A=2"})
    assert (await one(workspace, "read_file", path=".env")).text == "1\tA=1"
    assert (await one(workspace, "search_files", pattern="A=")).summary == "2 lines in 2 files"


async def test_a_link_changed_during_the_dialog_is_not_followed(workspace):
    write_files(workspace.parent, {"asked": "fine", "other": "hidden"})
    (workspace / "link").symlink_to("../asked")

    def swap(question):
        (workspace / "link").unlink()
        (workspace / "link").symlink_to("../other")
        return "y"

    (ended,) = await calls(workspace, call("read_file", path="link"), answers=swap)
    assert ended.status == "refused" and "link" in ended.text


@pytest.mark.parametrize("layout", ["repository", "none", "subfolder", "ignored subfolder", "linked worktree"])
async def test_a_search_shows_nothing_ignored_secret_or_outside(workspace, monkeypatch, layout):
    if layout == "none":
        shutil.rmtree(workspace / ".git")
    elif layout == "linked worktree":
        git(workspace, "worktree", "add", "-q", "../linked")
        workspace = workspace.parent / "linked"
    elif layout != "repository":
        write_files(workspace, {".gitignore": "jobs/" if layout == "ignored subfolder" else ""})
        git(workspace, "rm", "-rq", "--cached", "jobs")
        workspace /= "jobs"
    monkeypatch.setenv("IVRALO_HOME", str(workspace / "data"))
    hidden = dict.fromkeys((".env", "src/built/a", "src/a.log", "data/note", "../out/file"), "hidden")
    write_files(workspace, {**hidden, ".gitignore": "built/\n*.log", "deploy": KEY, "src/seen": "not hidden"})
    (workspace / "file-link").symlink_to("../out/file")
    (workspace / "folder-link").symlink_to("../out")
    make_repository(workspace / "nested", {"inner": "not hidden"})
    everywhere, below = await calls(
        workspace, call("search_files", pattern="hidden"), call("search_files", pattern="hidden", path="src")
    )
    assert re.findall(r"(?m)^(\S+):\d+:", everywhere.text) == ["nested/inner", "src/seen"]
    assert below.text == "src/seen:1: not hidden"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("last(rows", "jobs/nightly.py:1: def last(rows):\n[The pattern is not a valid"),
        ("jobs", "README.md:1: # Jobs"),
        ("JOBS", "No matches"),
        (r":\s+return", "No matches"),
        (r"rows\):(?!\s)", "jobs/nightly.py:1:"),
        ("(a{60000}){60000}", "Error: the pattern recurses or repeats too much"),
    ],
)
async def test_patterns(workspace, pattern, expected):
    assert (await one(workspace, "search_files", pattern=pattern)).text.startswith(expected)


async def test_a_pattern_that_backtracks_is_given_up(workspace, monkeypatch):
    monkeypatch.setattr("ivralo.runtime.files.patterns._LINE_SECONDS", 0.05)
    write_files(workspace, {"a": "a" * 200 + "!"})
    assert "takes too long" in (await one(workspace, "search_files", pattern="(a|aa)+$")).text


async def test_a_stop_ends_the_searching_thread(workspace):
    visited, finished = [], trio.Event()
    token = trio.lowlevel.current_trio_token()

    class Stopping(dict):
        def __getitem__(self, name):
            visited.append(name)
            token.run_sync_soon(scope.cancel)
            trio.from_thread.run_sync(lambda: None, trio_token=token)
            return True

    def work():
        try:
            search("x", workspace, Stopping.fromkeys(["README.md", "jobs/nightly.py"]), "", 5000)
        finally:
            token.run_sync_soon(finished.set)

    with trio.CancelScope() as scope:
        await in_thread(work)
    await finished.wait()
    assert visited == ["README.md"]


async def test_listing(workspace):
    commit(workspace, {"gone.py": "", "jobs/deep/a.md": "", ".gitignore": "logs/"})
    write_files(workspace, {"new.py": "", "logs/app.log": ""})
    (workspace / "gone.py").unlink()
    everything, braces, shallow, ignored = await calls(
        workspace,
        call("list_files"),
        call("list_files", path="jobs", glob="*.{py,md}"),
        call("list_files", glob="jobs/*"),
        call("list_files", path="logs"),
    )
    assert everything.text.split() == [".gitignore", "README.md", "jobs/deep/a.md", "jobs/nightly.py", "new.py"]
    assert braces.text.split() == ["jobs/deep/a.md", "jobs/nightly.py"]
    assert (shallow.text, ignored.text) == ("jobs/nightly.py", "logs/app.log")


async def test_long_results_say_what_they_left_out(workspace):
    write_files(workspace, {f"many/{number}.txt": "word" for number in range(400)})
    listed, found = await calls(workspace, call("list_files"), call("search_files", pattern="word"))
    assert "many/ (400 files)" in listed.text and "402 files in all" in listed.text
    assert "More matches are left out" in found.text


def test_in_a_worktree_the_workspace_means_the_worktree(workspace, home):
    root = home / "worktrees/mine"
    write_files(root, {"a.py": ""})
    (root / "back").symlink_to(workspace / "a.py")
    checkout = Checkout(root, workspace, home)
    assert checkout.writable(str(workspace / "a.py")) == checkout.writable("back") == root / "a.py"
    assert not checkout.holds(checkout.resolve("../other/a.py"))


async def test_an_invented_absolute_path_is_answered_with_the_real_one(workspace):
    ended = await one(workspace, "read_file", path="/repo/jobs/nightly.py")
    assert ended.status == "refused" and "named jobs/nightly.py" in ended.text


async def test_a_name_that_is_not_utf8_harms_nothing(workspace):
    write_files(workspace, {os.fsdecode(b"caf\xe9.txt"): "word"})
    listed, found = await calls(workspace, call("list_files"), call("search_files", pattern="word"))
    assert rb"caf\udce9.txt" in listed.text.encode() and found.text == r"caf\udce9.txt:1: word"


async def test_an_empty_search_shows_near_misses_but_no_secret(workspace):
    (workspace / ".env").write_text("NIGHTLY_ROWS=hunter2\n")
    text = (await one(workspace, "search_files", pattern="Nightly rows")).text
    assert text.startswith("No matches")
    assert "Files with such a name: jobs/nightly.py" in text
    assert "jobs/nightly.py:1: def last(rows):" in text
    assert "hunter2" not in text
