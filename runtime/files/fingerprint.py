"""One value that changes when any of some files does."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_file

_MOST_HASHED = 64 << 20
"""Bytes. Files past this are judged by their size and time."""


def fingerprint(root: Path, names: Iterable[str], since: float) -> str:
    """A digest of these files. It blocks, so use a thread.

    A file touched after the time `since` counts by its content, so that writing the same bytes again is no change.
    The others are not opened.
    """
    rows, bytes_left = [], _MOST_HASHED
    for name in sorted(names):
        trio.from_thread.check_cancelled()
        try:
            status = os.lstat(f"{root}/{name}")
            version: object = status.st_mtime_ns
            if status.st_ctime >= since and stat.S_ISREG(status.st_mode) and status.st_size <= bytes_left:
                bytes_left -= status.st_size
                with open_file(root / name) as file:
                    version = hashlib.sha256(file.read(status.st_size)).hexdigest()
        except (Problem, OSError):
            continue
        rows.append(f"{name}\0{status.st_mode} {status.st_size} {version}\0")
    return hashlib.sha256(os.fsencode("".join(rows))).hexdigest()
