"""Changing many files, whole or not at all. Patches, `/undo` and discarded changesets are all written here.

A journal names every change before the first is made. Whoever next takes the lock undoes what a dead process left.
"""

import hashlib
import json
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import frozen

from ivralo.runtime.checkout.locks import claimed, locked, pending
from ivralo.runtime.checkout.snapshots import Snapshots, version_of
from ivralo.runtime.errors import Problem, explain

_WRITERS = 16


@frozen
class Change:
    place: Path
    before: str | None
    after: str | None


class Overtaken(Problem):
    """Someone else wrote a file while its change was being prepared."""


@asynccontextmanager
async def rewriting(snapshots: Snapshots, home: Path) -> AsyncIterator[list[str]]:
    """Be the only process that rewrites files. Gives a sentence for each unfinished rewrite that was found."""
    async with locked(home, "rewriting"):
        journals = sorted(pending(home).glob("*.rewrite"))
        yield [await trio.to_thread.run_sync(_recover, snapshots, journal) for journal in journals]


def is_reachable(place: Path) -> bool:
    """False if a link stands for one of its folders: what lies beyond that is another file."""
    return os.path.realpath(place.parent) == str(place.parent)


def obstacles(changes: Collection[Change]) -> dict[Path, Path]:
    """For each file that cannot be written: a file where it needs a folder, or one in a folder at its place."""
    leaving = {change.place for change in changes if change.after is None}
    return {
        change.place: found
        for change in changes
        if change.after and (found := next((one for one in _in_the_way(change.place) if one not in leaving), None))
    }


def rewrite(snapshots: Snapshots, home: Path, root: Path, changes: Sequence[Change]) -> None:
    """Blocks, and needs `rewriting`. Folders that this leaves empty are removed, up to `root`."""
    journal = pending(home) / f".ivralo-{os.urandom(8).hex()}.rewrite"
    entries = [(str(change.place), change.before, change.after) for change in changes]

    def apply(change: Change) -> None:
        if _version(change.place) != change.before:
            raise Overtaken(f"{change.place} was changed at that very moment")
        _write(snapshots, root, change, journal)

    with claimed(journal, json.dumps([str(root), entries])):
        try:
            _each(apply, changes)
        except (OSError, Problem) as error:
            try:
                _roll_back(snapshots, journal)
            except (OSError, Problem):
                raise Problem(f"{explain(error)}. Some files are changed; the next start puts them back") from None
            raise
        journal.unlink()


def _recover(snapshots: Snapshots, journal: Path) -> str:
    try:
        root = _roll_back(snapshots, journal)
    except (OSError, Problem, ValueError) as error:
        return f"Files that were left half changed could not be put back: {explain(error)}. {journal} lists them."
    return f"A change to {root} was cut short, so its files were put back as they were before it."


def _roll_back(snapshots: Snapshots, journal: Path) -> Path:
    folder, entries = json.loads(journal.read_text())
    root, changes = Path(folder), [Change(Path(place), after, before) for place, before, after in entries]

    def revert(change: Change) -> None:
        # A file in any other state was never reached, or has been edited since.
        if _version(change.place) == change.before and not (change.after and any(_in_the_way(change.place))):
            _write(snapshots, root, change, journal)

    if root.is_dir():
        for change in changes:
            if is_reachable(change.place):
                snapshots.restore(_scratch(journal, change.place), None, root)
        _each(revert, changes)
    journal.unlink()
    return root


def _each(write: Callable[[Change], None], changes: Sequence[Change]) -> None:
    """When it returns or raises, nothing is being written."""
    # Removals come first: a file may give way to a folder, or a folder to a file.
    for change in changes:
        if change.after is None:
            write(change)
    # Each file waits for the disk, and waits that overlap are served together.
    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, [change for change in changes if change.after]))


def _scratch(journal: Path, place: Path) -> Path:
    """Where the file is written first."""
    return place.with_name(f"{journal.stem}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:16]}")


def _version(place: Path) -> str | None:
    return version_of(place) if is_reachable(place) else None


def _write(snapshots: Snapshots, root: Path, change: Change, journal: Path) -> None:
    if change.after and not change.place.is_symlink():
        for folder, _, _ in os.walk(change.place, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
    snapshots.restore(change.place, change.after, root, _scratch(journal, change.place).name)


def _in_the_way(place: Path) -> Iterator[Path]:
    for parent in reversed(place.parents):
        if parent.is_symlink() or (parent.exists() and not parent.is_dir()):
            yield parent
            return
    if place.is_dir() and not place.is_symlink():
        yield from (inner for inner in place.rglob("*") if inner.is_symlink() or not inner.is_dir())
