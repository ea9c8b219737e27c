"""A folder's listing at every depth, kept up to date cheaply. Every call blocks, so use a thread."""

import os
import stat
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import Factory, define

TICK_NS = 20_000_000
"""What is younger could change again within one tick of the file system's clock."""


class State(NamedTuple):
    """What changes when a file does."""

    mode: int
    inode: int
    size: int
    modified: int
    changed: int
    owner: tuple[int, int]

    @property
    def has_content(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def state_of(path: str | Path, folder: int | None = None) -> State | None:
    """None if nothing is there. A link means itself."""
    try:
        one = os.lstat(path, dir_fd=folder)
    except OSError:
        return None
    return State(one.st_mode, one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns, (one.st_uid, one.st_gid))


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def parents_of(name: str) -> Iterator[str]:
    """The nearest first, and the top, which is "", last."""
    while name:
        yield (name := parent_of(name))


def within(name: str, places: Container[str]) -> str | None:
    """The nearest of `places` that is this name or holds it."""
    while name not in places:
        if not name:
            return None
        name = parent_of(name)
    return name


@define(eq=False)
class Tree:
    """Names are paths from `top`. No link is followed."""

    top: Path
    enters: Callable[[str], bool] = lambda _: True
    """Whether to look inside a folder."""
    folders: dict[str, dict[str, State]] = Factory(dict)
    log: list[str] = Factory(list)
    """Each name, whenever a scan has found it new, changed or gone. A reader remembers how far it has read."""
    arrivals: list[str] = Factory(list)
    """The same, for each name that has come to mean another inode."""
    departures: dict[int, str] = Factory(dict)
    """The folders that were removed or replaced, by their inodes until those are used again."""
    _inner: dict[str, list[str]] = Factory(dict)
    _listed: dict[str, State | None] = Factory(dict)

    def get(self, name: str) -> State | None:
        return self.folders.get(parent_of(name), {}).get(name)

    def below(self, folder: str) -> Iterator[str]:
        """Every name in it, at any depth. A folder comes before what it holds."""
        waiting = [folder]
        while waiting:
            yield from self.folders.get(folder := waiting.pop(), ())
            waiting += self._inner.get(folder, ())

    def scan(self, deep: Callable[[str], bool] = lambda _: True, suspects: Iterable[str] = ()) -> None:
        """Find all that was made, removed or replaced, and changes in place to `suspects` and in `deep` folders."""
        for name in suspects:
            if state_of(f"{self.top}/{name}") != self.get(name):
                self._listed.pop(parent_of(name), None)
        waiting = [""]
        while waiting:
            if self.is_outdated(folder := waiting.pop()) or (deep(folder) and self._has_edits(folder)):
                trio.from_thread.check_cancelled()
                with suppress(OSError):
                    self._list(folder)
            waiting += filter(self.enters, self._inner.get(folder, ()))

    def is_outdated(self, folder: str) -> bool:
        """Whether a name in it may have come, gone or been replaced since the last scan."""
        return folder not in self._listed or state_of(f"{self.top}/{folder}") != self._listed[folder]

    def has_stirred(self, since: int) -> bool:
        """Whether a name came or went in some folder between that time and the last scan, if only for a while."""
        return any(not own or own.changed > since for own in self._listed.values())

    def _has_edits(self, folder: str) -> bool:
        """Takes half the time of listing it anew."""
        start = len(folder) + bool(folder)
        with suppress(OSError):
            descriptor = os.open(f"{self.top}/{folder}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                known = self.folders[folder]
                times = [os.lstat(name[start:], dir_fd=descriptor).st_ctime_ns for name in known]
                return times != [state.changed for state in known.values()]
            finally:
                os.close(descriptor)
        return True

    def _list(self, folder: str) -> None:
        path, prefix, now = f"{self.top}/{folder}", f"{folder}/" if folder else "", time.time_ns()
        own, descriptor = state_of(path), os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            new = {prefix + name: state for name in os.listdir(descriptor) if (state := state_of(name, descriptor))}
        finally:
            os.close(descriptor)
        self._listed[folder] = own if own and own.changed < now - TICK_NS else None
        if new == (old := self.folders.setdefault(folder, {})):
            return
        for name in {*old, *new}:
            was, state = old.get(name), new.get(name)
            if was and was.is_folder and not (state and state.is_folder):
                gone = list(self.below(name))
                self.log += gone
                for one in (name, *gone):
                    for table in (self.folders, self._inner, self._listed):
                        table.pop(one, None)
            if was != state and not (was and state and was.is_folder and was.mode == state.mode):
                self.log.append(name)
            if was and was.is_folder and not (state and state.inode == was.inode):
                self.departures[was.inode] = name
            if state and not (was and was.inode == state.inode):
                self.arrivals.append(name)
                self.departures.pop(state.inode, None)
        self.folders[folder], self._inner[folder] = new, [name for name, state in new.items() if state.is_folder]
