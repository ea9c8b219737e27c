"""Which stored versions of files are still needed, and moving those of release 0.1.0 into the object store."""

from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import trio

from ivralo.actors.events import FilesChanged
from ivralo.actors.record.archive import Archive
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.claims import pending
from ivralo.runtime.objects import copies
from ivralo.runtime.objects.snapshots import DIGEST, Snapshots, digest_in
from ivralo.runtime.store.deletion import runs_with_events


def copies_in(home: Path) -> Path:
    return home / "snapshots"


def overwritten_in(home: Path, session: str) -> Path:
    """Holds the user's own edits that `/undo` overwrote in that session."""
    return home / "overwritten" / session


def named_by(archive: Archive, runs: Iterable[str]) -> set[str]:
    """The digests of the versions in these runs' edits and patches."""
    changes = (change for run in runs for event in archive.events(run, FilesChanged) for change in event.changes)
    return {digest_in(version) for change in changes for version in (change.before, change.after) if version}


def needed(home: Path) -> set[str]:
    """The digests of the versions that any run names, or the journal of a change that was cut short."""
    found: set[str] = set()
    for folder in (pending(home), home / "unrecovered"):
        for journal in folder.glob("*.rewrite"):
            with suppress(FileNotFoundError):
                found.update(DIGEST.findall(journal.read_text(errors="replace") if journal.is_file() else ""))
    with closing(Archive(home)) as archive:
        return found | named_by(archive, runs_with_events(archive.store))


async def move_copies(home: Path) -> bool:
    """Move them, and delete those of deleted sessions. False if a process of that release still needs them."""
    if not copies.are_waiting(folder := copies_in(home)):
        return True
    with locks.holding(home / "locks" / "copies") as held:
        if held is None or not copies.are_waiting(folder):  # Another process is at it, or has just finished.
            return True
        # No such process can start any more: it would refuse the store, which has been migrated by now.
        if await trio.to_thread.run_sync(locks.held_by_first_release, home / "locks"):
            return False
        wanted = await trio.to_thread.run_sync(needed, home)
        await trio.to_thread.run_sync(copies.delete_unwanted, folder, wanted)
        with closing(Snapshots(folder)) as snapshots:
            for batch in await trio.to_thread.run_sync(copies.batches, folder, wanted):
                await trio.to_thread.run_sync(copies.move, snapshots, batch)
        await trio.to_thread.run_sync(copies.finish, folder)
    return True


async def move_copies_quietly(home: Path) -> None:
    """For the background of a session. After a failure the copies still serve, and the next session tries again."""
    with suppress(Problem, OSError):
        await move_copies(home)
