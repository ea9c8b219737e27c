"""The marks by which an overlay's upper folder hides what is beneath it, and the folders that it cannot show."""

import ctypes
import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.files.tree import State, parent_of
from ivralo.runtime.opening import open_folder

WHITEOUT = State(stat.S_IFCHR, 0, 0, 0, 0, (0, 0))
_LIBC = ctypes.CDLL(None, use_errno=True)


def is_dead(name: str, view: int) -> bool:
    """Whether it is a folder that cannot be listed. The C library, and so `os.listdir`, takes that for an empty one."""
    try:
        with open_folder(Path(name), base=view) as place:
            folder, buffer = os.open(".", os.O_RDONLY, dir_fd=place), ctypes.create_string_buffer(1024)
    except OSError as error:
        return error.errno == errno.ESTALE
    try:
        listing = getattr(_LIBC, "getdents64", None)
        return bool(listing and listing(folder, buffer, len(buffer)) < 0 and ctypes.get_errno() == errno.ENOENT)
    finally:
        os.close(folder)


def is_opaque(folder: Path) -> bool:
    """Whether it was removed and made anew, so that nothing of the lower folders shows through."""
    with suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque", follow_symlinks=False) == b"y"
    return False


def white_out(top: Path, name: str) -> None:
    with open_folder((top / name).parent, create=True) as folder, suppress(FileExistsError):
        os.mknod(os.path.basename(name), stat.S_IFCHR, 0, dir_fd=folder)


def part_from_original(upper: Path, name: str, view: int) -> None:
    """Start a folder afresh if an overlay cannot show it, since a program stands in it under its old name."""
    try:
        os.lstat(name, dir_fd=view)
    except OSError as error:
        if error.errno == errno.ESTALE:
            with open_folder(Path(parent_of(name)), base=view) as parent:
                os.utime(".", dir_fd=parent)  # This copies it up.
            with open_folder(upper / name, create=True):
                os.setxattr(upper / name, "user.overlay.opaque", b"y", follow_symlinks=False)
