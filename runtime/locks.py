"""Locks between processes. The system lets go of one when its holder dies, however it dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_folder

PATIENCE = 30
"""Seconds that `waited_for` waits."""
_TRIES = 5
_PAUSE = 0.002
FOLDER_PATIENCE = 10
"""Seconds that `folder_lock` waits. The holder may be suspended."""


def try_lock(file: int | IO[Any], *, shared: bool = False) -> bool:
    """Lock an open file or folder, unless another holds it. The lock ends when it is closed."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(file: int | IO[Any], seconds: float, *, shared: bool = False) -> bool:
    """Like `try_lock`, but it blocks for up to `seconds`. Give a limit, since the holder may be suspended."""
    deadline = time.monotonic() + seconds
    while not try_lock(file, shared=shared):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_PAUSE)
    return True


@contextmanager
def waited_for(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Hold the lock on a folder's lock file, and give its descriptor. Raises `Problem` if another keeps it."""
    with path.open("ab") as file:
        if not wait_for_lock(file, PATIENCE if wait else 0, shared=shared):
            raise Problem(f"another ivralo is busy with {path.parent}. If it is suspended, resume or end it")
        yield file.fileno()


@contextmanager
def holding(path: Path) -> Iterator[int | None]:
    """The lock's descriptor, or None if another holds it. The file names the process that holds it."""
    if (descriptor := acquire(path)) is None:
        yield None
        return
    try:
        with suppress(OSError):  # A full disk must not keep anyone out.
            os.pwrite(descriptor, f"{os.getpid():<10}".encode(), 0)
        yield descriptor
    finally:
        release(path, descriptor)


def acquire(path: Path) -> int | None:
    """Lock a file and give its descriptor, or None if it is held. A child that inherits it holds the lock too."""
    path.parent.mkdir(exist_ok=True)
    for _ in range(_TRIES):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        # `is_held` takes it for an instant, and its last holder may have just removed it.
        if wait_for_lock(descriptor, _PAUSE) and os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)
    return None


def release(path: Path, descriptor: int) -> None:
    with suppress(OSError):
        path.unlink()
    os.close(descriptor)


def is_held(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return not try_lock(file, shared=True)
    return False


@contextmanager
def folder_lock(folder: Path, *, shared: bool = False, create: bool = False) -> Iterator[None]:
    """Hold the lock on a resolved `folder`. It blocks, so use a thread. Raises `Problem` after `FOLDER_PATIENCE`.

    It is taken on the folder itself, so it leaves nothing behind and holds between processes with different homes.
    Hold it from comparing one of the folder's files to writing it, so that no two processes undo each other.
    `shared` keeps out only those who do not share: it is for the threads of one patch, which write different files.
    """
    with ExitStack() as stack:
        # A folder that is missing, or on a file system with no locks, leaves the comparison as the only guard.
        with suppress(OSError):
            with open_folder(folder, create) as found:
                descriptor = os.open(".", os.O_RDONLY, dir_fd=found)
            stack.callback(os.close, descriptor)
            if not wait_for_lock(descriptor, FOLDER_PATIENCE, shared=shared):
                raise Problem(
                    f"another process has kept {folder} locked for {FOLDER_PATIENCE} s, so the file was not written. "
                    "If another ivralo is suspended, resume or end it"
                )
        yield
