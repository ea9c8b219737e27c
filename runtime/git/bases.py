"""Starting a worktree from its opener's present files, without putting them in the user's repository."""

import os
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from ivralo.runtime.git.git import Git
from ivralo.runtime.git.trees import attribute_values, commit, is_private, staged
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.home import holds_user_folder

_LARGEST_UNTRACKED_IN_LFS = 1 << 20


async def from_present_files(worktree: Worktree, source: Git, home: Path) -> tuple[Worktree, list[str]]:
    """Gives the worktree with its base, and the untracked files and repositories that this lacks."""
    (worktree.private / "pack").mkdir(parents=True)
    worktree.private.chmod(0o700)
    git = evolve(source, objects=(*worktree.objects, *source.objects))
    untracked = (await git.run("ls-files", "-z", "--others", "--exclude-standard")).names
    in_lfs = {
        git.folder / name for name, by in (await attribute_values(git, "filter", untracked)).items() if by == "lfs"
    }

    def leave_out(place: Path) -> bool:
        with suppress(OSError):
            # LFS would keep a copy in the user's .git.
            if place in in_lfs and place.lstat().st_size > _LARGEST_UNTRACKED_IN_LFS:
                return True
        return is_private(home, git.folder, place)

    def is_the_projects(name: str) -> bool:
        return not holds_user_folder(git.folder) or Path(name).is_relative_to(worktree.prefix)

    async with staged(git, leave_out, lambda name, tracked: tracked or is_the_projects(name)) as now:
        base = await commit(git, now.tree, worktree.head, "Start a coder from the present files")
    await _copy_borrowed(git, base, worktree)
    return evolve(worktree, base=base), [*filter(is_the_projects, now.repositories), *now.left_out]


async def _copy_borrowed(git: Git, base: str, worktree: Worktree) -> None:
    """Objects that only the opener's index or base holds may be deleted while the coder works."""
    listed = await git.run(
        "rev-list", "--objects", "--no-object-names", "--missing=allow-any", base, f"^{worktree.head}"
    )
    if borrowed := [one for one in listed.line.split() if not os.path.exists(worktree.private / one[:2] / one[2:])]:
        await git.run(
            "pack-objects", "--quiet", worktree.private / "pack/pack", stdin="\n".join([*borrowed, ""]).encode()
        )
