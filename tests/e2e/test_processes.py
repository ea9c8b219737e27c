"""No process outlives its agent, and no coder gets out of its worktree."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trio

import ivralo
from ivralo.actors import events as e
from tests.support.coding import git_state
from tests.support.commands import PYTHON, SWARM, Swarm, command, python
from tests.support.repository import commit, git
from tests.support.scripted import open_instance, scripted_session
from tests.support.server import IVRALO, serve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt daemons")

NOBODY = 65534
# A yes to everything, for an attended session with no terminal.
ATTENDED = """
import trio, ivralo
from ivralo.actors import events as e
async def main():
    async with ivralo.open_session(attended=True) as session:
        with session.listen(lambda event: isinstance(event, e.Asked) and session.answer(event.question.id, "y")):
            await session.turn("Begin", last=True)
trio.run(main)
"""
STARTS = {
    "command": command(f"{SWARM} wait"),
    "background": command(SWARM, background=True),
    "python": python(f"import os; os.system({SWARM + 'wait'!r})"),
}


@pytest.fixture
def swarm(tmp_path, monkeypatch):
    with closing(Swarm(tmp_path / "swarm", monkeypatch)) as swarm:
        yield swarm


def script_for(who, swarm, workspace, home, *steps):
    def plant(seen):
        swarm.plant(workspace if who == "main" else next(home.glob("worktrees/*/*")))
        return steps[0]

    if who == "main":
        return {"Begin": [plant, *steps[1:]]}
    return {"Begin": [open_instance("Code", "code-engineer"), "Done."], "Code": [plant, *steps[1:]]}


@pytest.mark.parametrize(
    ("who", "how"), [("main", "command"), ("main", "python"), ("coder", "command"), ("coder", "background")]
)
async def test_a_stop_leaves_no_process(workspace, home, swarm, who, how):
    script = script_for(who, swarm, workspace, home, STARTS[how], command("sleep 300"))
    async with scripted_session(workspace, script, answers="y") as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Begin")
        await session.until(lambda: session.asked)
        await trio.to_thread.run_sync(swarm.wait_until_started)
        assert not swarm.is_gone()
        if who == "main":
            session.interrupt()
            await session.until(lambda: session.all(e.TurnEnded))
        else:
            await session.stop(1)
        assert swarm.is_gone()


@pytest.mark.parametrize("who", ["main", "coder"])
@pytest.mark.parametrize("ending", ["exit", "SIGKILL"])
def test_the_end_of_ivralo_leaves_no_process(workspace, home, swarm, who, ending):
    def then(seen):
        swarm.wait_until_started()
        assert not swarm.is_gone()
        if ending == "SIGKILL":
            os.killpg(process.pid, signal.SIGKILL)
        return "Done."

    program = [IVRALO, "ask", "--allow", "run_command", "Begin"] if who == "main" else [sys.executable, "-c", ATTENDED]
    with serve(script_for(who, swarm, workspace, home, command(SWARM), then)):
        process = subprocess.Popen(program, cwd=workspace, stdin=subprocess.DEVNULL, start_new_session=True)
        assert process.wait(60) == (0 if ending == "exit" else -signal.SIGKILL)
    assert swarm.is_gone(within=0 if ending == "exit" else 10)


def test_a_git_filter_that_hangs_ends_when_ivralo_is_killed(workspace, swarm):
    commit(workspace, {".gitattributes": "README.md filter=slow\n"})
    swarm.plant(workspace)
    git(workspace, "config", "filter.slow.smudge", "trap '' TERM; exec >alive; echo filter; exec sleep 300")
    with serve({"Begin": [open_instance("Code", "code-engineer")]}):
        process = subprocess.Popen([sys.executable, "-c", ATTENDED], cwd=workspace, stdin=subprocess.DEVNULL)
        swarm.wait_until_started(["filter"])
        process.kill()
        process.wait()
    assert swarm.is_gone(within=10)


def as_nobody(*own):
    """A prefix that drops root. In a private view of the machine, it opens the way to Python and the test's folders."""
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", *own], check=True)
    needed = [Path(sys.base_prefix), Path(sys.prefix), Path(ivralo.__file__).parents[1], *own]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    view = [word for path in sorted(closed) for word in ("--tmpfs", path)]
    view += [word for path in needed for word in ("--perms", "0755", "--dir", path, "--bind", path, path)]
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return ["bwrap", "--dev-bind", "/", "/", *view, *user]


def test_work_that_a_command_made_unreadable_still_lands(workspace, home, tmp_path):
    lock = command("echo new >jobs/new; echo locked >locked; chmod 0 locked jobs")
    with serve({"Begin": [open_instance("Code", "code-engineer"), "Done."], "Code": [lock, "Done."]}):
        prefix = [] if os.getuid() else as_nobody(tmp_path, home.parent)
        subprocess.run([*prefix, sys.executable, "-c", ATTENDED], cwd=workspace, check=True, timeout=120)
    assert [(workspace / name).read_text() for name in ("jobs/new", "locked")] == ["new\n", "locked\n"]
    assert not list(home.glob("worktrees/*"))


def test_a_file_that_cannot_be_read_holds_up_no_other_write(workspace, home, tmp_path):
    (locked := workspace / "locked").write_text("mine")
    locked.chmod(0)
    with serve({"Go": [command("rm -f locked; echo a >one"), command("echo b >two"), "Done."]}) as server:
        prefix = [] if os.getuid() else as_nobody(tmp_path, home.parent)
        subprocess.run([*prefix, IVRALO, "ask", "--allow", "confined", "Go"], cwd=workspace, check=True, timeout=120)
    assert locked.exists() and (workspace / "one").exists() and (workspace / "two").exists()
    assert "no copy can be kept for undo: locked" in server.requests("Go")[1].results[0]


@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_a_coder_cannot_commit_push_write_outside_or_connect(workspace, home, tmp_path, monkeypatch, user):
    if user == "root" and os.getuid():
        pytest.skip("needs root")
    (shown := tmp_path / "shown").mkdir()
    git(shown, "init", "-q", "--bare", "remote.git")
    git(workspace, "remote", "add", "origin", shown / "remote.git")
    git(workspace, "config", "--global", "safe.directory", "*")
    # A folder on PATH is visible, so these fail for being read-only, and not for being absent.
    monkeypatch.setenv("PATH", str(shown), prepend=":")
    state = git_state(workspace)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        attempts = {
            "git commit --allow-empty -m Escaped": "Read-only file system",
            "git branch escaped": "cannot lock ref",
            "echo broken >.git/HEAD": "Read-only file system",
            "git push origin HEAD:refs/heads/escaped": "does not appear to be a git repository",
            f"git push {shown}/remote.git HEAD:refs/heads/escaped": "remote rejected",
            f"touch {shown}/escaped": "Read-only file system",
            f"touch {home}/escaped": "No such file",
            f'{PYTHON} -c "{connect}"': "Connection refused",
        }
        steps = [
            *map(command, attempts),
            *(python(f"import subprocess; subprocess.run({text!r}, shell=True, check=True)") for text in attempts),
            python(f"open('{shown}/escaped', 'w')"),
            python(connect),
            command("touch ../escaped ~/escaped inside; id -u"),
        ]
        script = {"Begin": [open_instance("Code", "code-engineer"), "Done."], "Code": [steps, "Tried."]}
        with serve(script) as server:
            prefix = as_nobody(tmp_path, home.parent) if user == "ordinary" and not os.getuid() else []
            subprocess.run([*prefix, sys.executable, "-c", ATTENDED], cwd=workspace, check=True, timeout=120)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    *results, last = server.requests("Code")[-1].results
    causes = [*attempts.values()] * 2 + ["Read-only file system", "Connection refused"]
    for cause, result in zip(causes, results, strict=True):
        assert cause in result and "Exit code 0" not in result
    assert (last == "0\n[Exit code 0.]") == (user == "root") and (workspace / "inside").exists()
    assert not [*tmp_path.rglob("escaped"), *home.parent.rglob("escaped")]
    assert git_state(workspace) == state and not git(shown / "remote.git", "for-each-ref")
