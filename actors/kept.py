"""Worktrees whose coders have ended: those that were kept, and those that a crash left."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ivralo.actors.archive import Archive
from ivralo.actors.events import Notice
from ivralo.runtime.checkout.locks import abandoned, claimed, locked, pending
from ivralo.runtime.checkout.snapshots import Snapshots
from ivralo.runtime.errors import Problem, UsageProblem, explain

if TYPE_CHECKING:
    from ivralo.actors.landing import Landing
    from ivralo.actors.world import World
    from ivralo.runtime.checkout.worktrees import Worktree


async def recover_worktrees(world: World) -> None:
    for text in await recover(world.home, world.archive):
        world.emit(Notice(world.session, text))


async def recover(home: Path, archive: Archive) -> list[str]:
    """Tidy what dead processes left, and say what was done. A live process's work is left alone."""
    told: list[str] = []
    if any(pending(home).glob("*.rewrite")):
        from ivralo.runtime.checkout.rewriting import rewriting

        async with rewriting(_snapshots(home), home) as told:
            pass
    for claim in sorted(pending(home).glob("*.worktree")):
        with abandoned(claim) as text:
            if text is None:
                continue
            try:
                told += await _rescue(text, home, archive)
                claim.unlink()
            except (Problem, OSError, ValueError) as error:
                told.append(f"The worktree {claim.stem} could not be tidied: {explain(error)}. See {claim}")
    return told


async def apply(home: Path, archive: Archive, name: str) -> tuple[Worktree, Landing]:
    """Merge a kept worktree's present files into the work tree that it was cut from. With remarks, it stays."""
    from ivralo.actors.landing import Landing, edits_in, land, uncarried
    from ivralo.runtime.checkout import worktrees
    from ivralo.runtime.checkout.patches import gather
    from ivralo.runtime.checkout.repository import find_repository

    async with locked(home, "applying"):
        found = {worktree.name: worktree for worktree in worktrees.find_worktrees(home)}
        if (worktree := found.get(Path(name).name)) is None:
            raise UsageProblem(f"no worktree is called {name!r:.80}. Kept: {', '.join(found) or 'none'}")
        with _taking(worktree, home):
            patch = await gather(worktree, edits_in(archive, worktree))
            try:
                landing = await land(patch, (await find_repository(worktree.top)).git, _snapshots(home), home)
            except (Problem, OSError) as error:
                raise Problem(f"{worktree.name} was not applied, and is still kept: {explain(error)}") from None
            if remarks := landing.remarks + uncarried(patch):
                await worktrees.keep(worktree)
            else:
                await worktree.git.run("update-ref", "-d", worktree.ref)
                await worktrees.remove(worktree, home)
        return worktree, Landing(landing.changes, landing.conflicts, remarks)


def is_in_use(worktree: Worktree, home: Path) -> bool:
    with abandoned(worktree.claim(home)) as text:
        return text is None and worktree.claim(home).exists()


@contextmanager
def _taking(worktree: Worktree, home: Path) -> Iterator[None]:
    if is_in_use(worktree, home):
        raise Problem(f"a coder is still working in {worktree.name}: wait for its report, or stop it")
    with claimed(worktree.claim(home), worktree.to_json()):
        try:
            yield
        finally:
            if worktree.is_whole or not worktree.git_dir.exists():
                worktree.claim(home).unlink()


async def _rescue(claim: str, home: Path, archive: Archive) -> list[str]:
    from ivralo.actors.landing import edits_in
    from ivralo.runtime.checkout import worktrees

    worktree = worktrees.Worktree.from_json(claim)
    if not worktree.common_dir.exists():
        return [f"The repository of {worktree.path} is gone, so that folder is left as it is."]
    if not worktree.path.exists() or (worktree.git_dir.exists() and not worktree.record.exists()):
        # It was being cut or removed, or the user has removed it since.
        await worktrees.remove(worktree, home)
        return []
    if not worktree.is_whole:
        await worktrees.rebuild(worktree, home, _snapshots(home), edits_in(archive, worktree))
    await worktrees.keep(worktree)
    return [f"A coder was cut short, and its worktree is kept: {worktree.path}"]


def _snapshots(home: Path) -> Snapshots:
    return Snapshots(home / "snapshots")
