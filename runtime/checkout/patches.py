"""A worktree's change as one patch."""

import os
from collections.abc import Iterable

import trio
from attrs import evolve, frozen

from ivralo.runtime.checkout.git import Git
from ivralo.runtime.checkout.trees import Staged, differences, staged
from ivralo.runtime.checkout.worktrees import SET_ASIDE, Worktree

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


async def gather(worktree: Worktree, written: Iterable[str]) -> Patch:
    """`written` names, from the top, the files that were written on purpose, unlike a build's ignored output."""
    async with staged(worktree.git) as now:
        names = tuple(entry.name for entry in await differences(now.git, "diff-tree", "-r", worktree.base, now.tree))
        patch = Patch(worktree, now.tree, names, ())
        doubtful = set(written) - set(names)
        if doubtful:
            doubtful -= set((await now.git.run("ls-files", "-z")).names)
        return evolve(patch, uncarried=await trio.to_thread.run_sync(_uncarried, worktree, now, doubtful))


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
