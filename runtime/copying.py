"""Copying, moving and comparing single files with their modes and times, through no link. Every call blocks."""

import ctypes
import errno
import fcntl
import filecmp
import os
import shutil
import signal
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_file, open_folder

_FICLONE = 0x40049409
_LARGEST_OVER = 16 << 20


def copy_to(source: Path, place: Path, base: int | None = None, check: Callable[[], object] = lambda: None) -> int:
    """Replace `place` with a copy of a file, link or pipe, in one step, and give its modification time.

    With `base`, `place` starts at that folder. `check` is called at the last moment, and may raise.
    """
    scratch = f".ivralo-{os.urandom(8).hex()}"
    with open_folder(source.parent) as origin, open_folder(place.parent, create=True, base=base) as folder:
        about = os.lstat(source.name, dir_fd=origin)
        try:
            if stat.S_ISLNK(about.st_mode):
                os.symlink(os.readlink(source.name, dir_fd=origin), scratch, dir_fd=folder)
            elif stat.S_ISFIFO(about.st_mode):
                os.mkfifo(scratch, about.st_mode & 0o777, dir_fd=folder)
            else:
                _clone(source, folder, scratch, about.st_mode & 0o777)
            os.utime(scratch, ns=(about.st_atime_ns, about.st_mtime_ns), dir_fd=folder, follow_symlinks=False)
            check()
            os.replace(scratch, place.name, src_dir_fd=folder, dst_dir_fd=folder)
            return about.st_mtime_ns
        except BaseException:
            with suppress(OSError):
                os.unlink(scratch, dir_fd=folder)
            raise


def write_over(source: Path, name: str, base: int, check: Callable[[str], object]) -> bytes | None:
    """Write a small file's bytes and time into an existing one below `base`, and give them. None if it cannot."""
    old, new = (_lstat(name, base), _lstat(str(source), None))
    if not (old and new and stat.S_ISREG(old.st_mode) and old.st_mode == new.st_mode and new.st_size <= _LARGEST_OVER):
        return None
    if old.st_nlink > 1:  # Its other names have not changed.
        return None
    with open_file(source) as original:
        data = original.read()
    with open_folder(Path(name).parent, base=base) as folder:
        check(name)
        try:
            descriptor = os.open(os.path.basename(name), os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except OSError:
            return None
    with open(descriptor, "wb") as file:
        if len(data) < os.fstat(descriptor).st_size:  # First, since a program may append as soon as it sees the text.
            file.truncate(len(data))
        file.write(data)
        file.flush()
        os.utime(descriptor, ns=(new.st_atime_ns, new.st_mtime_ns))
    return data


def has_bytes(place: Path, data: bytes) -> bool:
    with suppress(OSError, Problem), open_file(place) as file:
        return file.read(len(data) + 1) == data
    return False


def move_to(source: Path, place: Path) -> None:
    """Replace `place` with a file, link or pipe, in one step, on any disk."""
    try:
        with open_folder(place.parent, create=True) as folder:
            os.replace(source, place.name, dst_dir_fd=folder)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_to(source, place)
        source.unlink()


def is_being_written(place: Path) -> bool:
    """Whether a program has this file open for writing, so that replacing it would lose what that writes later."""
    try:
        with open_file(place) as file:
            if sys.platform == "linux":
                # The default signal for a broken lease would end this process.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            else:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, Problem) as error:
        return isinstance(error, BlockingIOError)
    return False


def is_same(one: str | Path, other: Path) -> bool:
    """Whether they are files with the same bytes, or links with the same target."""
    with suppress(OSError):
        if os.path.islink(one) or other.is_symlink():
            return os.readlink(one) == os.readlink(other)
        filecmp.clear_cache()
        return filecmp.cmp(one, other, shallow=False)
    return False


def _lstat(name: str, folder: int | None) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(name, dir_fd=folder)
    return None


def _clone(source: Path, folder: int, name: str, mode: int) -> None:
    """The copy shares the original's blocks where the file system can do that, as APFS, Btrfs and XFS can."""
    with open_file(source) as original:
        if sys.platform == "darwin" and not ctypes.CDLL(None).fclonefileat(original.fileno(), folder, name.encode(), 0):
            return
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as copy:
            try:
                fcntl.ioctl(copy, _FICLONE, original.fileno())
            except OSError:
                shutil.copyfileobj(original, copy)
            os.fchmod(copy.fileno(), mode)
