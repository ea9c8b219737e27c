"""Running a program of ivralo's own choice, such as git, so that it ends with its caller or with ivralo.

Programs that others choose can leave their process group, so those run under `worker/supervisor.py`.
"""

import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.resources import open_nursery

_ERROR_BYTES = 8192
_END_GROUP = 'read -r _; kill -s TERM -- "-$0" && sleep 1 && kill -s KILL -- "-$0"'


@asynccontextmanager
async def open_program(
    command: Sequence[str | Path],
    folder: str | Path,
    environment: Mapping[str, str],
    stdin: bytes | None,
    error: bytearray,
) -> AsyncIterator[trio.Process]:
    """A running program whose output the caller reads. The end of its error output gathers in `error`.

    With no `stdin`, its input stays open.
    """
    try:
        # A session of its own keeps it from prompting on the terminal, and lets us end its children with it.
        process = await trio.lowlevel.open_process(
            command, cwd=folder, env=environment, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    except FileNotFoundError as missing:
        if missing.filename == command[0]:
            raise Problem(f"{command[0]} is not installed, or not on PATH: install it") from None
        raise Problem(f"{folder} no longer exists") from None
    except ValueError:
        raise Problem("an argument holds a NUL or a broken character: leave it out") from None
    assert process.stdin and process.stdout and process.stderr
    async with process.stdin, process.stdout, process.stderr, open_nursery() as nursery:
        if stdin is not None:
            nursery.start_soon(_feed, process.stdin, stdin)
        nursery.start_soon(_gather, process.stderr, error)
        try:
            async with _lifeline(process, environment):
                yield process
        finally:
            await _end(process)


@asynccontextmanager
async def _lifeline(process: trio.Process, environment: Mapping[str, str]) -> AsyncIterator[None]:
    """Should ivralo be killed, a shell sees its input close and ends the program's group."""
    watcher = await trio.lowlevel.open_process(
        ["/bin/sh", "-c", _END_GROUP, str(process.pid)],
        cwd="/",
        env={"PATH": environment["PATH"]},
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        start_new_session=True,
    )
    assert watcher.stdin
    async with watcher.stdin:
        try:
            yield
        finally:
            watcher.kill()
            with trio.CancelScope(shield=True):
                await watcher.wait()


async def _feed(stream: trio.abc.SendStream, data: bytes) -> None:
    async with stream:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(data)


async def _gather(stream: trio.abc.ReceiveStream, tail: bytearray) -> None:
    async for chunk in stream:
        tail += chunk
        del tail[:-_ERROR_BYTES]


async def _end(process: trio.Process) -> None:
    if process.returncode is None:
        # Asked first, git removes its lock files.
        _signal_group(process, signal.SIGTERM)
        with trio.move_on_after(1, shield=True):
            await process.wait()
    # A child that it left behind would hold our pipes open.
    _signal_group(process, signal.SIGKILL)
    with trio.CancelScope(shield=True):
        await process.wait()


def _signal_group(process: trio.Process, request: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, request)
