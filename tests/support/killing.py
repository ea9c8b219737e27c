"""Runs a coder's integration, or the undoing of it, in a process that gets SIGKILL at a chosen point of it.

Each line of input is `[action, workspace, home, point]`, and is answered with that process's exit code. Forking saves
the imports.
"""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import trio

from ivralo.actors.coding import coder, undo  # noqa: F401
from tests.support.coding import run_coder
from tests.support.repository import write_files
from tests.support.scripted import scripted_session

THEIRS = {"list": "1\n2\n3\n4\n5\nsix\n", "swap/inner": "a folder now\n", "new/file": "new\n"}
STRIDE = 1 if os.environ.get("IVRALO_TEST_EVERY_POINT") else 8
_EFFECTS = {"subprocess.Popen", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"}


def work(worktree):
    (worktree / "swap").unlink()
    (worktree / "old").unlink()
    write_files(worktree, THEIRS)


def kill_at(point):
    """A point is a process about to start or a change to a file system: every one to the workspace's files, and
    every `STRIDE`th of the rest."""
    points, others = itertools.count(), itertools.count()

    def hook(event, arguments):
        if event in _EFFECTS:
            in_workspace = event != "os.mkdir" and sys._getframe(1).f_code.co_name in ("restore", "_remove")
            if (in_workspace or next(others) % STRIDE == 0) and next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    return "y"


async def integrate(workspace, point):
    await run_coder(workspace, work, answers=lambda _: kill_at(point))


async def take_back(workspace, point):
    async with scripted_session(workspace, {}, resume="latest") as session:
        kill_at(point)
        await session.undo()


if __name__ == "__main__":
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            action, workspace, os.environ["IVRALO_HOME"], point = json.loads(line)
            trio.run({"integrate": integrate, "undo": take_back}[action], Path(workspace), point)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
