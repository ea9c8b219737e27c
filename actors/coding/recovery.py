"""Worktrees whose coders have ended: those that were kept, and those that a crash left."""

import os
from contextlib import suppress
from pathlib import Path

import trio

from ivralo.actors.coding.landing import edits_in
from ivralo.actors.record.archive import Archive
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import delete
from ivralo.runtime.files.scratch import KEEP, abandoned_scratches
from ivralo.runtime.git import worktrees
from ivralo.runtime.git.claims import abandoned, claimed, pending, set_aside, within
from ivralo.runtime.git.keeping import keep
from ivralo.runtime.git.repository import find_repository
from ivralo.runtime.git.rewriting import recover_rewrites
from ivralo.runtime.git.worktrees import Worktree, find_worktree, folders_in, linked_git_dir
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.text import encodable
from ivralo.runtime.tracebacks import explain
from ivralo.runtime.worker.salvage import salvage

RECOVERY_SECONDS = 6.0
"""What each of recovery's steps may add to a start."""
_AT_ONCE = 8


async def recover(home: Path, archive: Archive, workspace: Path) -> list[str]:
    """Tidy what dead processes left, relink the worktrees of `workspace` if it has moved, and say what was done.

    A live process's work is left alone. What fails or takes too long is named, left as it is, and not tried again.
    """
    told = await recover_rewrites(Snapshots(home), home, RECOVERY_SECONDS)
    for folder in abandoned_scratches(home):
        if (folder / KEEP).exists() and (folder / "worktree").is_symlink():
            with suppress(Problem, OSError):
                told += await trio.to_thread.run_sync(salvage, folder, home)
                await delete(folder)
    moved = await _relink(home, workspace, told)
    slots, deadline = trio.Semaphore(_AT_ONCE), trio.current_time() + RECOVERY_SECONDS

    async def rescue(claim: Path) -> None:
        async with slots:
            # One that would have too little time waits for the next start.
            if (left := round(deadline - trio.current_time(), 1)) >= RECOVERY_SECONDS / 2:
                told.extend(await _take_over(claim, home, archive, left, claim.stem in moved))

    async with trio.open_nursery() as nursery:
        for claim in sorted(pending(home).glob("*.worktree")):
            nursery.start_soon(rescue, claim)
    return list(map(encodable, told))


def is_in_use(folder: Path, home: Path) -> bool:
    claim = pending(home) / f"{folder.name}.worktree"
    with suppress(OSError), abandoned(claim) as text:
        return text is None and claim.exists()
    return False


def why_unusable(folder: Path) -> str:
    """For a worktree's folder that leads to no repository: the cause, and what the user can do."""
    if (git_dir := linked_git_dir(folder)) and os.path.exists(git_dir):
        return "Its record is damaged. Copy out the files that you want, and delete the folder"
    if git_dir:
        return f"Its repository is no longer at {git_dir.parent.parent}. Run ivralo worktrees where it is now"
    if os.path.lexists(folder / ".git"):
        return "Its .git was replaced. Run ivralo worktrees in its repository"
    return "It has no .git. Copy out the files that you want, and delete the folder"


async def _relink(home: Path, workspace: Path, told: list[str]) -> set[str]:
    """Find the worktrees that have lost their way to the workspace's repository. Each gets a claim, to be kept anew."""

    def is_lost(folder: Path) -> bool:
        worktree = find_worktree(folder, home)
        return not (worktree and os.path.isdir(worktree.top)) and not is_in_use(folder, home)

    moved: set[str] = set()
    if not (lost := list(filter(is_lost, folders_in(home)))):
        return moved
    try:
        with within(RECOVERY_SECONDS, "finding the repository"):
            repository = await find_repository(workspace.resolve())
    except (Problem, OSError):
        return moved  # No worktree can have been cut from here.
    for worktree in filter(None, (worktrees.as_seen_from(repository, folder) for folder in lost)):
        try:
            with claimed(worktree.claim(home), worktree.to_json()):
                worktrees.relink(worktree)
        except (Problem, OSError) as error:
            told.append(f"The worktree {worktree.path} could not be linked to {worktree.top}: {explain(error)}")
        else:
            moved.add(worktree.name)
            told.append(f"The kept worktree {worktree.name} is now linked to {worktree.top}.")
    return moved


async def _take_over(claim: Path, home: Path, archive: Archive, seconds: float, quiet: bool) -> list[str]:
    """Handle a dead process's claim, once. `quiet` says nothing of a success."""
    try:
        with abandoned(claim) as text:
            if text is None:
                return []
            try:
                with within(seconds, "it"):
                    told = await _rescue(_claimed_worktree(claim, text, home), home, archive)
            except Exception as error:
                # Whatever is wrong with one worktree, the command that found it must go on.
                set_aside(home, claim)
                left = "".join(f" Its files stay in {one}" for one in folders_in(home) if one.name == claim.stem)
                return [f"The worktree {claim.stem} could not be tidied: {explain(error)}.{left}"]
            claim.unlink(missing_ok=True)
            return [] if quiet else told
    except OSError as error:
        return [f"The worktree {claim.stem} could not be tidied: {explain(error)}. Delete {claim}"]


def _claimed_worktree(claim: Path, text: str, home: Path) -> Worktree:
    """The worktree's own record stands in for a damaged claim."""
    with suppress(Problem):
        worktree = Worktree.from_json(text)
        if worktree.name == claim.stem and worktree.path.parent.parent == home / "worktrees":
            return worktree
    for folder in folders_in(home):
        if folder.name == claim.stem and (found := find_worktree(folder, home)):
            return found
    raise Problem("its record is damaged")


async def _rescue(worktree: Worktree, home: Path, archive: Archive) -> list[str]:
    unmade = not worktree.path.exists() or (worktree.git_dir.exists() and not worktree.record.exists())
    if unmade or worktree.name.startswith("check-"):
        # It was being cut or removed, the user has removed it since, or it was 0.2.0's copy for a check.
        await worktrees.remove(worktree, home)
        return []
    if worktree.is_stranded or not worktree.common_dir.exists():
        return [f"A coder was cut short, and its work is in {worktree.path}. {why_unusable(worktree.path)}."]
    if not worktree.is_whole:
        await worktrees.rebuild(worktree, home, Snapshots(home), edits_in(archive, worktree))
    return [". ".join([f"A coder was cut short, and its worktree is kept: {worktree.path}", *await keep(worktree)])]
