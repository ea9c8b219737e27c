"""Opening resolved paths without following a link, so that one swapped in after a check leads nowhere."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from ivralo.runtime.errors import Problem

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_folder(place: Path, create: bool = False, base: int | None = None) -> Iterator[int]:
    """With `base`, `place` is relative, and starts at that folder."""
    descriptor = os.open("/", _FOLDER) if base is None else os.dup(base)
    try:
        for part in place.parts[base is None :]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            descriptor, outer = os.open(part, _FOLDER, dir_fd=descriptor), descriptor
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(place: Path) -> BufferedReader:
    """A regular file. Anything else raises at once: opening a pipe or a device could wait for ever."""
    with open_folder(place.parent) as folder:
        mode = os.stat(place.name or ".", dir_fd=folder, follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(place))
        if not stat.S_ISREG(mode):
            raise Problem(f"{place.name} is a pipe, socket, device or looping link, not a file")
        return open(os.open(place.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")
