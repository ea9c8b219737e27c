"""Locks between ivralo processes. The system releases them when a process dies, however it dies."""

import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import IO, Any

import trio


def pending(home: Path) -> Path:
    """Holds a file for each piece of work that the next start must tidy if this process is killed."""
    return home / "pending"


@asynccontextmanager
async def locked(home: Path, name: str) -> AsyncIterator[None]:
    (home / "locks").mkdir(exist_ok=True)
    with (home / "locks" / name).open("ab") as file:
        # A thread that waits on the lock could not be cancelled.
        while not _try_lock(file):
            await trio.sleep(0.01)
        yield


@contextmanager
def claimed(path: Path, text: str) -> Iterator[None]:
    """Write a file that appears whole and already locked. It stays, unlocked, when the block is left."""
    path.parent.mkdir(exist_ok=True)
    scratch = path.parent.with_name(f".ivralo-{os.urandom(8).hex()}")
    try:
        with scratch.open("x") as file:
            _try_lock(file)
            file.write(text)
            file.flush()
            scratch.replace(path)
            yield
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def abandoned(path: Path) -> Iterator[str | None]:
    """Take over a claim and give its text. None if its owner is alive, or has finished."""
    try:
        file = path.open("r+")
    except FileNotFoundError:
        yield None
        return
    with file:
        yield file.read() if _try_lock(file) and path.exists() else None


def _try_lock(file: IO[Any]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
