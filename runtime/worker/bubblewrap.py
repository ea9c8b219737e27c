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
    """`scripts` are the user's own files, which it shows read-only in place of the coder's."""
    worktree = view.worktree
    mounts = Mounts(worktree.top, checkout.home, copies)
    mounts.show_tools(environment, dependencies, [*view.needed, *checkout.added])
    mounts.put(worktree.top, "--bind", worktree.path)
    for place in dependencies:
        if mounts.may_show(place) and has_room(worktree, place):
            mounts.copy(place, real(place))
    for script in (one for one in scripts if one.is_relative_to(worktree.top)):
        _show_script(mounts, worktree, script)
    mounts.hide_private(worktree.common_dir)
    for script in (one for one in scripts if mounts.is_covered(one) and not one.is_relative_to(worktree.top)):
        mounts.put(script, "--ro-bind", real(script))
    view.mount(mounts)
    return mounts


def has_room(worktree: Worktree, dependency: Path) -> bool:
    """Bubblewrap makes a missing mount point, and must follow no link that a coder planted."""
    place = worktree.path / dependency.relative_to(worktree.top)
    if real(place) != place or not next(folder for folder in place.parents if folder.exists()).is_dir():
        return False
    return not place.exists() or (place.is_dir() and not any(place.iterdir()))


def _show_script(mounts: Mounts, worktree: Worktree, script: Path) -> None:
    """A mount point that is a file would stay in the worktree, so a script that it lacks comes with its folder."""
    place = worktree.path / script.relative_to(worktree.top)
    if real(place) != place:
        raise Problem(f"a link stands in the place of {script} in the coder's worktree")
    if place.is_file():
        mounts.put(script, "--ro-bind", script)
    elif script.parent != worktree.top:
        mounts.show(script.parent)
