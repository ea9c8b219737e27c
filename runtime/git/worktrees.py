"""Coders' worktrees: cutting, finding and removing them."""

import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

import trio
from attrs import asdict, evolve, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import allow, delete, walk
from ivralo.runtime.git.claims import locked, pending
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.repository import Repository
from ivralo.runtime.git.submodules import check_out_submodules
from ivralo.runtime.git.trees import Staged, point, staged
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.opening import open_file

SET_ASIDE = ".ivralo-nested"
"""Where a kept worktree holds its nested repositories, with which `git worktree remove` would refuse it."""
PRIVATE = "patches"
_ORPHAN_SECONDS = 3600
RECORD = "ivralo.json"
_LARGEST_RECORD = 1 << 16


@frozen
class Worktree:
    path: Path
    """The worktree's top."""
    top: Path
    """The top of the user's own work tree."""
    git_dir: Path
    """This worktree's."""
    common_dir: Path
    base: str = ""
    """The commit that it was cut from."""
    prefix: str = "."
    """The workspace, from the top."""
    run: str = ""
    """The run that works in it."""
    branch: str = ""
    """What the user had checked out when it was cut, as `current_branch` gives it. Empty if that is not known."""
    head: str = ""
    """The user's commit under `base`. While this is set, `base` and the patch are in `private`, not the repository."""
    user_git_dir: str = ""
    """That of `top`, from `common_dir`. It finds a linked work tree that has moved. Empty if it is not known."""
    reduced: str = ""
    """The commit that first kept it, if the user's other uncommitted files were then taken out of `base`."""

    @classmethod
    def new(cls, home: Path, repository: Repository, workspace: Path, kind: str, branch: str) -> Self:
        """Only its name and place, to start from the repository's HEAD. `cut` makes it."""
        top, common, name = repository.top, repository.common_dir, f"{kind}-{os.urandom(4).hex()}"
        slug = re.sub(r"[^a-z0-9]+", "-", top.name.lower())[:40].strip("-") or "repository"
        path = home / "worktrees" / f"{slug}-{hashlib.sha256(bytes(top)).hexdigest()[:8]}" / name
        prefix, head, own = (
            os.path.relpath(workspace, top),
            repository.head,
            os.path.relpath(repository.git_dir, common),
        )
        return cls(path, top, common / "worktrees" / name, common, head, prefix, "", branch, head, own)

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            path, top, git_dir, common_dir, *rest = map(os.fspath, json.loads(text).values())
            worktree = cls(Path(path), Path(top), Path(git_dir), Path(common_dir), *rest)
        except (ValueError, TypeError, AttributeError, RecursionError):
            worktree = None
        # Both of these folders are deleted with it.
        if worktree is None or worktree.git_dir != worktree.common_dir / "worktrees" / worktree.name:
            raise Problem("its record is damaged")
        return worktree

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def git(self) -> Git:
        """Git with `base` as its HEAD and index."""
        git_dir = self.private / "git" if self.holds_users_files else self.git_dir
        return Git(self.path, git_dir, self.path, origin=self.top, objects=self.objects)

    @property
    def plain_git(self) -> Git:
        """Git as the user finds it there, with nothing of `private`."""
        return evolve(self.git, git_dir=self.git_dir, objects=())

    @property
    def private(self) -> Path:
        """A folder in ivralo's home for git objects, and for a git directory that may name them."""
        return self.path.parents[2] / PRIVATE / self.name

    @property
    def objects(self) -> tuple[Path, ...]:
        return (*([self.private] if self.head else []), self.common_dir / "objects")

    @property
    def holds_users_files(self) -> bool:
        """Whether `base` has uncommitted work of the opener's."""
        return self.head not in ("", self.base)

    @property
    def ref(self) -> str:
        """Holds a kept worktree's files, even after it is removed."""
        return f"refs/ivralo/kept/{self.name}"

    @property
    def record(self) -> Path:
        """Exists from when all its files are there until their removal begins."""
        return self.git_dir / RECORD

    @property
    def is_whole(self) -> bool:
        """False once it was deleted by hand, even if an edit has made its folder anew."""
        return self.record.exists() and os.path.lexists(self.path / ".git")

    @property
    def is_stranded(self) -> bool:
        """Whether it is still there, and its repository is no longer where it was."""
        return os.path.lexists(self.path / ".git") and not self.git_dir.exists()

    def claim(self, home: Path) -> Path:
        return pending(home) / f"{self.name}.worktree"

    def shown(self, name: str) -> str:
        return from_workspace(name, self.prefix)


def from_workspace(name: str, prefix: str) -> str:
    """A path from the top, as a path from the workspace, which is `prefix` from the top."""
    return name if prefix == "." else os.path.relpath(f"/{name}", f"/{prefix}")


async def cut(worktree: Worktree, home: Path) -> None:
    head = worktree.head or worktree.base
    # Two `git worktree add` at once can read each other's half-written files. The slow part needs no lock.
    async with locked(home, "worktrees", worktree.common_dir):
        await Git(worktree.top).run("worktree", "add", "--detach", "--no-checkout", worktree.path, head)
    if worktree.head:
        worktree.private.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_out = ("read-tree", "--reset", "-u", "--no-recurse-submodules")
    # Git's own index and HEAD must name only objects of the repository, or the user's `git gc` would fail.
    await worktree.plain_git.run(*check_out, head)
    if worktree.holds_users_files:
        await delete(worktree.private / "git")
        shutil.copytree(worktree.git_dir, worktree.private / "git")
        _link_private(worktree)
        await point(worktree.git, "HEAD", worktree.base)
        await worktree.git.run(*check_out, worktree.base)
    await check_out_submodules(worktree.git, worktree.git_dir, worktree.top)
    (worktree.path / worktree.prefix).mkdir(parents=True, exist_ok=True)
    worktree.record.write_text(worktree.to_json())


@asynccontextmanager
async def left_in(worktree: Worktree) -> AsyncIterator[tuple[Staged, list[str]]]:
    """Its files, once none of its coder's programs is running, and the places in it that git cannot list."""
    unlisted = await trio.to_thread.run_sync(_open_up, worktree.path)
    async with staged(worktree.git) as now:
        yield now, unlisted


async def remove(worktree: Worktree, home: Path) -> None:
    await _remove_checkout(worktree, home)
    await delete(worktree.private)


async def delete_orphans(home: Path) -> None:
    """Delete the private folders whose worktrees were never cut, or were removed by hand."""
    in_use = {folder.name for folder in folders_in(home)} | {claim.stem for claim in pending(home).glob("*")}
    for folder in (home / PRIVATE).glob("*"):
        with suppress(OSError):
            # One is made a moment before its claim.
            if folder.name not in in_use and time.time() - folder.stat().st_mtime > _ORPHAN_SECONDS:
                await delete(folder)


async def _remove_checkout(worktree: Worktree, home: Path) -> None:
    # Were the record to outlast a kill, the missing files would pass for the coder's deletions.
    with suppress(FileNotFoundError, NotADirectoryError):
        worktree.record.unlink()
    await delete(worktree.path)
    async with locked(home, "worktrees", worktree.common_dir):
        await delete(worktree.git_dir)
        for folder in (worktree.path.parent, worktree.git_dir.parent):
            with suppress(OSError):
                folder.rmdir()


async def rebuild(worktree: Worktree, home: Path, snapshots: Snapshots, edits: Mapping[str, str | None]) -> None:
    """Make a deleted worktree anew from its base, the last version of each edited file, and whatever is left of it."""
    remains = worktree.path.with_name(f"{worktree.name}.remains")
    with suppress(FileNotFoundError):
        worktree.path.rename(remains)
    try:
        await _remove_checkout(worktree, home)
        await cut(worktree, home)
    except BaseException:
        if remains.exists():
            with trio.CancelScope(shield=True):
                await delete(worktree.path)
            remains.rename(worktree.path)
        raise

    def fill() -> None:
        for name, version in edits.items():
            snapshots.restore(worktree.path / name, version, worktree.path)
        _move_into(remains, worktree.path)

    await trio.to_thread.run_sync(fill)
    await delete(remains)


def folders_in(home: Path) -> list[Path]:
    """The worktrees' folders of every repository, whatever state they are in."""
    return sorted(filter(os.path.isdir, (home / "worktrees").glob("*/*")))


def linked_git_dir(folder: Path) -> Path | None:
    """Where the folder's `.git` file leads, which need not exist."""
    with suppress(OSError, Problem):
        if (text := _read(folder / ".git")).startswith("gitdir: "):
            return folder / text.removeprefix("gitdir: ").rstrip("\n")
    return None


def find_worktree(folder: Path, home: Path) -> Worktree | None:
    """The worktree in `folder`. None if its repository has moved, or its `.git` file or its record is damaged."""
    with suppress(OSError, ValueError, RuntimeError, Problem):
        # A coder can write its `.git` file, but nothing outside its worktree.
        if (git_dir := linked_git_dir(folder)) and not git_dir.resolve().is_relative_to(home / "worktrees"):
            worktree = Worktree.from_json(_read(git_dir / RECORD))
            if worktree.path.samefile(folder) and worktree.git_dir.samefile(git_dir):
                return worktree
    return None


def find_worktrees(home: Path) -> list[Worktree]:
    """Those of every repository, oldest first."""
    found = []
    for folder in folders_in(home):
        if worktree := find_worktree(folder, home):
            with suppress(OSError):
                found.append((worktree.record.stat().st_mtime, worktree))
    return [worktree for _, worktree in sorted(found, key=lambda pair: pair[0])]


def as_seen_from(repository: Repository, folder: Path) -> Worktree | None:
    """The worktree in `folder` with the paths that it has now, if it was cut from this repository, wherever it was."""
    git_dir = repository.common_dir / "worktrees" / folder.name
    with suppress(OSError, Problem):
        old = Worktree.from_json(_read(git_dir / RECORD))
        if os.path.lexists(folder / ".git") and old.name == folder.name:
            top = _top_now(old, repository)
            return evolve(old, path=folder, top=top, git_dir=git_dir, common_dir=repository.common_dir) if top else None
    return None


def _top_now(old: Worktree, repository: Repository) -> Path | None:
    """The work tree that it was cut from. None if that cannot be told from this one."""
    if os.path.isfile(old.top / ".git"):
        return old.top  # A linked work tree of the user's stays where it is when the main one moves.
    if old.user_git_dir in ("", os.path.relpath(repository.git_dir, repository.common_dir)):
        return repository.top
    if old.user_git_dir == ".":
        return repository.common_dir.parent if repository.common_dir.name == ".git" else None
    own = repository.common_dir / old.user_git_dir
    # One that was removed leaves its patches to whichever work tree asks for them.
    return (own / _read(own / "gitdir").rstrip("\n")).resolve().parent if own.exists() else repository.top


def relink(worktree: Worktree) -> None:
    """Write its present paths to its record and git's files. A `.git` that is a folder is left for `keep`."""
    write_anew(worktree.git_dir / "gitdir", bytes(worktree.path / ".git") + b"\n")
    if worktree.holds_users_files:
        _link_private(worktree)
    save_record(worktree)
    if not (link := worktree.path / ".git").is_dir() or link.is_symlink():
        write_link(worktree)


def _link_private(worktree: Worktree) -> None:
    write_anew(worktree.private / "git/commondir", bytes(worktree.common_dir) + b"\n")


def save_record(worktree: Worktree) -> None:
    about, scratch = worktree.record.stat(), worktree.record.with_suffix(".new")
    write_anew(scratch, worktree.to_json().encode())
    # The record's time says when the worktree was cut.
    os.utime(scratch, ns=(about.st_atime_ns, about.st_mtime_ns))
    scratch.replace(worktree.record)


def as_recorded(worktree: Worktree) -> Worktree:
    """The worktree with the base that its own record names, which keeping it changes."""
    with suppress(OSError, Problem):
        recorded = Worktree.from_json(_read(worktree.record))
        return evolve(worktree, base=recorded.base, head=recorded.head, reduced=recorded.reduced)
    return worktree


def write_link(worktree: Worktree) -> None:
    write_anew(worktree.path / ".git", b"gitdir: " + bytes(worktree.git_dir) + b"\n")


def write_anew(place: Path, data: bytes) -> None:
    """Write a small file if it differs, replacing any link that the coder left there."""
    if place.is_symlink() or not place.is_file() or _read(place) != os.fsdecode(data):
        place.unlink(missing_ok=True)
        place.write_bytes(data)


def _read(place: Path) -> str:
    """The start of a small file, which may have been replaced with a pipe or a huge one."""
    with open_file(Path(os.path.realpath(place.parent), place.name)) as file:
        return os.fsdecode(file.read(_LARGEST_RECORD))


def _move_into(source: Path, target: Path) -> None:
    """Move a folder's contents over another's, but for the `.git` at the top."""
    waiting = [(source, target)] if source.is_dir() else []
    while waiting:
        old, new = waiting.pop()
        allow(old, stat.S_IRWXU)
        for entry in list(os.scandir(old)):
            place, is_folder = new / entry.name, entry.is_dir(follow_symlinks=False)
            if is_folder and place.is_dir() and not place.is_symlink():
                waiting.append((Path(entry), place))
            elif place != target / ".git":
                trio.from_thread.run(delete, place)
                allow(entry.path, stat.S_IRWXU if is_folder else 0)
                os.rename(entry, place)


def _open_up(folder: Path) -> list[str]:
    """Make all of it readable for git, which skips in silence what is not. Gives the places that git still skips."""
    unlisted: list[str] = []
    allow(folder, stat.S_IRWXU)
    for entry in walk(folder, unlisted.append):
        trio.from_thread.check_cancelled()
        try:
            mode = entry.stat(follow_symlinks=False).st_mode
            if entry.name == ".git":
                unlisted += [entry.path] if entry.path != str(folder / ".git") else []
            elif stat.S_ISFIFO(mode):
                # A pipe holds no data, and git would wait for ever on one that is called `.gitignore`.
                os.unlink(entry)
            elif ~mode & (rights := stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR):
                allow(entry.path, rights)
        except OSError:
            unlisted.append(entry.path)
    return sorted({place.removeprefix(f"{folder}/") for place in unlisted})
