"""Keeping programs' watches on single files alive while an overlay is remounted.

A remount forgets each file that nothing holds. If its name then comes to mean another inode, the watch hears no more.
"""

import os
import re
import resource
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from attrs import Factory, define

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.tree import State, Tree, state_of, within
from ivralo.runtime.opening import open_folder
from ivralo.runtime.sandbox.credentials import is_in_package


@define
class Watches:
    _names: dict[int, str] = Factory(dict)
    """By the inode number that each file had when its watch was set. Empty for one outside the view."""

    @contextmanager
    def kept(self, listings: Iterable[Mapping[str, State]], stale: set[str], view: int) -> Iterator[None]:
        """Hold open the watched files among `listings`, apart from packages' and those that must be forgotten."""
        inodes = _watched_inodes()
        self._names = {inode: name for inode, name in self._names.items() if inode in inodes}
        if new := inodes - self._names.keys():
            files = ((one.inode, name) for some in listings for name, one in some.items() if not one.is_folder)
            self._names |= dict.fromkeys(new, "") | {inode: name for inode, name in files if inode in new}
        names = [one for one in self._names.values() if one and not is_in_package(one) and within(one, stale) is None]
        with ExitStack() as stack:
            if names:
                limits = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))  # A watcher may have thousands.
                stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
            for name in map(Path, names):
                with suppress(OSError, Problem), open_folder(name.parent, base=view) as folder:
                    stack.callback(os.close, os.open(name.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
            yield


def lost_watches(tree: Tree, view: int) -> set[str]:
    """The folders that were made anew beneath an overlay, while a program goes on watching only the old ones."""
    anew = {inode: name for inode, name in tree.departures.items() if (one := tree.get(name)) and one.is_folder}
    watched = _watched_inodes() if anew else set()
    states = ((anew[inode], state_of(anew[inode], view)) for inode in watched & anew.keys())
    return {name for name, state in states if state and state.inode not in watched}


def _watched_inodes() -> set[int]:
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
