import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import trio

from ivralo.actors import events as e
from ivralo.actors.coding.kept import apply
from ivralo.actors.record.archive import Archive
from tests.support.coding import assert_removed, coder, files_of, git_state, run_coder, worktrees, write
from tests.support.killing import work
from tests.support.repository import git, make_repository, write_files
from tests.support.scripted import all_results, call, hang, scripted_session
from tests.support.server import IVRALO, run_ivralo, serve


@pytest.fixture
def survives(tmp_path, monkeypatch):
    """Runs an action of `tests.support.killing`, and says whether it ended before the point of its kill."""

    def run(action, workspace, home, point):
        print(json.dumps([action, str(workspace), str(home), point]), file=killer.stdin, flush=True)
        code = int(killer.stdout.readline())
        assert code in (0, -signal.SIGKILL)
        return code == 0

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command, pipe = [sys.executable, "-m", "tests.support.killing"], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=pipe, stdout=pipe, text=True) as killer:
        yield run


@pytest.fixture
def template(tmp_path):
    folder = make_repository(tmp_path / "template", {"list": "1\n2\n3\n4\n5\n6\n", "swap": "a file\n", "old": "old\n"})
    write_files(folder, {"list": "one\n2\n3\n4\n5\n6\n", "mine": "mine\n"})
    return folder


async def test_a_kill_at_any_point_of_an_integration_loses_neither_sides_work(template, survives, monkeypatch):
    mine, state, seen = files_of(template), git_state(template), set()
    both = {"list": "one\n2\n3\n4\n5\nsix\n", "mine": "mine\n", "swap/inner": "a folder now\n", "new/file": "new\n"}
    both = {name: (text.encode(), False) for name, text in both.items()}
    for point in itertools.count():
        workspace, home = template.with_name(f"workspace{point}"), template.with_name(f"home{point}")
        if survives("integrate", shutil.copytree(template, workspace), home, point):
            break
        seen.add("untouched" if files_of(workspace) == mine else "whole" if files_of(workspace) == both else "half")
        monkeypatch.setenv("IVRALO_HOME", str(home))
        async with scripted_session(workspace, {}):
            assert files_of(workspace) in (mine, both)
        for path in worktrees(home):
            assert git(path, "status", "--porcelain") == ""
            with closing(Archive(home)) as archive:
                await apply(home, archive, path.name, None, print)
        assert files_of(workspace) == both and git_state(workspace) == state
        assert_removed(workspace, home)
    assert seen == {"untouched", "half", "whole"}


async def test_an_undo_that_is_killed_is_put_back_and_can_be_repeated(template, survives, home):
    before = files_of(template)
    await run_coder(template, work)
    after, halves = files_of(template), 0
    for point in itertools.takewhile(lambda point: not survives("undo", template, home, point), itertools.count()):
        halves += files_of(template) not in (before, after)
        async with scripted_session(template, {}, resume="latest"):
            assert files_of(template) in (before, after), point
    assert halves and files_of(template) == before


def test_worktrees_of_a_killed_ivralo_become_removable_and_can_be_applied(workspace, home):
    tasks = [call("delegate", member="code-engineer", task=task) for task in ("Left", "Right")]
    script = {"Begin": [tasks, all_results]}
    with serve(script) as server:
        arrived = threading.Barrier(3, timeout=60)
        for task in ("Left", "Right"):
            script[task] = [write(task, task), lambda seen: (arrived.wait(), server.hang(seen))[1]]
        command, quiet = [IVRALO, "ask", "Begin", "--allow", "edit_file"], subprocess.DEVNULL
        with subprocess.Popen(command, cwd=workspace, stdin=quiet, stderr=quiet) as process:
            try:
                arrived.wait()
                first, second = worktrees(home)
                refused = run_ivralo("worktrees", "apply", first.name, cwd=workspace)
            finally:
                process.kill()
    assert refused.returncode == 1 and "still working" in refused.stderr
    listing = run_ivralo("worktrees", cwd=workspace)
    assert f"{first.name}  kept" in listing.stdout and str(second) in listing.stdout and "Left" in listing.stdout
    git(workspace, "worktree", "remove", first)
    applied = run_ivralo("worktrees", "apply", second.name, cwd=workspace)
    assert applied.returncode == 0 and "1 file changed" in applied.stdout and not worktrees(home)
    (landed,) = {"Left", "Right"} & set(files_of(workspace))
    (other,) = {"Left", "Right"} - {landed}
    assert git(workspace, "show", f"refs/ivralo/kept/{first.name}:{other}") == other
    unknown = run_ivralo("worktrees", "apply", second.name, cwd=workspace)
    assert unknown.returncode == 2 and "no worktree is called" in unknown.stderr


async def test_apply_takes_later_edits_of_the_worktree_and_tells_conflicts(workspace, home):
    await run_coder(workspace, lambda worktree: write_files(worktree, {"README.md": "# Theirs\n"}), answers="n")
    (path,) = worktrees(home)
    write_files(path, {"by-hand": "x"})
    write_files(workspace, {"README.md": "# Mine\n"})
    applied = run_ivralo("worktrees", "apply", path, cwd=home)
    assert applied.returncode == 1 and "Conflicts: README.md" in applied.stdout
    assert "<<<<<<<" in (workspace / "README.md").read_text() and (workspace / "by-hand").exists()
    assert_removed(workspace, home)


async def test_a_start_leaves_a_live_coders_worktree_alone(workspace, home):
    script = {"Begin": [coder(wait=False), "."], "Code": [write("a", "a"), hang]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
        await session.until(lambda: session.all(e.FilesChanged))
        listing = await trio.to_thread.run_sync(lambda: run_ivralo("worktrees", cwd=workspace))
        (path,) = worktrees(home)
        assert f"{path.name}  in use" in listing.stdout and git(path, "status", "--porcelain") == "?? a"


def test_patches_of_two_processes_to_one_file_all_land(workspace, home):
    write_files(workspace, {"list": "".join(f"old {number}\n\n\n" for number in range(4))})
    finished, script = threading.Barrier(4, timeout=60), {}
    for number in range(4):
        edit = call("edit_file", path="list", old=f"old {number}", new=f"new {number}")
        script[f"Job {number}"] = [edit, lambda _: (finished.wait(), "Done.")[1]]
    tasks = [call("delegate", member="code-engineer", task=task) for task in script]
    script |= {"Left": [tasks[:2], "Done."], "Right": [tasks[2:], "Done."]}
    with serve(script), ThreadPoolExecutor() as pool:
        asked = pool.map(lambda side: run_ivralo("ask", side, "--allow", "edit_file", cwd=workspace), ["Left", "Right"])
        assert [one.returncode for one in asked] == [0, 0]
    assert (workspace / "list").read_text() == "".join(f"new {number}\n\n\n" for number in range(4))
    assert not worktrees(home)
