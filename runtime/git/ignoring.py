"""What git ignores in a folder, which need not be a repository."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ivralo.runtime.files.tree import within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.listing import empty_repository
from ivralo.runtime.git.rewriting import is_reachable

_IGNORED = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all", "-unormal", "--ignored=matching")


@contextmanager
def _git_at(top: Path, work_tree: Path) -> Iterator[Git]:
    if os.path.lexists(top / ".git"):
        yield Git(work_tree, top / ".git", work_tree, origin=top, filters=False)
    else:
        with empty_repository() as git_dir:
            yield Git(work_tree, git_dir, work_tree, origin=top, filters=False)


async def ignored_in(top: Path, repositories: Iterable[str]) -> set[str]:
    """The ignored files, and the folders that a rule ignores whole, also in these repositories below `top`."""
    found = set[str]()
    for folder in sorted({"", *repositories}):
        if not within(folder, found) and (not folder or os.path.lexists(top / folder / ".git")):
            with _git_at(top / folder, top / folder) as git:
                entries = (await git.run("status", *_IGNORED, check=not folder)).names
            found.update(os.path.join(folder, one[3:].rstrip("/")) for one in entries if one.startswith("!!"))
    return found


async def matching_rules(top: Path, work_tree: Path, names: Iterable[str]) -> set[str]:
    """Those of these names that the `.gitignore` files in `work_tree`, or the other rules of `top`, would ignore."""
    with _git_at(top, work_tree) as git:
        return await git.ignored((name for name in names if is_reachable(work_tree / name)), even_if_tracked=True)
