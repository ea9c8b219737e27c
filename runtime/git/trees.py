"""A work tree's present files as a git tree. It goes through a copy of the index, so the real one is never written."""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import evolve, frozen

from ivralo.runtime.files.databases import stray_journals
from ivralo.runtime.files.folders import delete
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.git.git import Git, GitError

ABSENT, SUBMODULE = "000000", "160000"
LARGEST_UNTRACKED = 64 << 20
_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "ivralo"), ("EMAIL", "ivralo@localhost"))
}
# In `ls-files -v --stage`, S marks skip-worktree and a small letter assume-unchanged.
_UNWATCHED = re.compile(rb"\0[Sa-z] [^\t]*\t([^\0]*)")
_SUBMODULES = re.compile(rb"\0H 160000 [^\t]*\t([^\0]*)")


@frozen
class Entry:
    """A path that differs, with git's modes and ids on both sides."""

    name: str
    old: str
    new: str
    old_id: str
    new_id: str


@frozen
class Staged:
    git: Git
    """Its index holds `tree`, and lies in a scratch folder."""
    scratch: Path
    tree: str
    repositories: list[str]
    """Untracked repositories inside the work tree, which no tree can hold."""
    left_out: list[str]
    submodules: list[str]


@asynccontextmanager
async def staged(
    git: Git, leave_out: Callable[[Path], bool] | None = None, matters: Callable[[str, bool], bool] | None = None
) -> AsyncIterator[Staged]:
    """Stage the present files in a scratch index. `git` runs at the top and names its git directory.

    `leave_out` is for a work tree in use: it judges untracked files, and one that is being written is left out too.
    `matters` is given each changed file's name and whether it is tracked. One that does not is never read, and stays
    as the index has it. Both run in a thread.

    `git add -A` would run git inside submodules, stop at an empty nested repository and miss unwatched files.
    """
    assert git.git_dir
    async with with_index_copy(git, git.git_dir / "index") as (git, scratch):
        listing = b"\0" + (await git.run("ls-files", "-z", "-v", "--stage")).data
        unwatched = await trio.to_thread.run_sync(_present, git.folder, listing)
        await _update(git, unwatched, "--no-assume-unchanged")
        await _update(git, unwatched, "--no-skip-worktree")
        changed = await differences(git, "diff-files", "--ignore-submodules")
        gone = {entry.name for entry in changed if entry.new in (ABSENT, SUBMODULE)}
        await _update(git, gone, "--force-remove")
        others = (await git.run("ls-files", "-z", "--others", "--exclude-standard")).names
        strays = stray_journals(git.folder, others)
        files = [name for name in others if not name.endswith("/") and name not in strays]
        edited = [entry.name for entry in changed if entry.name not in gone]
        wanted, left_out = await trio.to_thread.run_sync(_choose, git.folder, edited, files, leave_out, matters)
        # No tree can be written while a path is unmerged.
        wanted = sorted({*wanted, *({entry.name for entry in changed if entry.old == ABSENT} - gone)})
        left_out += await stage(git, wanted, forgiving=leave_out is not None)
        tree = (await git.run("write-tree")).line
        repositories = [name.removesuffix("/") for name in others if name.endswith("/")]
        yield Staged(git, scratch, tree, repositories, left_out, _names(_SUBMODULES, listing))


@asynccontextmanager
async def with_index_copy(git: Git, index: Path) -> AsyncIterator[tuple[Git, Path]]:
    """Git on a copy of the index, and the scratch folder that holds it."""
    async with scratch_folder() as scratch:
        # The copy keeps its time, by which git knows the entries whose own times prove nothing.
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, index, scratch / "index")
        yield evolve(git, index=scratch / "index"), scratch


def _choose(
    top: Path,
    edited: list[str],
    untracked: list[str],
    leave_out: Callable[[Path], bool] | None,
    matters: Callable[[str, bool], bool] | None,
) -> tuple[list[str], list[str]]:
    """The files to stage, and those that are left out."""
    if matters:
        edited, untracked = (
            [one for one in edited if matters(one, True)],
            [one for one in untracked if matters(one, False)],
        )
    left_out = [name for name in untracked if leave_out and leave_out(top / name)]
    return sorted({*edited, *untracked} - set(left_out)), left_out


async def stage(git: Git, names: list[str], forgiving: bool = False) -> list[str]:
    """Stage these. With `forgiving`, gives those that changed as git read them, such as a live database."""

    def states() -> list[object]:
        return [state_of(git.folder / name) for name in names]

    unstable: list[str] = []
    while True:
        before = await trio.to_thread.run_sync(states) if forgiving else []
        try:
            await _update(git, names, "--add", "--remove", "--replace")
            return unstable
        except GitError:
            after = await trio.to_thread.run_sync(states) if forgiving else []
            if not (moving := {name for name, old, new in zip(names, before, after, strict=False) if old != new}):
                raise
            unstable, names = [*unstable, *sorted(moving)], [name for name in names if name not in moving]


def is_private(home: Path, top: Path, place: Path) -> bool:
    """Whether an untracked file must stay out of merges and coders' worktrees."""
    if place.is_relative_to(home) and not top.is_relative_to(home):
        return True
    try:
        if place.is_symlink():
            return False
        return place.stat().st_size > LARGEST_UNTRACKED or not os.access(place, os.R_OK) or looks_secret(place)
    except OSError:
        return True


async def differences(git: Git, command: str, *arguments: str) -> list[Entry]:
    fields = (await git.run(command, "-z", "--raw", "--no-renames", *arguments)).names
    return [Entry(name, *about[1:].split()[:4]) for about, name in zip(fields[::2], fields[1::2], strict=True)]


async def attribute_values(git: Git, attribute: str, names: Iterable[str]) -> dict[str, str]:
    """The attribute's value for each of these paths that has one."""
    if not (listed := joined(names)):
        return {}
    fields = (await git.run("check-attr", "-z", "--stdin", attribute, stdin=listed)).names
    pairs = zip(fields[::3], fields[2::3], strict=True)
    return {name: value for name, value in pairs if value not in ("unset", "unspecified")}


async def with_lossy_filter(git: Git, names: Iterable[str]) -> list[str]:
    """The files among these whose clean filter may keep some of their content out of git. LFS stores all of it."""
    filters = await attribute_values(git, "filter", names)
    places = {name: git.folder / name for name, driver in filters.items() if driver != "lfs"}
    return [name for name, place in places.items() if os.path.isfile(place) and not os.path.islink(place)]


async def with_files_of(git: Git, start: str, source: str, wanted: Callable[[str], bool], gone: bool = False) -> str:
    """The tree of `start`, with the wanted files as they are in `source`. With `gone`, less all that this lacks."""
    entries = await differences(git, "diff-tree", "-r", start, source)
    return await with_entries(git, start, [one for one in entries if wanted(one.name) or (gone and one.new == ABSENT)])


async def with_entries(git: Git, start: str, entries: Iterable[Entry]) -> str:
    """The tree of `start`, with the new side of these entries."""
    lines = joined(f"{entry.new} {entry.new_id}\t{entry.name}" for entry in entries)
    async with scratch_folder() as scratch:
        git = evolve(git, index=scratch / "index")
        await git.run("read-tree", "--no-sparse-checkout", start)
        await git.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=lines)
        return (await git.run("write-tree")).line


async def commit(git: Git, tree: str, parent: str, message: str) -> str:
    """Make a commit and give its id. No ref moves."""
    return (await git.run("commit-tree", "--no-gpg-sign", "-p", parent, "-m", message, tree, env=_AUTHOR)).line


async def point(git: Git, ref: str, target: str) -> None:
    await git.run("update-ref", "--no-deref", ref, target, env=_AUTHOR)


def joined(names: Iterable[str]) -> bytes:
    """The input of `-z --stdin`."""
    return os.fsencode("".join(f"{name}\0" for name in sorted(names)))


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="ivralo-")).resolve()
    try:
        yield folder
    finally:
        with trio.CancelScope(shield=True), suppress(OSError):
            await delete(folder)


async def _update(git: Git, names: Iterable[str], *flags: str) -> None:
    if listed := joined(names):
        await git.run("update-index", *flags, "-z", "--stdin", stdin=listed)


def _names(pattern: re.Pattern[bytes], listing: bytes) -> list[str]:
    return [os.fsdecode(name) for name in pattern.findall(listing)]


def _present(top: Path, listing: bytes) -> list[str]:
    return [name for name in _names(_UNWATCHED, listing) if os.path.lexists(f"{top}/{name}")]
