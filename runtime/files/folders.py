"""Walking and deleting folders of any depth. `os.walk`, `rglob` and `rmtree` recurse, and so fail on deep ones."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import trio

_LONG_PATH = 100


def walk(folder: Path, on_error: Callable[[str], None] = lambda _: None) -> Iterator[os.DirEntry[str]]:
    """Everything below `folder`, following no link. A folder is given before it is opened.

    `on_error` gets each folder that cannot be read.
    """
    waiting = [str(folder)]
    while waiting:
        try:
            entries = list(os.scandir(current := waiting.pop()))
        except OSError:
            on_error(current)
            continue
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)


def allow(place: str | Path, rights: int) -> None:
    """Give the owner these rights, if it can be done. Programs leave files that their owner may not read or empty."""
    with suppress(OSError):
        if not stat.S_ISLNK(mode := os.lstat(place).st_mode) and mode & rights != rights:
            os.chmod(place, mode | rights)


async def delete(place: Path) -> None:
    """Delete a folder with all that it holds, or whatever else is there. It can be cancelled halfway."""
    await trio.to_thread.run_sync(_delete, place)


def _delete(top: Path) -> None:
    if top.is_symlink() or not top.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            top.unlink()
        return
    allow(top, stat.S_IRWXU)
    waiting, emptied = [str(top)], []
    while waiting:
        trio.from_thread.check_cancelled()
        emptied.append(folder := waiting.pop())
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            allow(place := entry.path, stat.S_IRWXU)
            if len(place) > len(str(top)) + _LONG_PATH:
                # It moves up to the top, so that no path grows longer than the system allows.
                os.rename(place, place := f"{top}/{os.urandom(8).hex()}")
            waiting.append(place)
    for folder in reversed(emptied):
        os.rmdir(folder)
