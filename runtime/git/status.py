"""How a work tree differs from its HEAD."""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import Factory, define, evolve

from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.listing import empty_repository
from ivralo.runtime.programs import repository_top

_OPTIONS = (
    *("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=all"),
    *("--untracked-files=all", "--ignored=matching"),
)


@define
class Status:
    """Paths are from the top. A folder's ends in a slash: it is ignored whole, or is another repository."""

    head: str = ""
    changed: list[str] = Factory(list)
    staged: set[str] = Factory(set)
    untracked: list[str] = Factory(list)
    ignored: list[str] = Factory(list)


@contextmanager
def work_tree_of(checkout: Checkout) -> Iterator[Git]:
    """Git at the top. With no repository, every file of the workspace is untracked or ignored."""
    git = evolve(checkout.git, filters=False)
    if top := repository_top(checkout.root):
        yield evolve(git, folder=top)
    else:
        with empty_repository() as git_dir:
            yield evolve(git, git_dir=git_dir, work_tree=checkout.root)


async def read_status(git: Git, checkout: Checkout) -> Status:
    """The status, less ivralo's home and the names that an index from an archive may hold."""
    status, home = Status(), f"{checkout.home}/"
    for entry in (await git.run("status", *_OPTIONS)).names:
        kind, name = entry[0], entry.split(" ", {"1": 8, "u": 10, "#": 2}.get(entry[0], 1))[-1]
        if entry.startswith("# branch.oid"):
            status.head = name
        elif kind != "#" and not f"{git.folder}/{name}".startswith(home) and not is_stray(name):
            {"?": status.untracked, "!": status.ignored}.get(kind, status.changed).append(name)
            status.staged.update([name] * (kind in "1u" and entry[2] != "."))
    return status


def is_stray(name: str) -> bool:
    return name.startswith("/") or "/../" in (wrapped := f"/{name.lower()}/") or "/.git/" in wrapped
