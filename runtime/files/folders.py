"""Walking and deleting folders of any depth. `os.walk`, `rglob` and `rmtree` recurse, and so fail on deep ones."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import trio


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
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        for entry in list(os.scandir(folder)):
            trio.from_thread.check_cancelled()
            if entry.is_dir(follow_symlinks=False):
                # Each folder moves up to the top first, so that no path grows longer than the system allows.
                allow(entry.path, stat.S_IRWXU)
                waiting.append(Path(entry.path).rename(top / os.urandom(8).hex()))
            else:
                os.unlink(entry.path)
        if folder != top:
            folder.rmdir()
    top.rmdir()
