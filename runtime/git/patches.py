"""A worktree's change as one patch."""

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import trio
from attrs import evolve, field, frozen

from ivralo.runtime.files.tests import altered_tests, is_test
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.git.claims import within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.submodules import ignored_groups, is_changed
from ivralo.runtime.git.trees import ABSENT, Staged, differences, joined, with_files_of, with_lossy_filter
from ivralo.runtime.git.worktrees import SET_ASIDE, Worktree, left_in
from ivralo.runtime.text import one_line

PATCH_SECONDS = 120.0
"""For gathering a patch, and again for merging it."""
LONGEST_DIFF = 2 << 20
_MOST_READ = 50


@frozen
class Stat:
    """A line of a diffstat."""

    path: str
    renamed_from: str
    added: int | None
    removed: int | None
    """None for a binary file."""

    def is_within(self, path: str) -> bool:
        return any(f"{side}/".startswith(f"{path}/") for side in (self.path, self.renamed_from) if side)


@frozen
class Patch:
    worktree: Worktree
    tree: str
    names: tuple[str, ...]
    """Paths from the top."""
    uncarried: tuple[str, ...]
    """In words, the work that is in the worktree but not in `tree`. Ignored files do not count."""
    altered: frozenset[str]
    """Those of `names` that were there before."""
    whole: str = ""
    """The tree of all the worktree's changes, if this is only a part of them."""
    _diffs: dict[str, str] = field(factory=dict, eq=False)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(map(self.worktree.shown, self.names))

    async def diff(self, target: Git) -> str:
        if self.tree not in self._diffs:
            self._diffs[self.tree] = await self._diff(target)
        return self._diffs[self.tree]

    async def _diff(self, target: Git) -> str:
        # The target's attributes decide what counts as binary: the coder's own could hide a change.
        options = ("-p", "-M", "--no-ext-diff", "--no-textconv")
        output = await evolve(target, objects=self.worktree.objects).run(
            "diff-tree", *options, self.worktree.base, self.tree, limit=LONGEST_DIFF
        )
        rest = f"\n[The diff is cut here. The files are in {self.worktree.path}]\n" if output.cut else ""
        return output.data.decode(errors="replace").replace("\r\n", "\n") + rest

    async def stats(self, target: Git) -> list[Stat]:
        git, shown = evolve(target, objects=self.worktree.objects), self.worktree.shown
        options = ("-r", "-z", "-M", "--numstat", "--no-ext-diff", "--no-textconv")
        fields, stats = iter((await git.run("diff-tree", *options, self.worktree.base, self.tree)).names), []
        for row in fields:
            added, removed, name = row.split("\t", 2)
            old, name = ("", name) if name else (shown(next(fields)), next(fields))
            stats.append(Stat(shown(name), old, *(int(one) if one.isdecimal() else None for one in (added, removed))))
        return stats

    async def only(self, files: Collection[str], target: Git) -> Self:
        """The part that changes these files, or the files in these folders. A rename goes whole."""
        stats = await self.stats(target)
        chosen = {side for one in stats if any(map(one.is_within, files)) for side in (one.path, one.renamed_from)}
        names = tuple(name for name in self.names if self.worktree.shown(name) in chosen)
        if names == self.names:
            return self
        tree = await with_files_of(self.worktree.git, self.worktree.base, self.tree, set(names).__contains__)
        return evolve(self, tree=tree, names=names, altered=self.altered & set(names), whole=self.whole or self.tree)

    async def takes_back(self) -> list[str]:
        """The files with uncommitted work of the opener's that it returns to the last commit, as `git clean` would."""
        if not (worktree := self.worktree).holds_users_files:
            return []
        differing = {
            entry.name for entry in await differences(worktree.git, "diff-tree", "-r", worktree.head, self.tree)
        }
        return [worktree.shown(name) for name in self.names if name not in differing]

    def times(self) -> dict[str, int]:
        """When each of its files was written."""
        return {name: state.modified for name in self.names if (state := state_of(self.worktree.path / name))}

    async def altered_tests(self) -> tuple[str, ...]:
        """The files in which it changes or deletes an existing test."""
        if not (names := [name for name in self.names if name in self.altered and is_test(name)]):
            return ()
        git, found = self.worktree.git, []
        for name in names[:_MOST_READ]:
            old, new = [
                await git.run("cat-file", "blob", f"{tree}:{name}", check=False, limit=LONGEST_DIFF)
                for tree in (self.worktree.base, self.tree)
            ]
            found += [name] * bool(old.cut or new.cut or new.code or altered_tests(name, old.line, new.line))
        return tuple(map(self.worktree.shown, [*found, *names[_MOST_READ:]]))

    def renew(self, files: Mapping[str, Path]) -> None:
        """Make these versions of its files the newest, in the order of their writing, so that builds redo the same."""
        written = {name: modified for name, modified in self.times().items() if name in files}
        times = {old: new for new, old in enumerate(sorted(set(written.values())), time.time_ns() // 1000)}
        for name, old in written.items():
            with suppress(OSError):
                os.utime(files[name], ns=(times[old] * 1000, times[old] * 1000), follow_symlinks=False)

    async def rechecked(self) -> Self:
        """The same patch, noting any change that the user made in the worktree since it was gathered."""
        if not self.worktree.is_whole:
            return self
        now = await gather(self.worktree)
        later = ("later changes in the worktree",) if now.tree != (self.whole or self.tree) else ()
        return evolve(self, uncarried=(*now.uncarried, *later))


async def gather(worktree: Worktree) -> Patch:
    with within(PATCH_SECONDS, "reading the worktree"):
        async with left_in(worktree) as (now, unlisted):
            entries = await differences(now.git, "diff-tree", "-r", worktree.base, now.tree)
            uncarried = await _uncarried(worktree, now, unlisted)
    altered = frozenset(entry.name for entry in entries if entry.old != ABSENT)
    return Patch(worktree, now.tree, tuple(entry.name for entry in entries), uncarried, altered)


async def _uncarried(worktree: Worktree, now: Staged, unlisted: list[str]) -> tuple[str, ...]:
    shown = worktree.shown
    filled = [name for name in now.submodules if await is_changed(worktree.git, worktree.git_dir, name)]
    ignored = await ignored_groups(now.git, worktree.git_dir) if unlisted else []
    told = tuple(f"{name.removesuffix('/')}/" for name in (*now.repositories, *filled, *ignored))
    hidden = [name for name in unlisted if not f"{name}/".startswith(told)]
    return (
        *(f"{shown(name)} is a nested repository (see {SET_ASIDE} in the worktree)" for name in now.repositories),
        *([f"{SET_ASIDE} holds a nested repository"] if (worktree.path / SET_ASIDE).exists() else []),
        *(f"{shown(name)} is a submodule, and files were written in it" for name in filled),
        *(
            f"{one_line(shown(name), 100)} is out of git's reach: unreadable, too deep, or named .git"
            for name in hidden
        ),
        *(f"{shown(name)} has lines that a git filter hides" for name in await _with_hidden_lines(worktree, now)),
    )


async def _with_hidden_lines(worktree: Worktree, now: Staged) -> list[str]:
    """The files written since the cut that do not come back from git as they are."""
    path, seen = worktree.path, now.scratch / "seen"
    if all(driver.kind != "filter" or driver.name == "lfs" for driver in await now.git.list_drivers()):
        return []
    tracked = (await now.git.run("ls-files", "-z")).names

    def written_since_cut() -> list[str]:
        since = worktree.record.stat().st_mtime_ns
        present = (name for name in tracked if os.path.lexists(f"{path}/{name}"))
        return [name for name in present if os.lstat(f"{path}/{name}").st_ctime_ns >= since]

    def differs(name: str) -> bool:
        return (path / name).read_bytes().splitlines() != (seen / name).read_bytes().splitlines()

    if names := await with_lossy_filter(now.git, await trio.to_thread.run_sync(written_since_cut)):
        await now.git.run("checkout-index", f"--prefix={seen}/", "-z", "--stdin", stdin=joined(names))
    return await trio.to_thread.run_sync(lambda: list(filter(differs, names)))
