"""A patch puts nothing of the user's into their repository's objects."""

import os
import subprocess
import sys

import pytest

from ivralo.actors import events as e
from tests.support.coding import coder, leaving, run_coder, worktrees, write
from tests.support.commands import command
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call, scripted_session
from tests.support.server import run_ivralo

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")
WRITER = """
import os, sys
with open(sys.argv[1], "r+b", 0) as file:
    print(flush=True)
    while True:
        file.seek(int.from_bytes(os.urandom(2)) * 64)
        file.write(os.urandom(8))
"""


def objects_of(repository):
    return subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=repository)


async def two_coders(workspace, first, answers="y"):
    delegations = [call("delegate", member="code-engineer", task=task) for task in ("First", "Second")]
    script = {"Begin": [delegations, "Done."], "First": [*first, "Done."], "Second": ["Nothing to do."]}
    async with scripted_session(workspace, script, answers=answers) as session:
        await session.turn("Begin")
    return session


async def test_patches_that_land_add_no_object(workspace, home):
    write_files(workspace, {"data/rows.csv": "private\n", "README.md": "uncommitted\n"})
    before = objects_of(workspace)
    await run_coder(workspace, leaving({"new.txt": "work\n"}))
    session = await two_coders(workspace, [call("read_file", path="data/rows.csv"), FIX])
    assert "private" in next(one.text for one in session.all(e.CallEnded) if one.tool == "read_file")
    assert "-1" in (workspace / "jobs/nightly.py").read_text() and (workspace / "new.txt").exists()
    assert objects_of(workspace) == before and not list(home.glob("patches/*"))


async def test_a_kept_worktree_brings_only_the_files_of_its_patch(workspace, home, tmp_path):
    write_files(workspace, {"data/rows.csv": "private\n", "README.md": "private too\n", "draft.py": "a = 1\n"})
    steps = [FIX, call("edit_file", path="draft.py", old="1", new="2")]
    await two_coders(workspace, steps, lambda question: "n" if question.kind == "patch" else "y")
    git(workspace, "fsck", "--full")
    git(workspace, "gc", "-q", "--prune=now")
    assert b"private" not in objects_of(workspace) and not git(worktrees(home)[0], "status", "--porcelain")
    assert run_ivralo("worktrees", "apply", worktrees(home)[0].name, cwd=workspace).returncode == 0
    texts = [(workspace / name).read_text() for name in ("data/rows.csv", "README.md", "draft.py")]
    assert texts == ["private\n", "private too\n", "a = 2\n"] and not list(home.glob("patches/*"))


async def test_the_users_git_stays_sound_while_a_coder_has_their_uncommitted_files(workspace):
    write_files(workspace, {"draft.py": "a = 1\n"})

    def tidy(seen):
        git(workspace, "gc", "-q", "--prune=now")
        git(workspace, "fsck", "--full")
        return FIX

    await two_coders(workspace, [tidy])
    assert "-1" in (workspace / "jobs/nightly.py").read_text() and (workspace / "draft.py").exists()


@pytest.mark.parametrize("tracked", [False, True])
async def test_a_database_that_is_being_written_holds_up_no_patch(workspace, tracked):
    (workspace / "dev.db").write_bytes(os.urandom(4 << 20))
    if tracked:
        commit(workspace, {})
    with subprocess.Popen([sys.executable, "-c", WRITER, workspace / "dev.db"], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            script = {"Begin": [coder(), "Done."], "Code": [write("new.txt", "work\n"), "Done."]}
            async with scripted_session(workspace, script, answers="y") as session:
                await session.turn("Begin")
            await two_coders(workspace, [FIX])
        finally:
            writer.kill()
    assert (workspace / "new.txt").exists() and "-1" in (workspace / "jobs/nightly.py").read_text()


@pytest.mark.parametrize("confine", ["true", "false"])
async def test_a_coder_that_tidies_up_takes_none_of_the_users_work(workspace, home, confine):
    (home / "config.toml").write_text(f"confine = {confine}")
    write_files(workspace, {"notes/draft.md": "mine\n", "README.md": "mine too\n"})
    tidy = command("git clean -fdq; git diff | git apply -R --allow-empty; git show HEAD:README.md && git status")
    session = await two_coders(workspace, [tidy, FIX], lambda q: "n" if q.kind == "patch" and q.warnings else "y")
    assert [(workspace / name).read_text() for name in ("notes/draft.md", "README.md")] == ["mine\n", "mine too\n"]
    assert [one.status for one in session.all(e.CallEnded) if one.tool == "run_command"] == ["ok"]
    assert any("takes back" in " ".join(q.warnings) for q in session.asked) == (confine == "false")


async def test_keeping_brings_back_no_file_over_the_coders(workspace, home):
    commit(workspace, {"local.cfg": "old\n"})
    git(workspace, "rm", "-q", "--cached", "local.cfg")
    write_files(workspace, {".gitignore": "local.cfg\n"})
    await two_coders(workspace, [write("local.cfg", "new\n"), command("git init -q nested")])
    assert (worktrees(home)[0] / "local.cfg").read_text() == "new\n"


async def test_a_base_outlasts_the_index_that_it_came_from(workspace):
    write_files(workspace, {"README.md": "staged\n"})
    git(workspace, "add", "README.md")

    def move_on(seen):
        commit(workspace, {"README.md": "committed\n"})
        git(workspace, "gc", "-q", "--prune=now")
        return FIX

    await two_coders(workspace, [move_on])
    assert "-1" in (workspace / "jobs/nightly.py").read_text()


async def test_files_that_a_merge_does_not_read_make_no_folder_look_renamed(workspace, home):
    write_files(workspace, {"pkg/a.py": "a = 1\n" * 9, "pkg/c.py": "c = 1\n" * 9})

    def copy(seen):
        write_files(workspace, {f"other/{name}.py": f"{name} = 1\n" * 9 for name in "ac"})
        git(workspace, "add", "other")
        return write("pkg/b.py", "b = 1\n")

    await two_coders(workspace, [copy])
    await two_coders(workspace, [command("mkdir lib; mv pkg/a.py lib")], lambda q: "n" if q.kind == "patch" else "y")
    commit(workspace, {})
    assert run_ivralo("worktrees", "apply", worktrees(home)[0].name, cwd=workspace).returncode == 0
    assert sorted(os.listdir(workspace / "pkg")) == ["b.py", "c.py"] and os.listdir(workspace / "lib") == ["a.py"]
