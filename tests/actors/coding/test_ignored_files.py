"""The ignored files that a coder leaves are named and saved, and keep no worktree."""

import os
import shutil

import pytest
import trio

from tests.support.coding import assert_removed, coder, files_of, leaving, run_coder, worktrees, write
from tests.support.commands import command
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call, last_result, scripted_session
from tests.support.server import run_ivralo

IGNORED = "lib/\nbuild/\n*.local.*\n*.bin\n__pycache__/\n"


@pytest.fixture(autouse=True)
def rules(workspace):
    commit(workspace, {".gitignore": IGNORED})


def saved(home):
    (folder,) = (home / "saved").iterdir()
    return folder


def line_on_ignored(text):
    (line,) = (line for line in text.splitlines() if "git ignores" in line or "Ignored by git" in line)
    return line


async def test_they_are_named_in_one_line_and_saved_whatever_they_are_called(workspace, home):
    names = ["src/lib/helper.py", "build/a.o", "build/deep/b.o", "a.local.ts", "jobs/__pycache__/a.pyc", "new/x.bin"]
    session = await run_coder(workspace, leaving(dict.fromkeys([*names, "new/app.py", "build/.gitignore"], "work")))
    assert files_of(saved(home)) == dict.fromkeys(names, (b"work", False))
    line, (warning,) = line_on_ignored(session.report(1).text), session.asked[0].warnings
    shown = {"src/lib/helper.py", "build/", "a.local.ts", "jobs/__pycache__/a.pyc", "new/x.bin"}
    assert set(line.partition(f"{saved(home)}: ")[2].split(", ")) == shown == set(warning.split(": ")[1].split(", "))
    assert (workspace / "new/app.py").exists()
    assert_removed(workspace, home)


async def test_an_ignored_gitignore_is_not_worth_a_word(workspace, home):
    report = (await run_coder(workspace, leaving({"cache/.gitignore": "*"}))).report(1)
    assert "ignore" not in report.text and not (home / "saved").exists()
    assert_removed(workspace, home)


async def test_small_things_come_first_and_what_a_file_tool_wrote_is_always_saved(workspace, home):
    sizes = {"build/a/huge": 100, "build/a/large": 30, "build/notes": 0, "lib/rows": 40, "over.bin": 65}

    def work(worktree):
        write_files(worktree, dict.fromkeys(sizes, ""))
        for name, megabytes in sizes.items():
            os.truncate(worktree / name, megabytes << 20)

    line = line_on_ignored((await run_coder(workspace, work)).report(1).text)
    assert sorted(files_of(saved(home))) == ["build/notes", "lib/rows"] and line.endswith("64 MB: over.bin, build/a/")
    shutil.rmtree(home / "saved")
    await run_coder(workspace, work, before=[write("over.bin", "meant")])
    assert list(files_of(saved(home))) == ["over.bin"]


async def test_no_link_is_followed_and_no_odd_folder_keeps_the_worktree(workspace, home, tmp_path):
    def work(worktree):
        make_repository(worktree / "build/dependency", {"code": "1"})
        write_files(worktree, {"build/other/.git": "gitdir: nowhere", "lib/shut/file": "x"})
        (worktree / "lib/shut").chmod(0)
        (worktree / "link.bin").symlink_to(tmp_path / "outside")
        (worktree / "README.md").unlink()
        write_files(worktree, {"README.md/a.bin": "in place of a file"})

    write_files(tmp_path, {"outside/file": "mine"})
    await run_coder(workspace, work)
    assert {"link.bin", "lib/shut/file", "README.md/a.bin"} < set(files_of(saved(home)))
    assert (saved(home) / "link.bin").is_symlink() and (tmp_path / "outside/file").exists()
    assert git(saved(home) / "build/dependency", "show", "HEAD:code") == "1"
    assert_removed(workspace, home)


async def test_those_in_a_submodule_are_saved(workspace, home, tmp_path):
    library = make_repository(tmp_path / "library", {".gitignore": "*.csv"})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "vendor")
    commit(workspace, {})
    await run_coder(workspace, leaving({"vendor/rows.csv": "work"}))
    assert list(files_of(saved(home))) == ["vendor/rows.csv"]
    assert_removed(workspace, home)


@pytest.mark.parametrize("command", ["apply", "drop"])
def test_a_kept_worktree_holds_them_until_it_goes_and_prune_only_counts_them(workspace, home, command):
    session = trio.run(lambda: run_coder(workspace, leaving({"a": "a", "lib/b": "work"}), answers="n"))
    assert "lib/b" in line_on_ignored(session.report(1).text) and not (home / "saved").exists()
    done = run_ivralo("worktrees", command, worktrees(home)[0].name, cwd=workspace)
    assert line_on_ignored(done.stdout).endswith(f"{saved(home)}: lib/b") and not worktrees(home)
    assert "holds 1 saved file" in run_ivralo("prune", "--older-than", "0", cwd=workspace).stdout
    assert (saved(home) / "lib/b").read_text() == "work"


@pytest.mark.parametrize("edited", [False, True])
async def test_a_follow_up_retires_only_a_worktree_that_its_ref_holds(workspace, home, edited):
    def follow(seen):
        write_files(worktrees(home)[0], {"a": "by hand"} if edited else {})
        return coder("More", base=1)

    script = {
        "More": [call("read_file", path="a"), write("a", "rewritten"), "Done."],
        "Begin": [coder("First"), follow, last_result],
        "First": [write("a", "a"), write("lib/b", "work"), "Done."],
    }
    answers = iter("ny")
    async with scripted_session(
        workspace, script, answers=lambda one: next(answers) if one.kind == "patch" else "y"
    ) as session:
        await session.turn("Begin")
    assert (workspace / "a").read_text() == "rewritten"
    if edited:
        assert (worktrees(home)[0] / "a").read_text() == "by hand" and "in no commit" in session.report(2).text
    else:
        assert not worktrees(home) and line_on_ignored(session.report(2).text).endswith(f"{saved(home)}: lib/b")


async def test_a_folder_of_the_users_that_the_coder_stops_ignoring_reaches_the_patch(workspace):
    write_files(workspace, {"lib/old.py": "mine"})
    steps = [write(".gitignore", IGNORED.replace("lib/\n", "")), command("echo work >lib/new.py")]
    script = {"Go": [coder(), last_result], "Code": [call("read_file", path=".gitignore"), *steps, "Done."]}
    async with scripted_session(workspace, script, answers=lambda one: "y") as session:
        await session.turn("Go")
    assert files_of(workspace / "lib").keys() == {"old.py", "new.py"}
