"""What a project's tests need of the files that git ignores, and that a worktree therefore lacks."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import trio
from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.trees import joined
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.opening import open_file, open_folder

_FOLDERS = re.compile(
    r"(^|/)(node_modules|bower_components|\.?venv|\.tox|\.nox|\.pixi|__pypackages__|[^/]+\.egg-info|vendor"
    r"|vendor/bundle|deps|Pods|\.yarn/(cache|unplugged)|\.pnpm-store)$"
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MOST_SEARCHED = 200
"""Folders below each ignored one, the nearest first."""
# Only by name: another ignored module, such as `local_settings.py`, may hold secrets.
_GENERATED = re.compile(r"(^|/)(_*version_*\.py|[^/]+\.so|\.pnp\.(cjs|loader\.mjs|data\.json))$")


@frozen
class Dependencies:
    """Places in the user's work tree."""

    folders: list[Path]
    """They hold installed packages."""
    copied: list[Path]
    """Files that an install wrote among the sources. The worktree now has them too."""


async def prepare_dependencies(worktree: Worktree) -> Dependencies:
    top = worktree.top
    listing = await Git(top).run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if generated := list(filter(_GENERATED.search, listing.names)):
        # One that the worktree does not ignore would end up in the patch.
        question, env = ("check-ignore", "-z", "--stdin"), {"GIT_LITERAL_PATHSPECS": "0"}
        generated = (await worktree.git.run(*question, stdin=joined(generated), check=False, env=env)).names
    return await trio.to_thread.run_sync(
        lambda: Dependencies(
            sorted({folder for name in listing.names for folder in _package_folders(top, name)}),
            [top / name for name in generated if _copy(top / name, worktree.path / name)],
        )
    )


def dependency_of(workspace: Path, name: Path) -> Path | None:
    """The folder of installed packages that holds this path of the workspace."""
    for folder in reversed([name, *name.parents[:-1]]):
        if _FOLDERS.search(str(folder)) or _is_environment(workspace / folder):
            return folder
    return None


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _package_folders(top: Path, name: str) -> Iterator[Path]:
    """The ignored folder itself, or else the environments inside it, such as direnv's."""
    if _FOLDERS.search(name.rstrip("/")):
        yield from [top / name] * os.path.isdir(top / name)
        return
    waiting = [top / name] * name.endswith("/")
    for folder in islice(waiting, _MOST_SEARCHED):
        if _is_environment(folder):
            yield folder
        elif folder.name != "__pycache__":
            with suppress(OSError), os.scandir(folder) as entries:
                waiting += (Path(one) for one in islice(entries, _MOST_SEARCHED) if one.is_dir(follow_symlinks=False))


def _copy(source: Path, place: Path) -> bool:
    """Copy a file, and say whether that worked. It follows no link, and replaces nothing."""
    with suppress(OSError, Problem), open_file(source) as original, open_folder(place.parent) as folder:
        about = os.fstat(original.fileno())
        created = os.open(place.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, about.st_mode & 0o777, dir_fd=folder)
        with open(created, "wb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            # Older than the worktree's sources, it is never taken for up to date by a build.
            os.utime(created, (about.st_atime, about.st_mtime))
        return True
    return False
