"""Folders under `<home>` that a process needs only while it lives. The next start finds what a kill leaves."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from ivralo.runtime import locks
from ivralo.runtime.files.folders import delete

KEEP = "keep"
"""A folder with a file of this name holds work, so it stays for the next start."""


@asynccontextmanager
async def open_scratch(home: Path) -> AsyncIterator[Path]:
    folder = home / "layers" / os.urandom(8).hex()
    with locks.holding(_lock_of(folder)):
        folder.mkdir(mode=0o700, parents=True)
        try:
            yield folder
        finally:
            with trio.CancelScope(shield=True), suppress(OSError):
                if not (folder / KEEP).exists():
                    await delete(folder)


def abandoned_scratches(home: Path) -> Iterator[Path]:
    """Each is this process's until it asks for the next."""
    for folder in sorted((home / "layers").glob("*")):
        with locks.holding(_lock_of(folder)) as held:
            if held is not None and folder.exists():
                yield folder


def _lock_of(folder: Path) -> Path:
    return folder.parents[1] / "locks" / f"layer-{folder.name}"
