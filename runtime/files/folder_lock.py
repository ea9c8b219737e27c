"""A lock on a folder, held from comparing one of its files to writing it, so that no two processes undo each other.

It is taken on the folder itself, so it leaves nothing behind and holds between ivralo processes with different homes.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.locks import wait_for_lock
from ivralo.runtime.opening import open_folder

PATIENCE = 10
"""Seconds. The holder may be suspended."""


@contextmanager
def folder_lock(folder: Path, *, shared: bool = False, create: bool = False) -> Iterator[None]:
    """Hold the lock on a resolved `folder`. It blocks, so use a thread. Raises `Problem` after `PATIENCE`.

    `shared` keeps out only those who do not share: it is for the threads of one patch, which write different files.
    """
    with ExitStack() as stack:
        # A folder that is missing, or on a file system with no locks, leaves the comparison as the only guard.
        with suppress(OSError):
            with open_folder(folder, create) as found:
                descriptor = os.open(".", os.O_RDONLY, dir_fd=found)
            stack.callback(os.close, descriptor)
            if not wait_for_lock(descriptor, PATIENCE, shared=shared):
                raise Problem(
                    f"another process has kept {folder} locked for {PATIENCE} s, so the file was not written. "
                    "If another ivralo is suspended, resume or end it"
                )
        yield
