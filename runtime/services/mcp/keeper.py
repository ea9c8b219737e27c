"""The parent of a stdio MCP server. When the server's input closes, as it does however ivralo ends, or the server
exits, it ends all that the server started.

It runs as a script on a bare interpreter, and the messages do not pass through it.
"""

import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType

_ORDER = "IVRALO_MCP_SERVER"
_GRACE = 0.5


def kept_command(command: Sequence[str], variables: Mapping[str, str], folder: str) -> tuple[list[str], dict[str, str]]:
    """The keeper's command and variables. The server's own are packed, so that they cannot act on the keeper."""
    return [sys.executable, "-I", "-S", __file__], {_ORDER: json.dumps([command, variables, folder])}


def _keep() -> None:
    worker = ModuleType("supervisor")
    path = os.path.join(os.path.dirname(os.path.realpath(__file__)), "..", "..", "worker", "supervisor.py")
    SourceFileLoader(worker.__name__, path).exec_module(worker)
    worker.adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    parent, (command, variables, folder) = os.getppid(), json.loads(os.environ.pop(_ORDER))
    try:
        server = subprocess.Popen(command, env=os.environ | variables, cwd=folder, process_group=0)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot run it: {error}. Check its command and cwd")
    try:
        os.close(1)
        watched = select.poll()
        watched.register(0, 0)  # Only for a hang-up, which not every system reports: hence the look at the parent.
        watched.register(woken, select.POLLIN)
        while os.getppid() == parent and not _reap(server):
            ready = dict(watched.poll(1000))
            if 0 in ready or (woken in ready and signal.SIGTERM in os.read(woken, 4096)):
                break
        with suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE)
    finally:
        worker.end_below(os.getpid(), {server.pid})
        _reap(server)


def _reap(server: "subprocess.Popen[bytes]") -> bool:
    """Collect the server and adopted orphans that have ended. True once the server has."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == server.pid:
                server.returncode = os.waitstatus_to_exitcode(ended[1])
    return server.returncode is not None


if __name__ == "__main__":
    _keep()
