"""Writing a patch to a checkout, and what then becomes of its worktree."""

import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import trio
from attrs import frozen

from ivralo.actors.events import FileChange, FilesChanged
from ivralo.actors.record.archive import Archive
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.claims import within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.merging import merge
from ivralo.runtime.git.patches import PATCH_SECONDS, Patch
from ivralo.runtime.git.repository import current_branch, operation_in_progress
from ivralo.runtime.git.rewriting import Change, Overtaken, rewrite, rewriting
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.objects.snapshots import Snapshots

_ATTEMPTS = 3


class Switched(Problem):
    """The target is no longer on the branch for which the patch was approved."""


class Unchecked(Problem):
    """What would land is not what was checked."""


@frozen
class Landing:
    changes: tuple[FileChange, ...] = ()
    conflicts: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    """Why the worktree must be kept, as lines of a report."""
    switch: str = ""
    """The `branch_switch` under which it landed."""


def edits_in(archive: Archive, worktree: Worktree) -> dict[str, str | None]:
    """The last version of each file that a file tool or a patch wrote there, by its path from the top."""
    return {
        os.path.normpath(f"{worktree.prefix}/{change.path}"): change.after
        for event in archive.events(worktree.run, FilesChanged)
        for change in event.changes
    }


def uncarried(patch: Patch) -> tuple[str, ...]:
    return tuple(f"Not in the patch: {words}" for words in patch.uncarried)


async def branch_switch(worktree: Worktree, target: Git) -> str:
    """A sentence if the user's work tree is on another branch than when the worktree was cut. Otherwise empty."""
    if worktree.branch and (now := await current_branch(target)) != worktree.branch:
        return f"The coder started on {worktree.branch}, and the workspace is now on {now}."
    return ""


async def land(
    patch: Patch,
    target: Git,
    snapshots: Snapshots,
    home: Path,
    switch: str | None,
    on_written: Callable[[Landing], None] = lambda _: None,
    is_checked: Callable[[Sequence[Change]], Awaitable[bool]] | None = None,
) -> Landing:
    """Merge and write a patch. Once writing has begun, no stop comes between it and `on_written`.

    `switch` is the `branch_switch` that the user agreed to, or None if the target is a coder's worktree.
    Raises `Switched`, with nothing written, if it no longer holds, and `Unchecked` if `is_checked` says no.
    """
    root = target.folder / patch.worktree.prefix
    async with rewriting(snapshots, home, root):
        for _ in range(_ATTEMPTS):
            try:
                with within(PATCH_SECONDS, "merging"):
                    merged = await merge(patch, target, snapshots, home)
                if is_checked and not await is_checked(merged.changes):
                    raise Unchecked("the files have changed since the check")
                if switch is not None and await branch_switch(patch.worktree, target) != switch:
                    raise Switched("the workspace's branch was switched at that very moment")
                await trio.lowlevel.checkpoint_if_cancelled()
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(rewrite, snapshots, home, root, merged.changes)
                    written = {os.path.relpath(one.place, target.folder): one.place for one in merged.changes}
                    await trio.to_thread.run_sync(patch.renew, written)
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
            switch or "",
        )
        on_written(landing)
        return landing
