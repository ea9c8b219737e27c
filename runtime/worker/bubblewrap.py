"""The file system that a coder's programs see on Linux."""

from collections.abc import Mapping
from pathlib import Path

from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.sandbox.mounts import Copies, Mounts
from ivralo.runtime.sandbox.places import real
from ivralo.runtime.worker.git_view import GitView


def coders_mounts(
    view: GitView, checkout: Checkout, environment: Mapping[str, str], dependencies: list[Path], copies: Copies
) -> Mounts:
    worktree = view.worktree
    mounts = Mounts(worktree.top, checkout.home, copies)
    mounts.show_tools(environment, dependencies, [*view.needed, *checkout.added])
    mounts.put(worktree.top, "--bind", worktree.path)
    for place in dependencies:
        if mounts.may_show(place) and has_room(worktree, place):
            mounts.copy(place, real(place))
    mounts.hide_private(worktree.common_dir)
    view.mount(mounts)
    return mounts


def has_room(worktree: Worktree, dependency: Path) -> bool:
    """Bubblewrap makes a missing mount point, and must follow no link that a coder planted."""
    place = worktree.path / dependency.relative_to(worktree.top)
    if real(place) != place or not next(folder for folder in place.parents if folder.exists()).is_dir():
        return False
    return not place.exists() or (place.is_dir() and not any(place.iterdir()))
