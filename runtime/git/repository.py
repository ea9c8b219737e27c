"""The user's repository: whether coders can work in it, and whether its git directory is its own."""

import os
import re
from itertools import chain
from pathlib import Path

from attrs import frozen

from ivralo.runtime.errors import Refusal
from ivralo.runtime.files.folders import walk
from ivralo.runtime.git.git import Git
from ivralo.runtime.programs import repository_top

OLDEST_GIT = (2, 38)
"""The first whose `merge-tree` merges without a work tree."""
_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
# Git shows these as history, or quotes their lines in its errors.
_SHOWN = (
    *("HEAD", "index", "logs", "objects", "objects/pack", "objects/info/alternates", "info/grafts", "info/attributes"),
    *("packed-refs", "refs", "reftable", "shallow"),
)


@frozen
class Repository:
    top: Path
    git_dir: Path
    common_dir: Path
    head: str

    @property
    def git(self) -> Git:
        return Git(self.top, self.git_dir, self.top)


async def find_repository(folder: Path) -> Repository:
    """The repository around `folder`. Raises `Refusal` if no worktree can be cut, or no patch could come back."""
    git = Git(folder)
    version = (await git.run("version")).line
    if is_too_old(version):
        raise Refusal(f"a coder needs git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or newer, and this is {version}: upgrade it")
    places = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
    found = await git.run("rev-parse", *places, "--verify", "--quiet", "HEAD^{commit}", check=False)
    if "not a git repository" in found.error:
        raise Refusal(f"a coder needs a git repository, and {folder} is in none: run git init and commit the files")
    if found.code > 1:
        raise Refusal(f"a coder needs git, which cannot use {folder}: {found.error.removeprefix('fatal: ')}")
    if found.code:
        raise Refusal("a coder starts from a commit, and this repository has no commit yet: commit the files")
    if len(lines := found.line.split("\n")) != 4:
        raise Refusal("a coder cannot work in a repository whose path holds a line break: rename the folder")
    top, git_dir, common_dir = (Path(line).resolve() for line in lines[:3])
    if folder != top and await git.ignored(["."]):
        raise Refusal(f"the repository at {top} ignores {folder}, so no patch could come back: run git init there")
    return Repository(top, git_dir, common_dir, lines[3])


def is_too_old(version: str) -> bool:
    """Judge what `git version` printed."""
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT


async def current_branch(git: Git) -> str:
    """As a person reads it: `branch main`, or `commit 1a2b3c4d5e6f` where HEAD is detached."""
    if ref := (await git.run("symbolic-ref", "--quiet", "HEAD", check=False)).line:
        return f"branch {ref.removeprefix('refs/heads/')}"
    return f"commit {(await git.run('rev-parse', 'HEAD')).line[:12]}"


async def uncommitted(repository: Repository) -> list[str]:
    """The changed and untracked paths, from the top. An untracked folder is named as one."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
    return [entry[3:] for entry in (await repository.git.run("status", *options)).names]


def operation_in_progress(git_dir: Path | None) -> str | None:
    return next((name for sign, name in _OPERATIONS.items() if git_dir and (git_dir / sign).exists()), None)


def git_directories(top: Path) -> tuple[Path, Path]:
    """The work tree's own, and the common one."""
    git_dir = _named_by(top / ".git", "gitdir: ") or _real(top / ".git")
    return git_dir, _named_by(git_dir / "commondir") or git_dir


async def foreign_place(workspace: Path) -> Path | None:
    """A place outside the repository that its `.git` leads to, and that does not name the repository in return.

    An archive can point its `.git` at any place on the machine.
    """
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
