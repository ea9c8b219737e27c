"""Running commands through a real session, and watching what they leave behind."""

import os
import select
import shlex
import sys

from ivralo.actors import events as e
from tests.support.scripted import call, last_result, open_instance, scripted_session

PYTHON = shlex.quote(os.path.realpath(sys.executable))
KINDS = ("child", "double-fork", "daemon", "stubborn")
# Each of the four writes its name into the pipe `alive`, and holds that open for as long as it lives.
SWARM = """
sh -c 'echo child; exec sleep 300' >alive &
(sh -c 'echo double-fork; exec sleep 300' >alive &)
(setsid env -i sh -c 'echo daemon; exec sleep 300' >alive &)
(setsid sh -c 'trap "" TERM HUP INT; echo stubborn; exec sleep 300' >alive &)
"""


def command(text, **more):
    return call("run_command", command=text, **more)


def python(code):
    return call("run_python", code=code)


async def as_coder(workspace, *steps, **options):
    """A coder instance takes the steps, and its patch is accepted. Gives its calls and its report."""
    script = {"Begin": [open_instance("Code", "code-engineer"), last_result], "Code": [*steps, "Done."]}
    async with scripted_session(workspace, script, answers="y", **options) as session:
        await session.turn("Begin")
    return [ended for ended in session.all(e.CallEnded) if ended.run == session.run_of(1)], session.report(1)


class Swarm:
    """Watches the processes of `SWARM` through a named pipe, which works across any sandbox."""

    def __init__(self, folder, monkeypatch):
        folder.mkdir()  # A pipe in a layer is not the one beneath it, so it lies in a folder on PATH.
        monkeypatch.setenv("PATH", str(folder), prepend=":")
        self._place = folder / "alive"
        os.mkfifo(self._place)
        self._pipe = os.open(self._place, os.O_RDONLY | os.O_NONBLOCK)

    def plant(self, folder):
        (folder / "alive").symlink_to(self._place)

    def wait_until_started(self, kinds=KINDS):
        names = b""
        while sorted(names.decode().split()) != sorted(kinds):
            assert select.select([self._pipe], [], [], 30)[0], f"only {names} started"
            names += (piece := os.read(self._pipe, 100))
            assert piece, "they ended too early"

    def is_gone(self, within=0):
        return bool(select.select([self._pipe], [], [], within)[0]) and os.read(self._pipe, 1) == b""

    def close(self):
        os.close(self._pipe)
