"""One value that changes when a checkout's files do."""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.listing import find_files
from ivralo.runtime.opening import open_file

_MOST_HASHED = 64 << 20
"""Bytes. Files past this are judged by their size and time."""


async def fingerprint(checkout: Checkout, since: float, also: Iterable[str] = ()) -> bytes:
    """A digest of the files that git does not ignore, and of those in `also`.

    A file touched after the time `since` counts by its content, so that writing the same bytes again is no change.
    The others are not opened.
    """
    names = set(also)
    with suppress(Problem, OSError):
        names.update((await find_files(checkout, checkout.root)).tracked)
    return await in_thread(_digest, checkout.root, names, since)


def _digest(root: Path, names: set[str], since: float) -> bytes:
    digest, bytes_left = hashlib.sha256(), _MOST_HASHED
    for name in sorted(names):
        trio.from_thread.check_cancelled()
        with suppress(Problem, OSError):
            status = os.lstat(os.path.join(root, name))
            version: object = status.st_size, status.st_mtime_ns
            if stat.S_ISREG(status.st_mode) and status.st_ctime >= since and status.st_size <= bytes_left:
                bytes_left -= status.st_size
                with open_file(root / name) as file:
                    version = hashlib.sha256(file.read(status.st_size)).digest()
            digest.update(repr((name, status.st_mode, version)).encode())
    return digest.digest()
