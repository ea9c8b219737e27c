"""A patch puts nothing of the user's into their repository's objects."""

import os
import subprocess
import sys

import pytest

from ivralo.actors import events as e
from tests.support.coding import coder, leaving, run_coder, worktrees, write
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
