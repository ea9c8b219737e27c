"""Changing many files, whole or not at all. Patches, `/undo` and discarded changesets are all written here.

A journal names every change before the first is made. Whoever next takes the lock undoes what a dead process left.
"""

import errno
import functools
import hashlib
import json
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from pathlib import Path

import trio
from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import walk
from ivralo.runtime.git.claims import Busy, abandoned, claimed, locked, pending, read_claim, set_aside
from ivralo.runtime.locks import folder_lock
from ivralo.runtime.objects.snapshots import Snapshots, version_of
from ivralo.runtime.opening import open_folder
from ivralo.runtime.programs import repository_top
from ivralo.runtime.tracebacks import explain

_WORTH_RETRYING = (errno.ENOSPC, errno.EDQUOT, errno.ETIMEDOUT)


@frozen
class Change:
    place: Path
    before: str | None
    after: str | None


class Overtaken(Problem):
    """Someone else wrote a file while its change was being prepared."""


@asynccontextmanager
async def rewriting(snapshots: Snapshots, home: Path, root: Path) -> AsyncIterator[list[str]]:
    """Be the only process that rewrites files in the work tree around `root`.

    Gives a sentence for each unfinished rewrite that was found there.
    """
    top = _top_of(root)
    async with locked(home, "rewriting", top):
        journals = [journal for journal, at in _abandoned_journals(home) if at == top]
        yield [text for one in journals for text in await trio.to_thread.run_sync(_recover, snapshots, home, one)]


async def recover_rewrites(snapshots: Snapshots, home: Path, seconds: float) -> list[str]:
    """Put back what dead processes left half written in any work tree, for about `seconds` at most."""
    told, deadline = [], time.monotonic() + seconds
    for journal, top in _abandoned_journals(home):
        try:
            async with locked(home, "rewriting", top or journal.parent, seconds=0):
                told += await trio.to_thread.run_sync(_recover, snapshots, home, journal, deadline)
        except (Busy, OSError) as error:
            told.append(f"Files that were left half changed are not put back yet: {explain(error)}.")
    return told


def is_reachable(place: Path) -> bool:
    """False if a link stands for one of its folders: what lies beyond that is another file."""
    try:  # `realpath` starts from the root again for each folder, which is slow in a deep tree.
        with suppress(FileNotFoundError), open_folder(place.parent):
            pass
    except OSError:
        return os.path.realpath(place.parent) == str(place.parent)
    return place.is_absolute() and ".." not in place.parent.parts


def obstacles(changes: Collection[Change]) -> dict[Path, Path]:
    """For each file that cannot be written: a file where it needs a folder, or one in a folder at its place."""
    leaving = {change.place for change in changes if change.after is None}
    in_folders = functools.cache(_in_the_way_of_folder)
    found = {one.place: _in_the_way(one.place, in_folders) for one in changes if one.after}
    return {
        place: first
        for place, all in found.items()
        if (first := next((one for one in all if one not in leaving), None))
    }


def rewrite(snapshots: Snapshots, home: Path, root: Path, changes: Sequence[Change]) -> None:
    """Make all the changes or none, and remove emptied folders up to `root`. It blocks, and needs `rewriting`."""
    journal = pending(home) / f".ivralo-{os.urandom(8).hex()}.rewrite"
    entries = [(str(change.place), change.before, change.after) for change in changes]

    def apply(group: Sequence[Change]) -> None:
        for parent, changes in groupby(group, lambda change: change.place.parent):
            with folder_lock(parent, shared=True):
                reachable = os.path.realpath(parent) == str(parent)
                for change in changes:
                    if (version_of(change.place) if reachable else None) != change.before:
                        raise Overtaken(f"{change.place} was changed at that very moment")
                    _write(snapshots, root, change, journal)

    with claimed(journal, json.dumps([str(root), entries])):
        try:
            # Removals come first: a file may give way to a folder, or a folder to a file.
            apply([change for change in changes if change.after is None])
            _stage(snapshots, journal, written := [change for change in changes if change.after])
            apply(written)
        except (OSError, Problem) as error:
            try:
                _roll_back(snapshots, journal, root, changes)
            except (OSError, Problem):
                raise Problem(f"{explain(error)}. Some files are changed; the next start puts them back") from None
            raise
        journal.unlink()


def _top_of(root: Path) -> Path:
    """The folder whose lock to take. Workspaces that are folders of one work tree share a lock."""
    return repository_top(root) or root


def _abandoned_journals(home: Path) -> list[tuple[Path, Path | None]]:
    """Each with the top of its work tree, if it can be read. A live writer holds its journal, even when suspended."""
    found: list[tuple[Path, Path | None]] = []
    for journal in sorted(pending(home).glob("*.rewrite")):
        try:
            with abandoned(journal) as text:
                found += [(journal, _top_of(_parse(text)[0]))] if text is not None else []
        except (OSError, Problem):
            found.append((journal, None))
    return found


def _parse(text: str) -> tuple[Path, list[Change]]:
    try:
        folder, entries = json.loads(text)
        return Path(folder), [Change(Path(place), before, after) for place, before, after in entries]
    except (ValueError, TypeError, RecursionError):
        raise Problem("the list of them is damaged") from None


def _recover(snapshots: Snapshots, home: Path, journal: Path, deadline: float = math.inf) -> list[str]:
    if not os.path.lexists(journal):
        return []
    try:
        root, changes = _parse(read_claim(journal))
        if not root.is_dir():
            raise Problem(f"{root} was moved or deleted")
        _roll_back(snapshots, journal, root, changes, deadline)
    except Exception as error:
        failure = f"Files that were left half changed could not all be put back: {explain(error)}."
        if isinstance(error, OSError) and error.errno in _WORTH_RETRYING:
            return [f"{failure} The next start goes on with it."]
        return [f"{failure} The list is now {set_aside(home, journal)}"]
    return [f"A change to {root} was cut short, so its files were put back as they were before it."]


def _roll_back(
    snapshots: Snapshots, journal: Path, root: Path, changes: Sequence[Change], deadline: float = math.inf
) -> None:
    """Undo the changes that were made. It goes on past a file that fails, and then raises the first error."""
    errors: list[Exception] = []

    def revert(change: Change) -> None:
        try:
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "time ran out", str(root))
            # A file in any other state was never reached, or has been edited since.
            if _version(change.place) == change.before and not (change.after and any(_in_the_way(change.place))):
                _stage(snapshots, journal, [change])
                _write(snapshots, root, change, journal)
        except (OSError, Problem) as error:
            errors.append(error)

    for change in changes:
        if is_reachable(change.place):
            snapshots.restore(_scratch(journal, change.place), None, root)
    for change in sorted(changes, key=lambda change: change.before is not None):
        revert(Change(change.place, change.after, change.before))
    if errors:
        raise errors[0]
    journal.unlink()


def _stage(snapshots: Snapshots, journal: Path, changes: Sequence[Change]) -> None:
    if files := [(one.place, _scratch(journal, one.place), one.after) for one in changes if one.after]:
        snapshots.stage(files)


def _scratch(journal: Path, place: Path) -> Path:
    """Where the file is written first."""
    return place.with_name(f"{journal.stem}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:16]}")


def _version(place: Path) -> str | None:
    return version_of(place) if is_reachable(place) else None


def _write(snapshots: Snapshots, root: Path, change: Change, journal: Path) -> None:
    if change.after and change.place.is_dir() and not change.place.is_symlink():
        for folder in reversed([change.place, *map(Path, walk(change.place))]):
            with suppress(OSError):
                os.rmdir(folder)
    is_far = change.after is None and not change.place.is_relative_to(_top_of(root))  # As in an added folder.
    snapshots.restore(
        change.place, change.after, change.place.parent if is_far else root, _scratch(journal, change.place)
    )


def _in_the_way_of_folder(folder: Path) -> Path | None:
    places = (*reversed(folder.parents), folder)
    return next((one for one in places if one.is_symlink() or (one.exists() and not one.is_dir())), None)


def _in_the_way(place: Path, in_folders: Callable[[Path], Path | None] = _in_the_way_of_folder) -> Iterator[Path]:
    if found := in_folders(place.parent):
        yield found
    elif place.is_dir() and not place.is_symlink():
        yield from (Path(entry) for entry in walk(place) if not entry.is_dir(follow_symlinks=False))
