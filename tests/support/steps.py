"""Runs a command in a process that gets SIGKILL just before its Nth change to the file system or the store.

Each line of input is `[action, home, step]`, and is answered with that process's exit code. Forking saves the imports.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pygit2  # noqa: F401

from ivralo.actors import pruning
from ivralo.actors.record.archive import Archive
from ivralo.runtime.store.database import Store
from tests.support.versions import pack

_EFFECTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "subprocess.Popen", "sqlite3.connect", "store.write"}


@contextmanager
def killer():
    """Gives a function that runs an action, and says whether it ended before the step of its kill."""

    def survives(action, home, step):
        print(json.dumps([action, str(home), step]), file=process.stdin, flush=True)
        code = int(process.stdout.readline())
        assert code in (0, -signal.SIGKILL)
        return code == 0

    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=pipe, stdout=pipe, text=True) as process:
        yield survives


def kill_at(step):
    """Unless `IVRALO_TEST_EVERY_POINT` is set, a line of code that runs again and again counts only twice."""
    steps, seen, query = itertools.count(), [], Store.query

    def hook(event, arguments):
        if event in _EFFECTS:
            frame = sys._getframe(2 if event == "store.write" else 1)
            while "pathlib" in frame.f_code.co_filename:
                frame = frame.f_back
            seen.append(line := arguments[1] if event == "subprocess.Popen" else (frame.f_code, frame.f_lineno))
            if (seen.count(line) <= 2 or os.environ.get("IVRALO_TEST_EVERY_POINT")) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

    def audited(store, statement, *values):
        if not statement.startswith("SELECT"):
            sys.audit("store.write")
        return query(store, statement, *values)

    Store.query = audited
    sys.addaudithook(hook)


def delete_oldest(home):
    with closing(Archive(home)) as archive:
        pruning.delete_session(archive, archive.sessions()[-1].id)


if __name__ == "__main__":
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            action, home, step = json.loads(line)
            kill_at(step)
            {"pack": pack, "delete": delete_oldest}[action](Path(home))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
