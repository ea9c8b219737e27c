"""The file system that a coder's programs see on Linux."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.sandbox.mounts import Copies, Mounts
from ivralo.runtime.sandbox.places import real
from ivralo.runtime.worker.git_view import GitView


def coders_mounts(
    view: GitView,
    checkout: Checkout,
    environment: Mapping[str, str],
    dependencies: list[Path],
    scripts: Sequence[Path],
    copies: Copies,
) -> Mounts:
    """All that a coder's sandbox shows. `scripts` are the user's own files, read-only in place of the coder's."""
    worktree = view.worktree
    mounts = Mounts(worktree.top, checkout.home, copies)
    mounts.show_tools(environment, dependencies, list(checkout.added))
    mounts.put(worktree.top, "--bind", worktree.path)
    for place in dependencies:
        if real(place) == place and mounts.may_show(place) and can_mount(worktree, place):
            mounts.copy(place, real(place))
    for script in (one for one in scripts if one.is_relative_to(worktree.top)):
        _show_script(mounts, worktree, script)
    mounts.hide_private(worktree.common_dir)
    for script in (one for one in scripts if mounts.is_covered(one) and not one.is_relative_to(worktree.top)):
        mounts.put(script, "--ro-bind", real(script))
    view.mount(mounts)
    return mounts


def can_mount(worktree: Worktree, dependency: Path) -> bool:
    """Whether the worktree has an empty place for it, behind no link: bubblewrap would follow a coder's."""
    place = worktree.path / dependency.relative_to(worktree.top)
    if real(place) != place or not next(folder for folder in place.parents if folder.exists()).is_dir():
        return False
    return not place.exists() or (place.is_dir() and not any(place.iterdir()))


def _show_script(mounts: Mounts, worktree: Worktree, script: Path) -> None:
    """Show the user's script. If the worktree lacks it, its folder is shown, as a mount point would stay behind."""
    place = worktree.path / script.relative_to(worktree.top)
    if real(place) != place:
        raise Problem(f"a link stands in the place of {script} in the coder's worktree")
    if place.is_file():
        mounts.put(script, "--ro-bind", script)
    elif script.parent != worktree.top:
        mounts.show(script.parent)
