"""Submodules in a coder's worktree: plain files from the objects that the user already has, with no `.git`."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.git.repository import git_directories

_INDEXES = "ivralo-submodules"
_DEEPEST = 8


async def check_out_submodules(git: Git, git_dir: Path, source: Path, depth: int = 0) -> None:
    """Fill those that `git`'s index names. `source` is the same folder of the user's. What they lack stays empty."""
    for name, commit in (await gitlinks(git)).items() if depth <= _DEEPEST else ():
        with suppress(GitError, PermissionError):
            # Only its objects are used: its own settings could name programs.
            if (objects := git_directories(source / name)[1] / "objects").is_dir():
                inner = _inside(git, git_dir, git.folder / name, objects=(objects,))
                (git_dir / _INDEXES).mkdir(exist_ok=True)
                await inner.run("read-tree", "--no-sparse-checkout", "--reset", "-u", commit)
                await check_out_submodules(inner, git_dir, source / name, depth + 1)


async def gitlinks(git: Git) -> dict[str, str]:
    """Each submodule that has a real folder, with its commit."""
    if not os.path.isfile(git.folder / ".gitmodules"):
        return {}
    entries = (entry.partition("\t") for entry in (await git.run("ls-files", "-z", "--stage")).names)
    links = {name: about.split()[1] for about, _, name in entries if about.startswith("160000")}
    return {name: links[name] for name in links if (place := git.folder / name).is_dir() and place.resolve() == place}


async def is_changed(git: Git, git_dir: Path, name: str) -> bool:
    """Whether anything but ignored files was written in a submodule's folder."""
    if not (place := git.folder / name).is_dir() or not any(place.iterdir()):
        return False
    inner = _inside(git, git_dir, place, objects=git.objects)
    if not (inner.index and inner.index.exists()) or os.path.lexists(place / ".git"):
        return True
    await inner.run("update-index", "-q", "--ignore-submodules", "--refresh", check=False)
    if (await inner.run("diff-files", "--name-only", "--ignore-submodules")).data:
        return True
    if (await inner.run("ls-files", "--others", "--exclude-standard")).data:
        return True
    entries = (await inner.run("ls-files", "-z", "--stage")).names
    return any(
        [await is_changed(inner, git_dir, one.partition("\t")[2]) for one in entries if one.startswith("160000")]
    )


async def ignored_groups(git: Git, git_dir: Path) -> list[str]:
    """What git ignores, in submodules too. A folder that holds nothing else is one name, which ends in a slash."""
    # Without `--killed`, git passes over a folder that has taken the place of a tracked file.
    listing = await git.run("ls-files", "-z", "--others", "--killed", "--ignored", "--exclude-standard", "--directory")
    names: list[str] = []
    for name in sorted(set(listing.names)):
        if not (names and names[-1].endswith("/") and name.startswith(names[-1])):
            names.append(name)
    for link in await gitlinks(git):
        inner = _inside(git, git_dir, git.folder / link, objects=git.objects)
        names += [f"{link}/{name}" for name in await ignored_groups(inner, git_dir)]
    return names


def _inside(git: Git, git_dir: Path, place: Path, objects: tuple[Path, ...]) -> Git:
    # The path from the worktree's own folder, which stays the same if ivralo's home is moved.
    key = hashlib.sha256(os.fsencode(str(place).rpartition(f"/{git_dir.name}/")[2])).hexdigest()[:16]
    index = git_dir / _INDEXES / key
    return evolve(git, folder=place, git_dir=git_dir, work_tree=place, index=index, objects=objects, filters=False)
