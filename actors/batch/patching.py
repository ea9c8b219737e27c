"""A task's patch: what the agent changed, with all that its setup changed taken out again."""

import re
from collections.abc import Collection

from attrs import Factory, define, evolve

from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.listing import find_files
from ivralo.runtime.git.trees import ABSENT, differences, stage, staged, with_entries

_DIFF = ("diff-tree", "-p", "--no-ext-diff", "--no-textconv")
_HUNK = re.compile(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")

_Lines = tuple[int, int]
"""From and up to, counted from 0."""


async def present_tree(checkout: Checkout, written: Collection[str] = ()) -> str:
    """Of the files that git does not ignore, and those `written`. No filter runs, so Git LFS makes no pointer."""
    if not ((root := checkout.root) / ".git/index").exists():
        raise Problem("git's index is gone")  # Tracked files that git ignores would pass for deleted.
    async with staged(evolve(checkout.git, git_dir=root / ".git", work_tree=root, filters=False)) as now:
        names = [*now.submodules, *(name for name in written if not name.startswith("../") and (root / name).is_file())]
        for nested in now.repositories:
            names += [f"{nested}/{name}" for name in (await find_files(checkout, root / nested)).tracked]
        await stage(now.git, names)
        return (await now.git.run("write-tree")).line


@define
class Patcher:
    commit: str
    prepared: str
    """The tree after the setup."""
    left_out: set[str] = Factory(set)
    """The setup's own files that the agent changed."""
    mixed: set[str] = Factory(set)
    """Files in which both changed the same lines. The patch has them whole."""

    async def patch(self, git: Git, start: str, end: str) -> bytes:
        """Between two trees that grew from `prepared`."""
        trees = [await self._without_setup(git, tree) for tree in (start, end)]
        return (await git.run(*_DIFF, "--binary", *trees)).data

    async def _without_setup(self, git: Git, tree: str) -> str:
        if tree == self.prepared:
            return self.commit
        own = {entry.name: entry for entry in await differences(git, "diff-tree", "-r", self.commit, self.prepared)}
        if not own:
            return tree
        entries = []
        for entry in await differences(git, "diff-tree", "-r", self.prepared, tree):
            if (setups := own.get(entry.name)) and setups.old == ABSENT:
                self.left_out.add(entry.name)
                continue
            if setups and ABSENT not in (entry.new, setups.new):
                merged = await self._merged(git, entry.name, setups.old_id, setups.new_id, entry.new_id)
                entry = evolve(entry, new_id=merged or entry.new_id)
            entries.append(entry)
        return await with_entries(git, self.commit, entries)

    async def _merged(self, git: Git, name: str, first: str, prepared: str, last: str) -> str:
        """Git's own merge would call changes to neighbouring lines a conflict."""
        setups, agents = await _hunks(git, first, prepared), await _hunks(git, prepared, last)
        lines, new = [
            re.findall(rb"[^\n]*\n|[^\n]+", (await git.run("cat-file", "blob", one)).data) for one in (first, last)
        ]
        for (start, end), taken in reversed(agents):
            if any(start < to and end > since for _, (since, to) in setups):
                self.mixed.add(name)
                return ""
            shift = sum((old[1] - old[0]) - (to - since) for old, (since, to) in setups if to <= start)
            lines[start + shift : end + shift] = new[slice(*taken)]
        return (await git.run("hash-object", "-w", "--stdin", "--no-filters", stdin=b"".join(lines))).line


async def _hunks(git: Git, old: str, new: str) -> list[tuple[_Lines, _Lines]]:
    def span(first: bytes, count: bytes) -> _Lines:
        start = int(first) - (count != b"0")
        return start, start + int(count or 1)

    diff = await git.run("diff", "--text", "-U0", "--inter-hunk-context=0", *_DIFF[2:], old, new)
    return [(span(*found[:2]), span(*found[2:])) for found in _HUNK.findall(diff.data)]
