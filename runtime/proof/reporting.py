"""Getting each test's result out of a check, with no change to its command or to the project's files.

Runners report through a pipe that they can only write to, so nothing that was reported can be taken back.
"""

import json
import os
import shlex
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import Factory, define

from ivralo.runtime.proof import runners
from ivralo.runtime.proof.results import CUT_SHORT, OUTCOMES, Results
from ivralo.runtime.resources import open_nursery

MOST_BYTES = 256 << 20
_LONGEST_LINE = 1 << 16
_FORGED = "something other than the test runner wrote to its report"
_SHIM = """#!/bin/sh
own={folder}:
case $PATH in *"$own"*) PATH=${{PATH%%"$own"*}}${{PATH#*"$own"}};; esac
{line}
exec {program} "$@"
"""
# A script of npm's may set NODE_OPTIONS itself, so this one stays on PATH, unless a version manager leads back to it.
_NODE_SHIM = """#!/bin/sh
own={folder}: hook={hook} rest=$PATH
case $PATH in *"$own"*) rest=${{PATH%%"$own"*}}${{PATH#*"$own"}};; esac
case $NODE_OPTIONS in *"$hook"*) ;; *) export NODE_OPTIONS="$hook $NODE_OPTIONS";; esac
test "$IVRALO_NODE" = $$ && PATH=$rest
export IVRALO_NODE=$$
exec "$(PATH=$rest; command -v node)" "$@"
"""


@define(eq=False)
class Reporting:
    """For one run."""

    folder: Path
    inside: Path
    """Where the check's programs find `folder`."""
    results: Results = Factory(Results)
    _top: str = ""
    _unfinished: set[str] = Factory(set)
    _rest: bytes = b""
    _read: int = 0

    def prepare(self) -> None:
        """Write the folder. It blocks."""
        for name in ("in_python", "in_node"):
            shutil.copytree(runners.FOLDER / name, self.folder / name, ignore=shutil.ignore_patterns("__*"))
        (self.folder / "bin").mkdir()
        os.mkfifo(self.folder / "pipe", 0o600)
        start = f"p = {str(self.inside / 'in_python/sitecustomize.py')!r}"
        run = "exec(compile(f.read(), p, 'exec'), {'__file__': p, '__name__': 'ivralo_pth'})"
        self.python_hook.write_text(f"import os; {start}; f = open(p, 'rb'); {run}; f.close()\n")

    @property
    def python_hook(self) -> Path:
        """A file for the packages of a Python environment, which then reports whatever its variables are."""
        return self.folder / "ivralo-proof.pth"

    def variables(self, usual: Mapping[str, str], top: Path) -> dict[str, str]:
        """Those to add for a command whose project is at `top`."""
        self._top, python = f"{top}/", str(self.inside / "in_python")
        # A command may set PYTHONPATH itself.
        put_back = f"export PYTHONPATH={shlex.quote(python)}${{PYTHONPATH:+:$PYTHONPATH}}"
        shims = dict.fromkeys(("python", "python3", "pytest"), put_back)
        for reader in runners.readers():
            shims |= getattr(reader, "SHIMS", {})
        for program, line in shims.items():
            if shutil.which(program, path=usual.get("PATH", os.defpath)):
                shim = self.folder / "bin" / program
                shim.write_text(_SHIM.format(folder=shlex.quote(str(self.inside / "bin")), line=line, program=program))
                shim.chmod(0o755)
        preload = json.dumps(str(self.inside / "in_node/preload.cjs"), ensure_ascii=False)
        if shutil.which("node", path=usual.get("PATH", os.defpath)):
            words = {"folder": shlex.quote(str(self.inside / "bin")), "hook": shlex.quote(f"--require {preload}")}
            (shim := self.folder / "bin/node").write_text(_NODE_SHIM.format(**words))
            shim.chmod(0o755)
        return {
            "PATH": f"{self.inside / 'bin'}:{usual.get('PATH', os.defpath)}",
            "PYTHONPATH": ":".join(filter(None, [python, usual.get("PYTHONPATH")])),
            "NODE_OPTIONS": f"--require {preload} {usual.get('NODE_OPTIONS', '')}".strip(),
        }

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Take in the reports that are written during the block."""

        async def listen() -> None:
            while True:
                await trio.lowlevel.wait_readable(pipe)
                self._take_in(pipe)

        with open(os.open(self.folder / "pipe", os.O_RDWR | os.O_NONBLOCK), "rb", 0) as file:
            os.fchmod(pipe := file.fileno(), 0o200)
            async with open_nursery() as nursery:
                nursery.start_soon(listen)
                yield
                nursery.cancel_scope.cancel()
            self._take_in(pipe)

    def conclude(self, output: str, is_whole: bool, written: Sequence[Path]) -> Results:
        """Add what the run printed and wrote. It blocks."""
        lines, reported = output.split("\n"), len(self.results.outcomes)
        for reader in runners.readers():
            reader.read(lines, (), self.results)
        if not is_whole and len(self.results.outcomes) > reported:
            self.results.doubt("the output is too long to be read whole")
        # A file's report often repeats what was said already.
        for reader in () if self.results.outcomes else runners.readers():
            reader.read((), written, self.results)
        if self._rest or self._unfinished:
            self.results.doubt(_FORGED if self._rest else CUT_SHORT)
        return self.results

    def _take_in(self, pipe: int) -> None:
        with suppress(BlockingIOError):
            data = os.read(pipe, 1 << 20)
            self._read += len(data)
            *lines, self._rest = (self._rest + data).split(b"\n")
            if self._read > MOST_BYTES or len(self._rest) > _LONGEST_LINE:
                self.results.doubt("the report is too large")
            for line in () if self.results.problem else lines:
                try:
                    self._take(*json.loads(line))
                except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
                    self.results.doubt(_FORGED)
            self._rest = b"" if self.results.problem else self._rest

    def _take(self, key: str, kind: str, file: str, title: str, message: str) -> None:
        if kind == "begin":
            self._unfinished.add(key)
            self.results.tells_its_end = True
        elif key not in self._unfinished:
            raise KeyError(key)
        elif kind == "end":
            self._unfinished.remove(key)
        elif kind == "replaced":
            self.results.replaced.add(title[:100])
        elif not (unit := os.path.normpath(file).removeprefix(self._top)).startswith("/tmp/"):
            self.results.add(unit, title, OUTCOMES[OUTCOMES.index(kind)], message)
