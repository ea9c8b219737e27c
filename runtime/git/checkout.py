"""The folder that an agent works in, and what a path means there."""

import os
from pathlib import Path

import trio
from attrs import Factory, frozen

from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.files.lookalikes import lookalike_path
from ivralo.runtime.git.git import Git

_LONGEST_PATH = 4096


@frozen(eq=False)
class Checkout:
    root: Path
    """Where the files really are, links resolved: the workspace, or its counterpart in a worktree."""
    workspace: Path
    """The user's folder. A path under it means the same path under `root`."""
    home: Path
    """ivralo's own data. It is never part of a workspace, even when it lies inside one."""
    lock: trio.Lock = Factory(trio.Lock)
    """Held while an edit, a command or a patch changes these files, and never while waiting for a person."""
    git_dir: Path | None = None
    """A worktree's git directory. Its `.git` file is not trusted, since a coder's commands can rewrite that."""
    objects: tuple[Path, ...] = ()
    """A worktree's object folders."""
    added: tuple[Path, ...] = ()
    """Other folders that the user has opened to the agents."""

    @property
    def git(self) -> Git:
        return Git(self.root, self.git_dir, origin=self.workspace, objects=self.objects)

    def resolve(self, path: str) -> Path:
        """The place that `path` means, links resolved. It may not exist, and may lie outside.

        A name that only looks like that of an existing file means that file.
        """
        if len(path) > _LONGEST_PATH:
            raise Problem(f"a path has at most {_LONGEST_PATH} characters: give only the file's name")
        try:
            place = Path(os.path.realpath(self._moved(self.root / os.path.expanduser(path))))
            if not os.path.lexists(place):
                place = Path(os.path.realpath(lookalike_path(place)))
            # A link may lead back into the workspace.
            return place if (moved := self._moved(place)) == place else Path(os.path.realpath(moved))
        except ValueError:
            raise Problem(f"{path!r} is not a valid path") from None

    def holds(self, place: Path) -> bool:
        """Whether a resolved path is one of the checkout's own."""
        return _is_within(place, self.root) and (not self.in_home(place) or self._is_worktree)

    def in_added(self, place: Path) -> bool:
        return any(_is_within(place, folder) for folder in self.added) and not self.in_home(place)

    def in_home(self, place: Path) -> bool:
        # Many file systems ignore letter case, and resolving a path does not correct it.
        return f"{place}/".casefold().startswith(f"{self.home}/".casefold())

    def name(self, place: Path) -> str:
        """How to show a resolved path."""
        return str(place.relative_to(self.root) if _is_within(place, self.root) else place)

    def writable(self, path: str) -> Path:
        """Like `resolve`, but raises `Refusal` for a place that file tools never write."""
        return self._writable(path, self.resolve(path))

    def writable_entry(self, path: str) -> Path:
        """Like `writable`, but a link means itself and not its target."""
        folder, name = os.path.split(path.rstrip("/"))
        if name in ("", ".", ".."):
            return self.writable(path)
        self.resolve(path)
        return self._writable(path, lookalike_path(self.resolve(folder) / name))

    def _writable(self, path: str, place: Path) -> Path:
        if not self.holds(place) and (self._is_worktree or not self.in_added(place)):
            where = "ivralo's own data" if self.in_home(place) else "outside the checkout"
            raise Refusal(f"{path} is {where}; only files in the checkout can be written")
        if names_git(Path(path)) or names_git(Path(self.name(place))):
            raise Refusal(f"{path} belongs to git; file tools never write .git")
        return place

    @property
    def _is_worktree(self) -> bool:
        return self.root != self.home and self.root.is_relative_to(self.home)

    def _moved(self, place: Path) -> Path:
        if _is_within(place, self.root) or not _is_within(place, self.workspace) or self.in_home(place):
            return place
        return self.root / place.relative_to(self.workspace)


def names_git(path: Path) -> bool:
    return any(part.casefold() == ".git" for part in path.parts)


def _is_within(place: Path, folder: Path) -> bool:
    """`is_relative_to`, which every read asks several times, at a tenth of its cost."""
    return f"{place}/".startswith(f"{folder}/".replace("//", "/"))


async def is_tracked(checkout: Checkout, place: Path) -> bool:
    """Whether git tracks the file. One that it tracks is shared already, and so is no secret."""
    git = checkout.git if checkout.holds(place) else Git(place.parent)
    return bool((await git.run("ls-files", "-z", "--", place, check=False, limit=1)).data)


async def is_secret(checkout: Checkout, place: Path) -> bool:
    from ivralo.runtime.files.secrets import looks_secret

    return looks_secret(place) and not await is_tracked(checkout, place)
