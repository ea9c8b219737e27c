"""Empty folders that hold protected names in the workspace, since only what exists can be mounted read-only."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PROTECTED = (".git", ".claude", ".ivralo", ".mcp.json")
_MODE = 0o1755


def is_placeholder(place: Path) -> bool:
    with suppress(OSError):
        return bool(os.lstat(place).st_mode & stat.S_ISVTX) and not os.listdir(place)
    return False


@contextmanager
def placeholders(root: Path, home: Path, places: Collection[Path]) -> Iterator[None]:
    """Make these places as empty folders, which git does not see. The last sandbox of a workspace removes them."""
    lock = home / "locks" / f"sandbox-{hashlib.sha256(bytes(root)).hexdigest()[:24]}"
    lock.parent.mkdir(exist_ok=True)
    with lock.open("a") as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        try:
            for place in places:
                with suppress(FileExistsError):
                    place.mkdir(_MODE)
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for place in filter(is_placeholder, places):
                    place.rmdir()


def clear_placeholders(root: Path, home: Path) -> None:
    """Remove those that a killed process left."""
    if left := [place for name in PROTECTED if is_placeholder(place := root / name)]:
        with placeholders(root, home, left):
            pass
