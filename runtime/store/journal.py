"""Copies on disk of the writes that wait for the store's lock, so that they outlive their process.

Each process has its own file beside the store, with one write on a line, and holds that file's lock while it lives.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ivralo.runtime import locks


class Write(NamedTuple):
    table: str
    values: tuple[Any, ...]

    @property
    def size(self) -> int:
        return sum(len(value) for value in self.values if isinstance(value, str))


class Journal:
    def __init__(self, store: Path) -> None:
        self._path = self._store = store
        self._descriptor: int | None = None
        self._end = 0

    def add(self, writes: Iterable[Write]) -> None:
        """After an `OSError`, adding the same writes again covers what was half written."""
        while self._descriptor is None:
            self._path = self._store.with_name(f"{self._store.name}-waiting-{time.time_ns()}-{os.getpid()}")
            self._descriptor, self._end = locks.acquire(self._path), 0
        data, done = "".join(json.dumps(write) + "\n" for write in writes).encode(), 0
        while done < len(data):
            done += os.pwrite(self._descriptor, data[done:], self._end + done)
        self._end += done

    def remove(self) -> None:
        """Delete the file, once all its writes are in the store."""
        if self._descriptor is not None:
            locks.release(self._path, self._descriptor)
            self._descriptor = None

    def close(self) -> None:
        """Leave the file to the next process that opens the store."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def abandoned(store: Path) -> Iterator[Path]:
    """The journals that no process holds, the oldest first."""
    for path in sorted(store.parent.glob(f"{store.name}-waiting-*")):
        # An empty one may be new, and not locked yet.
        with suppress(FileNotFoundError):
            if path.stat().st_size and not locks.is_held(path):
                yield path


def read(path: Path) -> list[Write]:
    """Its writes, up to a line that a kill or a full disk cut short."""
    writes = []
    with suppress(FileNotFoundError, ValueError, TypeError):
        for line in path.read_bytes().splitlines():
            table, values = json.loads(line)
            writes.append(Write(table, tuple(values)))
    return writes
