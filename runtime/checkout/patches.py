"""A worktree's change as one patch."""

import os
from collections.abc import Iterable
from typing import Self

import trio
from attrs import evolve, frozen

from ivralo.runtime.checkout.git import Git
from ivralo.runtime.checkout.trees import ABSENT, Entry, Staged, differences, staged
from ivralo.runtime.checkout.worktrees import SET_ASIDE, Worktree, left_in

LONGEST_DIFF = 2 << 20


@frozen
class Patch:
    worktree: Worktree
    tree: str
    names: tuple[str, ...]
    """Paths from the top."""
    uncarried: tuple[str, ...]
    """In words, the work that is in the worktree but not in `tree`."""

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(map(self.worktree.shown, self.names))

    async def diff(self, target: Git) -> str:
        # The target's attributes decide what counts as binary: the coder's own could hide a change.
        options = ("-p", "-M", "--no-ext-diff", "--no-textconv")
        output = await target.run("diff-tree", *options, self.worktree.base, self.tree, limit=LONGEST_DIFF)
        rest = f"\n[The diff is cut here. The files are in {self.worktree.path}]\n" if output.cut else ""
        return output.data.decode(errors="replace").replace("\r\n", "\n") + rest

    async def rechecked(self) -> Self:
        """The same patch, noting any change that the user made in the worktree since it was gathered."""
        if self.worktree.is_whole:
            async with staged(self.worktree.git) as now:
                if now.tree != self.tree:
                    return evolve(self, uncarried=(*self.uncarried, "later changes in the worktree"))
        return self


async def gather(worktree: Worktree, written: Iterable[str]) -> Patch:
    """`written` names, from the top, the files that were written on purpose, unlike a build's ignored output."""
    async with left_in(worktree) as now:
        entries = await differences(now.git, "diff-tree", "-r", worktree.base, now.tree)
        ignored = await _ignored(now.git, entries, written)
        uncarried = await trio.to_thread.run_sync(_uncarried, worktree, now, ignored)
        return Patch(worktree, now.tree, tuple(entry.name for entry in entries), uncarried)


async def _ignored(git: Git, entries: list[Entry], written: Iterable[str]) -> set[str]:
    """The written files that git does not hold, and the ignored files that are named like one that has gone."""
    if untracked := set(written) - {entry.name for entry in entries}:
        untracked -= set((await git.run("ls-files", "-z")).names)
    gone = [*untracked, *(entry.name for entry in entries if entry.new == ABSENT)]
    arrived = [entry.name for entry in entries if entry.old == ABSENT]
    if moved := set(map(os.path.basename, gone)) - set(map(os.path.basename, arrived)):
        ignored = (await git.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard")).names
        untracked.update(name for name in ignored if os.path.basename(name) in moved)
    return untracked


def _uncarried(worktree: Worktree, now: Staged, untracked: set[str]) -> tuple[str, ...]:
    path, shown = worktree.path, worktree.shown
    filled = [name for name in now.submodules if (path / name).is_dir() and any((path / name).iterdir())]
    folders = tuple(f"{name}/" for name in now.repositories + filled)
    ignored = [name for name in sorted(untracked) if os.path.lexists(path / name) and not name.startswith(folders)]
    return (
        *(f"{shown(name)} is a nested repository (see {SET_ASIDE} in the worktree)" for name in now.repositories),
        *([f"{SET_ASIDE} holds a nested repository"] if (path / SET_ASIDE).exists() else []),
        *(f"{shown(name)} is a submodule, and files were written in it" for name in filled),
        *(f"{shown(name)} is ignored by git" for name in ignored),
    )
