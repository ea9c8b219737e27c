"""Writing a patch to a checkout, and what then becomes of its worktree."""

import os
from collections.abc import Callable
from pathlib import Path

import trio
from attrs import frozen

from ivralo.actors.archive import Archive
from ivralo.actors.events import FileChange, FilesChanged
from ivralo.runtime.checkout.git import Git
from ivralo.runtime.checkout.merging import merge
from ivralo.runtime.checkout.patches import Patch
from ivralo.runtime.checkout.repository import operation_in_progress
from ivralo.runtime.checkout.rewriting import Overtaken, rewrite, rewriting
from ivralo.runtime.checkout.snapshots import Snapshots
from ivralo.runtime.checkout.worktrees import Worktree
from ivralo.runtime.errors import Problem

_ATTEMPTS = 3


@frozen
class Landing:
    changes: tuple[FileChange, ...] = ()
    conflicts: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    """Why the worktree must be kept, as lines of a report."""


def edits_in(archive: Archive, worktree: Worktree) -> dict[str, str | None]:
    """The last version of each file that a file tool or a patch wrote there, by its path from the top."""
    return {
        os.path.normpath(f"{worktree.prefix}/{change.path}"): change.after
        for event in archive.events(worktree.run, FilesChanged)
        for change in event.changes
    }


def uncarried(patch: Patch) -> tuple[str, ...]:
    return tuple(f"Not in the patch: {words}" for words in patch.uncarried)


async def land(
    patch: Patch, target: Git, snapshots: Snapshots, home: Path, on_written: Callable[[Landing], None] = lambda _: None
) -> Landing:
    """Once writing has begun, no stop comes between it and `on_written`."""
    root = target.folder / patch.worktree.prefix
    async with rewriting(snapshots, home):
        for _ in range(_ATTEMPTS):
            try:
                merged = await merge(patch, target, snapshots, home)
                await trio.lowlevel.checkpoint_if_cancelled()
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(rewrite, snapshots, home, root, merged.changes)
                break
            except Overtaken as error:
                overtaken = error
        else:
            raise Problem(str(overtaken))
        remarks = [f"Conflict without markers: {words}" for words in merged.unmarked]
        if operation := operation_in_progress(target.git_dir):
            remarks.append(f"A {operation} is in progress, and aborting it could take the patch away again")
        landing = Landing(
            tuple(FileChange(os.path.relpath(one.place, root), one.before, one.after) for one in merged.changes),
            tuple(map(patch.worktree.shown, merged.conflicts)),
            tuple(remarks),
        )
        on_written(landing)
        return landing
