"""Merging a patch three-way into a work tree's files as they are now. Git merges in memory, and `rewrite` writes."""

import filecmp
import functools
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path

import trio
from attrs import evolve, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.git.patches import Patch
from ivralo.runtime.git.rewriting import Change, Overtaken, is_reachable, obstacles
from ivralo.runtime.git.trees import (
    ABSENT,
    SUBMODULE,
    Entry,
    Staged,
    attribute_values,
    commit,
    differences,
    is_private,
    joined,
    point,
    scratch_folder,
    staged,
    with_lossy_filter,
)
from ivralo.runtime.objects.snapshots import Snapshots, digest_in, mode_in, version_of

MARKER = b"<<<<<<< YOURS"
_MARKED = "CONFLICT (contents)"
_AS_CRLF = {"GIT_CONFIG_PARAMETERS": "'core.autocrlf=true'"}
_PATHS_AT_ONCE = 200
_SMALL = 1 << 20

_Message = tuple[list[str], str]
"""The paths of a conflict, and git's words for it."""


@frozen
class Merge:
    changes: list[Change]
    conflicts: tuple[str, ...]
    """Paths from the top."""
    unmarked: tuple[str, ...]
    """In words, the conflicts that no markers show."""


async def merge(patch: Patch, target: Git, snapshots: Snapshots, home: Path) -> Merge:
    """Work out the changes to the target, and write none. Raises `Problem` if they could not all be written."""
    worktree, top = patch.worktree, target.folder
    async with _staged_aside(patch, target, home) as now:
        tree, entries, conflicts, messages = await _merge_in_memory(patch, now)
        # Markers in what a filter stores, such as an LFS pointer, would replace the real content.
        entries = _writable(entries, set(await attribute_values(now.git, "filter", conflicts)))
        new_attributes = any(os.path.basename(name) == ".gitattributes" for name in patch.names)
        written = [entry for entry in entries if entry.new != ABSENT]
        await check_out(
            evolve(worktree.git, objects=now.git.objects) if new_attributes else now.git, now, tree, written, "files"
        )
        unmarked = await _without_markers(now, set(conflicts) - {name for paths, _ in messages for name in paths})
        entries = _writable(entries, unmarked)
        versions, hiding = await _restore_hidden(now, entries)
        entries = [entry for entry in entries if entry.name not in hiding]
        changes = await trio.to_thread.run_sync(_changes, entries, top, now.scratch / "files", snapshots, home)
        names = {entry.name for entry in entries}
        # Only now is it certain that the versions just taken are those that were merged.
        if touched := await _written_meanwhile(now, names, changes, versions):
            raise Overtaken(f"{worktree.shown(str(min(touched).relative_to(top)))} was changed at that very moment")
    words = [text for _, text in messages] + [
        f"both sides changed {worktree.shown(name)}" + ("" if name in names else ", so it stays as it was")
        for name in sorted(unmarked)
    ]
    words += [
        f"{worktree.shown(name)} has lines that a git filter hides and the patch would lose, so it stays as it was"
        for name in sorted(hiding)
    ]
    return Merge(changes, (*conflicts, *sorted(hiding - set(conflicts))), tuple(words))


async def conflicts_of(patch: Patch, target: Git, home: Path) -> tuple[str, ...]:
    """Those that `merge` would give now, at a part of its cost."""
    async with _staged_aside(patch, target, home) as now:
        tree, entries, conflicts, _ = await _merge_in_memory(patch, now)
        filtered = set(await with_lossy_filter(now.git, (entry.name for entry in entries)))
        if entries := [entry for entry in entries if entry.name in filtered and entry.name not in conflicts]:
            await check_out(now.git, now, tree, [entry for entry in entries if entry.new != ABSENT], "files")
            conflicts += tuple(sorted((await _restore_hidden(now, entries))[1]))
        return conflicts


@asynccontextmanager
async def _staged_aside(patch: Patch, target: Git, home: Path) -> AsyncIterator[Staged]:
    """The target's files as far as the patch can meet them, in objects that last only for the block."""
    matters = await _files_to_read(patch, target.folder)
    async with scratch_folder() as objects:
        git = evolve(target, objects=(objects, *patch.worktree.objects, *target.objects))
        async with staged(git, functools.partial(is_private, home, target.folder), matters) as now:
            yield now


async def _files_to_read(patch: Patch, top: Path) -> Callable[[str, bool], bool]:
    """Which of the target's changed files the merge must read. A folder of data is none of its business."""
    worktree, names = patch.worktree, set(patch.names)
    folders = {
        str(folder) for inner in set(map(os.path.dirname, names)) for folder in (Path(inner), *Path(inner).parents)
    }
    listed = (await worktree.git.run("ls-tree", "-r", "-t", "-l", "-z", worktree.base)).names
    sizes = {name: about.split()[3] for about, _, name in (line.partition("\t") for line in listed)}
    # Where a file or folder that the patch touches is gone, the user may have renamed it to anything of its size.
    missing = [name for name in (names | folders) & sizes.keys() if not os.path.lexists(f"{top}/{name}")]
    largest = max([_SMALL, *(2 * int(sizes[name]) for name in missing if sizes[name].isdecimal())])

    def matters(name: str, tracked: bool) -> bool:
        if name in names or name in folders or any(str(folder) in names for folder in Path(name).parents):
            return True
        # Without these, a folder that the patch adds to could look deleted, and so renamed.
        if not tracked and name in sizes and "/" in name and name.partition("/")[0] in folders:
            return True
        with suppress(OSError):
            return bool(missing) and (tracked or (top / name).lstat().st_size <= largest)
        return False

    return matters


async def _merge_in_memory(patch: Patch, now: Staged) -> tuple[str, list[Entry], tuple[str, ...], list[_Message]]:
    """The merged tree, how it differs from the present files, all its conflicts, and git's messages about them."""
    tree, conflicts, messages = await _merge_trees(patch, now)
    entries = await differences(now.git, "diff-tree", "-r", now.tree, tree)
    conflicts += await _dropped_by_drivers(patch, now, tree, {*conflicts, *(entry.name for entry in entries)})
    return tree, entries, conflicts, messages


async def _merge_trees(patch: Patch, now: Staged) -> tuple[str, tuple[str, ...], list[_Message]]:
    """The merged tree, its conflicts, and git's words for those that are not about content, with their paths."""
    # Merge drivers run in the user's work tree, never among a coder's files.
    git = Git(patch.worktree.top, patch.worktree.git_dir, patch.worktree.top, objects=now.git.objects)
    # A reduced base lacks files, so one of its folders may look emptied when it is not.
    env = {"GIT_CONFIG_PARAMETERS": "'merge.directoryRenames=false'"} if patch.worktree.reduced else {}
    # The markers are labelled with these refs, which belong to the coder's worktree.
    sides = {"YOURS": now.tree, "PATCH": patch.tree}
    try:
        for ref, tree in sides.items():
            await point(git, ref, await commit(git, tree, patch.worktree.base, ref))
        output = await git.run("merge-tree", "--write-tree", "-z", "--name-only", *sides, check=False, env=env)
    finally:
        with trio.move_on_after(5, shield=True):
            await git.run("update-ref", "--no-deref", "--stdin", stdin=b"delete YOURS\ndelete PATCH\n", check=False)
    if output.code > 1 or not output.data:
        raise GitError(f"git merge-tree: {output.error}")
    fields = iter(output.names)
    return next(fields), tuple(takewhile(bool, fields)), list(_messages(fields))


def _messages(fields: Iterator[str]) -> Iterator[_Message]:
    for number in takewhile(str.isdecimal, fields):
        paths, kind, text = list(islice(fields, int(number))), next(fields), next(fields)
        if kind.startswith("CONFLICT") and kind != _MARKED:
            yield paths, text.strip().removeprefix("warning: ")


async def _dropped_by_drivers(patch: Patch, now: Staged, tree: str, handled: set[str]) -> tuple[str, ...]:
    """The files whose merge driver, such as `ours`, dropped the patch's change and reported no conflict."""
    if not (driven := await attribute_values(now.git, "merge", set(patch.names) - handled)):
        return ()
    entries = await differences(now.git, "diff-tree", "-r", patch.tree, tree)
    return tuple(entry.name for entry in entries if entry.name in driven and entry.new != ABSENT)


async def _written_meanwhile(
    now: Staged, names: set[str], changes: list[Change], versions: dict[Path, str | None]
) -> set[Path]:
    """The files that are no longer as they were staged, or as `versions` has them."""
    differing = {entry.name for entry in await differences(now.git, "diff-files", "--ignore-submodules")}
    stale = {change.place for change in changes if versions.get(change.place, change.before) != change.before}
    return {now.git.folder / name for name in differing & names} | stale


async def _without_markers(now: Staged, conflicts: set[str]) -> set[str]:
    """The conflicted files that hold no markers. A merge driver that fails may leave anything."""

    def is_marked(name: str) -> bool:
        place = now.scratch / "files" / name
        return not place.is_symlink() and place.is_file() and b"<<<<<<<" in place.read_bytes()

    return await trio.to_thread.run_sync(lambda: {name for name in conflicts if not is_marked(name)})


def _writable(entries: list[Entry], untouched: set[str]) -> list[Entry]:
    """Without submodules, and without new content for the files that must stay as they are."""
    return [
        entry
        for entry in entries
        if SUBMODULE not in (entry.old, entry.new) and not (entry.name in untouched and entry.old == entry.new)
    ]


async def check_out(git: Git, now: Staged, tree: str, entries: list[Entry], folder: str) -> None:
    """Write a tree's files to a scratch folder, through the user's filters and line-end settings."""
    git = evolve(git, index=now.scratch / f"{folder}.index")
    await git.run("read-tree", "--no-sparse-checkout", tree)
    crlf = await _stored_without_cr(now.git, [entry.name for entry in entries if entry.old != ABSENT])
    for names, env in ({entry.name for entry in entries} - crlf, None), (crlf, _AS_CRLF):
        if listed := joined(names):
            await git.run("checkout-index", f"--prefix={now.scratch / folder}/", "-z", "--stdin", stdin=listed, env=env)


async def _restore_hidden(now: Staged, entries: list[Entry]) -> tuple[dict[Path, str | None], set[str]]:
    """Merge into the new files what clean filters hide from git in the present ones, such as a notebook's outputs.

    Gives the versions of the files that were read, and the names of those for which it could not be done.
    """
    filtered = set(await with_lossy_filter(now.git, (entry.name for entry in entries if entry.old != ABSENT)))
    versions: dict[Path, str | None] = {}
    failed: set[str] = set()
    if filtered:
        await check_out(now.git, now, now.tree, [entry for entry in entries if entry.name in filtered], "seen")
    for name in filtered:
        present, seen, merged = now.git.folder / name, now.scratch / "seen" / name, now.scratch / "files" / name
        versions[present] = await trio.to_thread.run_sync(version_of, present)
        if await trio.to_thread.run_sync(filecmp.cmp, present, seen, False):
            continue
        is_file = merged.is_file() and not merged.is_symlink()
        if not is_file or (await now.git.run("merge-file", "--quiet", merged, seen, present, check=False)).code:
            failed.add(name)
    return versions, failed


async def _stored_without_cr(git: Git, names: list[str]) -> set[str]:
    """The CRLF files that git holds as LF. Under `text=auto` or `autocrlf=input` a checkout would leave them so."""
    found = set()
    for start in range(0, len(names), _PATHS_AT_ONCE):
        for line in (await git.run("ls-files", "-z", "--eol", "--", *names[start : start + _PATHS_AT_ONCE])).names:
            about, _, name = line.partition("\t")
            if about.split()[:2] == ["i/lf", "w/crlf"]:
                found.add(name)
    return found


def _changes(entries: list[Entry], top: Path, merged: Path, snapshots: Snapshots, home: Path) -> list[Change]:
    """Store each file as it is and as it lies in `merged`. Raises `Problem` if one may not be written."""
    changes, places = [], [top / entry.name for entry in entries]
    for place in places if not top.is_relative_to(home) else ():
        if f"{place}/".casefold().startswith(f"{home}/".casefold()):
            raise Problem(f"{place} is ivralo's own data, which no patch may write")
    reachable = {place.parent: place for place in places}
    reachable = {folder: place for folder, place in reachable.items() if is_reachable(place)}
    wanted = [place for place in places if place.parent in reachable]
    wanted += [merged / entry.name for entry in entries if entry.new != ABSENT]
    versions = dict(zip(wanted, snapshots.take_all(_cancellable(wanted)), strict=True))
    for entry, place in zip(entries, places, strict=True):
        before, after = versions.get(place), versions.get(merged / entry.name)
        if before and after:
            after = _with_permissions_of(before, after, entry)
        if before and entry.old == ABSENT and before != after:
            raise Problem(f"it would overwrite {place}, which git ignores or does not track. Move that file away")
        if before != after:
            changes.append(Change(place, before, after))
    for place, obstacle in obstacles(changes).items():
        raise Problem(f"{obstacle}, which git ignores or does not track, is in the way of {place}. Move it away")
    return changes


def _cancellable(places: list[Path]) -> Iterator[Path]:
    for place in places:
        trio.from_thread.check_cancelled()
        yield place


def _with_permissions_of(before: str, after: str, entry: Entry) -> str:
    """The new version with the old one's permissions: git knows only whether a file is executable."""
    mode, new_mode = mode_in(before), mode_in(after)
    if not (stat.S_ISREG(mode) and stat.S_ISREG(new_mode)):
        return after
    if entry.old != entry.new:
        mode = mode | (mode & 0o444) >> 2 if new_mode & stat.S_IXUSR else mode & ~0o111
    return f"{mode:o}-{digest_in(after)}"
