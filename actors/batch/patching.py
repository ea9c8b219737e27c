"""A task's patch: what the agent changed, with all that its setup changed taken out again."""

import os
import re
from collections.abc import Collection

from attrs import Factory, define, evolve

from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.listing import find_files
from ivralo.runtime.git.trees import joined, scratch_folder

_DIFF = ("diff-tree", "-p", "--no-ext-diff", "--no-textconv")
_HUNK = re.compile(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_GONE = "000000"

_Lines = tuple[int, int]
"""From and up to, counted from 0."""


async def present_tree(checkout: Checkout, written: Collection[str] = ()) -> str:
    """Of the files that git does not ignore, and those `written`. No filter runs, so Git LFS makes no pointer."""
    async with scratch_folder() as scratch:
        (index := scratch / "index").write_bytes((real := checkout.root / ".git/index").read_bytes())
        os.utime(index, ns=(made := real.stat().st_mtime_ns, made))  # Git distrusts entries as new as the index.
        git = evolve(checkout.git, index=index, filters=False)
        names = {*(await git.run("ls-files", "-z", "-m", "-o", "--exclude-standard")).names}
        for nested in [name for name in names if name.endswith("/")]:
            names.remove(nested)
            names.update(nested + name for name in (await find_files(checkout, checkout.root / nested)).tracked)
        names.update(name for name in written if not name.startswith("../") and (checkout.root / name).is_file())
        if names:
            await git.run(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=joined(sorted(names))
            )
        return (await git.run("write-tree")).line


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
        if not (own := await _changes(git, self.commit, self.prepared)):
            return tree
        rows = []
        for name, (_, mode, _, blob) in (await _changes(git, self.prepared, tree)).items():
            if name in own and own[name][0] == _GONE:
                self.left_out.add(name)
                continue
            if name in own and _GONE not in (mode, own[name][1]):
                blob = await self._merged(git, name, own[name][2], own[name][3], blob) or blob
            rows.append(f"{mode} {blob}\t{name}")
        async with scratch_folder() as scratch:
            await (git := evolve(git, index=scratch / "index")).run("read-tree", self.commit)
            await git.run("update-index", "-z", "--index-info", stdin=joined(rows))
            return (await git.run("write-tree")).line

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


async def _changes(git: Git, old: str, new: str) -> dict[str, list[str]]:
    """For each file its old and new mode, and its old and new object."""
    fields = (await git.run("diff-tree", "-r", "-z", old, new)).names
    return {name: about[1:].split()[:4] for about, name in zip(fields[::2], fields[1::2], strict=True)}


async def _hunks(git: Git, old: str, new: str) -> list[tuple[_Lines, _Lines]]:
    def span(first: bytes, count: bytes) -> _Lines:
        start = int(first) - (count != b"0")
        return start, start + int(count or 1)

    diff = await git.run("diff", "--text", "-U0", "--inter-hunk-context=0", *_DIFF[2:], old, new)
    return [(span(*found[:2]), span(*found[2:])) for found in _HUNK.findall(diff.data)]
