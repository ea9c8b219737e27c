"""Files that no patch carries: finding, naming and saving them. Only size decides what is saved, never a name."""

import math
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import trio

from ivralo.runtime.copying import move_to
from ivralo.runtime.files.databases import stray_journals
from ivralo.runtime.files.folders import allow, walk
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.submodules import ignored_groups
from ivralo.runtime.git.worktrees import Worktree, remove
from ivralo.runtime.text import listed, one_line

MOST_SAVED = 64 << 20
TOO_LARGE = f"Too large to save in full, as the limit is {MOST_SAVED >> 20} MB: "
_BLOCK = 4096


class Leftover(NamedTuple):
    name: str
    """From the top."""
    place: str
    size: float
    """In whole blocks. Infinite for what cannot be read, so that it is named and never saved."""
    group: str
    """The file or folder under which it was found."""


def saved_in(home: Path) -> Path:
    return home / "saved"


async def ignored_files(git: Git, git_dir: Path, since_ns: int = 0, written: Collection[str] = ()) -> list[Leftover]:
    others = (await git.run("ls-files", "-z", "--others", "--exclude-standard")).names
    groups = [*await ignored_groups(git, git_dir), *sorted(stray_journals(git.folder, others))]
    files = await files_in(git.folder, groups, since_ns)
    # Tools plant a `.gitignore` in their own folders, and so does the sandbox.
    return [file for file in files if file.name in written or not file.place.endswith("/.gitignore")]


async def files_in(top: Path, groups: Iterable[str] | None = None, since_ns: int = 0) -> list[Leftover]:
    """The files and links written after that time, in these files and folders. By default, in all but `.git`."""
    names = sorted({*os.listdir(top)} - {".git"}) if groups is None else groups
    return await trio.to_thread.run_sync(lambda: [file for name in names for file in _below(top, name, since_ns)])


def _below(top: Path, group: str, since_ns: int) -> Iterator[Leftover]:
    start, unread = len(str(top)) + 1, list[str]()
    inside = () if (first := top / group).is_symlink() or not first.is_dir() else walk(first, unread.append)
    for place in map(os.fspath, chain([first], inside)):
        trio.from_thread.check_cancelled()
        try:
            about = os.lstat(place)
        except OSError:
            unread.append(place)
            continue
        if stat.S_ISDIR(mode := about.st_mode):
            allow(place, stat.S_IRWXU)
        elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and about.st_ctime_ns > since_ns:
            yield Leftover(place[start:], place, max(1, math.ceil(about.st_size / _BLOCK)) * _BLOCK, group)
    yield from (Leftover(place[start:], place, math.inf, group) for place in unread)


def by_size(files: list[Leftover], written: Collection[str] = ()) -> tuple[list[Leftover], list[Leftover]]:
    """Those to save, and those for which there is no room. What a file tool has `written` is always saved.

    Work tends to be small, and by-products many and deep. So whole groups go first, from the smallest, and those
    that could never fit share the rest of the room, from their tops down.
    """
    totals: dict[str, float] = defaultdict(float)
    for file in files:
        totals[file.group] += file.size

    def rank(file: Leftover) -> tuple[bool, float, int, float]:
        return file.name not in written, min(totals[file.group], MOST_SAVED + 1), file.name.count("/"), file.size

    fitting, rest, room = [], [], float(MOST_SAVED)
    for file in sorted(files, key=rank):
        if file.size <= room or file.name in written:
            fitting.append(file)
            room -= file.size
        else:
            rest.append(file)
    return fitting, rest


def names_of(files: Iterable[Leftover]) -> list[str]:
    """One for each group: its only file, or the folder that holds them all."""
    groups = defaultdict(list)
    for file in files:
        groups[file.group].append(file.name)
    return [f"{os.path.commonpath(names)}/" if len(names) > 1 else names[0] for names in groups.values()]


def naming(files: list[Leftover], title: str = "Ignored by git, so not in the patch: ") -> list[str]:
    """One line, or none if there are no files."""
    return [title + listed([one_line(name, 60) for name in names_of(files)], 12)] if files else []


async def save(files: list[Leftover], folder: Path, written: Collection[str] = ()) -> list[str]:
    """Move those that fit into a new folder. Gives a sentence on what was saved, and one on what was not."""
    folder = folder.with_name(f"{folder.name}-{os.urandom(4).hex()}") if os.path.lexists(folder) else folder
    fitting, rest = await trio.to_thread.run_sync(by_size, files, written)

    def move(real: Path) -> None:
        for file in fitting:
            move_to(Path(file.place), real / file.name)

    await trio.to_thread.run_sync(move, folder.resolve())
    return naming(fitting, f"Saved in {folder}: ") + naming(rest, TOO_LARGE)


async def clear_away(worktree: Worktree, home: Path, written: Collection[str], tell: Callable[[str], None]) -> None:
    """Remove a worktree that someone worked in. Its ignored files are saved first, and `tell` gets a line on them."""
    files = await ignored_files(worktree.git, worktree.git_dir, 0, written) if worktree.path.is_dir() else []
    if sentences := await save(files, saved_in(home) / worktree.name, written):
        tell(". ".join(["It left files that git ignores", *sentences]))
    await remove(worktree, home)
