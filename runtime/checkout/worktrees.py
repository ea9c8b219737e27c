"""Coders' worktrees: cutting, keeping and removing them."""

import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

import trio
from attrs import asdict, frozen

from ivralo.runtime.checkout.git import Git
from ivralo.runtime.checkout.locks import locked, pending
from ivralo.runtime.checkout.repository import Repository
from ivralo.runtime.checkout.snapshots import Snapshots
from ivralo.runtime.checkout.trees import Staged, commit, point, staged

SET_ASIDE = ".ivralo-nested"
"""Where a kept worktree holds its nested repositories, with which `git worktree remove` would refuse it."""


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

    @classmethod
    def new(cls, home: Path, repository: Repository, workspace: Path, kind: str, base: str, run: str) -> Self:
        """Only its name and place: `cut` makes it."""
        top, common, name = repository.top, repository.common_dir, f"{kind}-{os.urandom(4).hex()}"
        slug = re.sub(r"[^a-z0-9]+", "-", top.name.lower())[:40].strip("-") or "repository"
        path = home / "worktrees" / f"{slug}-{hashlib.sha256(bytes(top)).hexdigest()[:8]}" / name
        return cls(path, top, common / "worktrees" / name, common, base, os.path.relpath(workspace, top), run)

    @classmethod
    def from_json(cls, text: str) -> Self:
        path, top, git_dir, common_dir, *rest = json.loads(text).values()
        return cls(Path(path), Path(top), Path(git_dir), Path(common_dir), *rest)

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def git(self) -> Git:
        return Git(self.path, self.git_dir, self.path, origin=self.top)

    @property
    def ref(self) -> str:
        """Holds a kept worktree's files, even after it is removed."""
        return f"refs/ivralo/kept/{self.name}"

    @property
    def record(self) -> Path:
        """Exists from when all its files are there until their removal begins."""
        return self.git_dir / "ivralo.json"

    @property
    def is_whole(self) -> bool:
        """False once it was deleted by hand, even if an edit has made its folder anew."""
        return self.record.exists() and os.path.lexists(self.path / ".git")

    def claim(self, home: Path) -> Path:
        return pending(home) / f"{self.name}.worktree"

    def shown(self, name: str) -> str:
        return from_workspace(name, self.prefix)


def from_workspace(name: str, prefix: str) -> str:
    """A path from the top, as a path from the workspace, which is `prefix` from the top."""
    return name if prefix == "." else os.path.relpath(f"/{name}", f"/{prefix}")


async def cut(worktree: Worktree, home: Path) -> None:
    # Two `git worktree add` at once can read each other's half-written files. The slow part needs no lock.
    async with locked(home, "worktrees"):
        await Git(worktree.top).run("worktree", "add", "--detach", "--no-checkout", worktree.path, worktree.base)
    await worktree.git.run("read-tree", "--reset", "-u", "--no-recurse-submodules", worktree.base)
    (worktree.path / worktree.prefix).mkdir(parents=True, exist_ok=True)
    worktree.record.write_text(worktree.to_json())


@asynccontextmanager
async def left_in(worktree: Worktree) -> AsyncIterator[Staged]:
    """Its files, once none of its coder's programs is running."""
    await trio.to_thread.run_sync(_unlock, worktree.path)
    async with staged(worktree.git) as now:
        yield now


async def keep(worktree: Worktree) -> None:
    """Commit its files on its detached HEAD, so that plain `git worktree remove` takes it and loses nothing."""
    git = worktree.git
    async with left_in(worktree) as now:
        head = await commit(git, now.tree, "HEAD", f"Keep the work of {worktree.name}")
        await trio.to_thread.run_sync(_tidy, worktree, now.repositories, now.submodules)
        await point(git, worktree.ref, head)
        await point(git, "HEAD", head)
        await trio.to_thread.run_sync(shutil.copy2, now.scratch / "index", worktree.git_dir / "index.kept")
        (worktree.git_dir / "index.kept").replace(worktree.git_dir / "index")


async def remove(worktree: Worktree, home: Path) -> None:
    # Were the record to outlast a kill, the missing files would pass for the coder's deletions.
    with suppress(FileNotFoundError, NotADirectoryError):
        worktree.record.unlink()
    await trio.to_thread.run_sync(_delete, worktree.path)
    async with locked(home, "worktrees"):
        await trio.to_thread.run_sync(_delete, worktree.git_dir)
        for folder in (worktree.path.parent, worktree.git_dir.parent):
            with suppress(OSError):
                folder.rmdir()


async def rebuild(worktree: Worktree, home: Path, snapshots: Snapshots, edits: Mapping[str, str | None]) -> None:
    """Make a deleted worktree anew from its base, the last version of each edited file, and whatever is left of it."""
    remains = worktree.path.with_name(f"{worktree.name}.remains")
    with suppress(FileNotFoundError):
        worktree.path.rename(remains)
    await remove(worktree, home)
    await cut(worktree, home)

    def fill() -> None:
        for name, version in edits.items():
            snapshots.restore(worktree.path / name, version, worktree.path)
        for place in list(remains.rglob("*")):
            if (place.is_symlink() or place.is_file()) and (left := place.relative_to(remains)).parts[0] != ".git":
                snapshots.restore(worktree.path / left, snapshots.take(place))
        _delete(remains)

    await trio.to_thread.run_sync(fill)


def find_worktrees(home: Path) -> list[Worktree]:
    """Those of every repository, oldest first."""
    found = []
    for link in (home / "worktrees").glob("*/*/.git"):
        with suppress(OSError, ValueError):
            record = link.parent / os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").rstrip("\n") / "ivralo.json"
            # A coder can write its `.git` file, but nothing outside its worktree.
            if not record.resolve().is_relative_to(home / "worktrees"):
                found.append((record.stat().st_mtime, Worktree.from_json(record.read_text())))
    return [worktree for _, worktree in sorted(found, key=lambda pair: pair[0])]


def _tidy(worktree: Worktree, repositories: list[str], submodules: list[str]) -> None:
    aside, link = worktree.path / SET_ASIDE, worktree.path / ".git"
    nested = repositories + [name for name in submodules if os.path.lexists(worktree.path / name / ".git")]
    if link.is_dir() and not link.is_symlink():
        nested.append(".git")
    if nested:
        if aside.is_symlink():
            aside.unlink()
        aside.mkdir(exist_ok=True)
        _write_anew(aside / ".gitignore", b"*\n")
    for name in nested:
        (worktree.path / name).rename(aside / f"{Path(name).name}-{os.urandom(2).hex()}")
        if name in submodules:
            (worktree.path / name).mkdir()
    _write_anew(link, b"gitdir: " + bytes(worktree.git_dir) + b"\n")
    # A killed git leaves its locks, and no other process works on this worktree.
    for lock in (*worktree.git_dir.glob("*.lock"), worktree.common_dir / f"{worktree.ref}.lock"):
        with suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()


def _write_anew(place: Path, data: bytes) -> None:
    """The coder may have left a link there."""
    if place.is_symlink() or not place.is_file() or place.read_bytes() != data:
        place.unlink(missing_ok=True)
        place.write_bytes(data)


def _delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        _unlock(folder)
        shutil.rmtree(folder)


def _unlock(folder: Path) -> None:
    """Programs leave files and folders that their owner may not read or empty. Git skips such a folder silently."""

    def allow(place: str, rights: int) -> None:
        with suppress(OSError):
            if not stat.S_ISLNK(mode := os.lstat(place).st_mode) and mode & rights != rights:
                os.chmod(place, mode | rights)

    allow(str(folder), stat.S_IRWXU)
    for parent, inner, files in os.walk(folder):
        for names, rights in ((inner, stat.S_IRWXU), (files, stat.S_IRUSR)):
            for name in names:
                allow(f"{parent}/{name}", rights)
