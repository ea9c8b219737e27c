"""Keeping programs' watches on single files alive while an overlay is remounted.

A remount forgets each file that nothing holds. If its name then comes to mean another inode, the watch hears no more.
"""

import os
import re
import resource
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_folder


def watched_inodes() -> set[int]:
    """Those that the programs below this process watch."""
    import psutil

    found = set[int]()
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):
            for number in os.listdir(folder := f"/proc/{process.pid}/fd"):
                with suppress(OSError):
                    if os.readlink(f"{folder}/{number}") == "anon_inode:inotify":
                        table = Path(f"{folder}info/{number}").read_text()
                        found.update(int(inode, 16) for inode in re.findall(r"(?m)^inotify .*? ino:(\w+)", table))
    return found


@contextmanager
def holding(names: Iterable[str], view: int) -> Iterator[None]:
    """Keep these files of a view open."""
    with ExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))  # A watcher may have thousands.
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for name in map(Path, names):
            with suppress(OSError, Problem), open_folder(name.parent, base=view) as folder:
                stack.callback(os.close, os.open(name.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        yield
