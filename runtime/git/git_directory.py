"""Whether a repository's git directory is its own. An archive can point its `.git` at any place on the machine."""

import os
from itertools import chain
from pathlib import Path

from ivralo.runtime.files.folders import walk
from ivralo.runtime.git.git import Git
from ivralo.runtime.programs import repository_top

# Git shows these as history, or quotes their lines in its errors.
_SHOWN = (
    *("HEAD", "index", "logs", "objects", "objects/pack", "objects/info/alternates", "info/grafts", "info/attributes"),
    *("packed-refs", "refs", "reftable", "shallow"),
)


def git_directories(top: Path) -> tuple[Path, Path]:
    """The work tree's own, and the common one."""
    git_dir = _named_by(top / ".git", "gitdir: ") or _real(top / ".git")
    return git_dir, _named_by(git_dir / "commondir") or git_dir


async def foreign_place(workspace: Path) -> Path | None:
    """A place outside the repository that its `.git` leads to, and that does not name the repository in return."""
    if (top := repository_top(workspace)) is None:
        return None
    git_dir, common_dir = git_directories(top)
    if not git_dir.is_relative_to(top) and not await _points_back(git_dir, top):
        return git_dir
    if not common_dir.is_relative_to(top) and not git_dir.is_relative_to(common_dir):
        return common_dir
    inner = (one for folder in {git_dir, common_dir} for name in ("refs", "logs") for one in walk(folder / name))
    named = (folder / name for folder in {git_dir, common_dir} for name in _SHOWN)
    places = map(_real, chain(named, (Path(one) for one in inner if one.is_symlink())))
    return next((place for place in places if not any(map(place.is_relative_to, (top, common_dir)))), None)


async def _points_back(git_dir: Path, top: Path) -> bool:
    """A linked worktree's directory does so in a file, and a submodule's in its settings."""
    if _named_by(git_dir / "gitdir") == top / ".git":
        return True
    setting = await Git(top, reading=True).run("config", "--local", "--get", "core.worktree", check=False)
    return not setting.code and _real(git_dir / setting.line) == top


def _named_by(file: Path, prefix: str = "") -> Path | None:
    if not file.is_file():
        return None
    with file.open("rb") as opened:
        line = os.fsdecode(opened.read(8192).partition(b"\0")[0]).rstrip("\r\n")
    return _real(file.parent / line.removeprefix(prefix))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
