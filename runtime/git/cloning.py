"""Fresh clones that have no way back to their source, and what has changed in one."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from attrs import evolve

from ivralo.runtime.errors import Problem
from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.git.trees import joined, scratch_folder
from ivralo.runtime.redaction import redact

LARGEST_BUNDLE = 1 << 30
_ONLINE = {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
_PATCH = ("diff-tree", "-p", "--binary", "--no-ext-diff", "--no-textconv")


def is_address(repository: str) -> bool:
    return bool(re.match(r"(?!file:)(\w+://|[\w.@-]+:(?!//))", repository))


async def bundle(repository: Path) -> bytes:
    """Its branches and tags. Stashes and uncommitted work stay behind."""
    async with scratch_folder() as scratch:
        # Through a copy, so that no program which the repository's settings name is run.
        await _clone(str(repository), scratch / "copy", "--mirror", "--shared")
        copy = Git(scratch, scratch / "copy", filters=False)
        made = await copy.run(
            "bundle", "create", "-q", "-", "HEAD", "--branches", "--tags", "--remotes", limit=LARGEST_BUNDLE
        )
    if made.cut:
        raise Problem(f"{repository} is over {LARGEST_BUNDLE >> 30} GiB: give an address that the nodes can clone")
    return made.data


async def clone(source: str, ref: str, folder: Path) -> str:
    """Gives the commit that is checked out."""
    await _clone(source, folder, "--no-checkout", "--no-local")
    git = Git(folder)
    if not (commit := await _find(git, f"refs/remotes/origin/{ref}", ref or "HEAD")) and ref:
        for name in ref, f"refs/remotes/{ref}":
            if not commit and not (await git.run("fetch", "-q", "--", "origin", name, check=False, env=_ONLINE)).code:
                commit = await _find(git, "FETCH_HEAD")
    if not commit:
        raise Problem(
            f"the repository has no commit {ref!r:.80}: correct ref" if ref else "the repository has no commit"
        )
    await git.run("reset", "-q", "--hard", commit)
    await git.run("remote", "remove", "origin")
    return commit


async def present_tree(git: Git) -> str:
    """Of the files that git does not ignore."""
    async with scratch_folder() as scratch:
        (index := scratch / "index").write_bytes((real := git.folder / ".git/index").read_bytes())
        os.utime(index, ns=(written := real.stat().st_mtime_ns, written))  # Git distrusts entries as new as the index.
        git = evolve(git, index=index)
        names = (await git.run("ls-files", "-z", "-m", "-o", "--exclude-standard")).names
        await _take(git, [name for name in names if not name.endswith("/")])
        return (await git.run("write-tree")).line


async def patch_since(git: Git, commit: str, prepared: str) -> bytes:
    """What has changed since the tree `prepared`, as a patch for `commit`. Files that only `prepared` has stay out."""
    present = await present_tree(git)
    if (own := await _changed(git, commit, prepared)) and (changed := await _changed(git, prepared, present)):
        async with scratch_folder() as scratch:
            await (git := evolve(git, index=scratch / "index")).run("read-tree", commit)
            await _take(git, changed.keys() - own.keys())
            for name in (name for name in changed if own.get(name, "A") != "A"):
                alone = (await git.run(*_PATCH, prepared, present, "--", name)).data
                if (await git.run("apply", "--cached", "-C0", "--whitespace=nowarn", stdin=alone, check=False)).code:
                    await _take(git, [name])
            present = (await git.run("write-tree")).line
    elif own:
        return b""
    return (await git.run(*_PATCH, commit, present)).data


async def _changed(git: Git, old: str, new: str) -> dict[str, str]:
    """Git's letter for each file."""
    fields = (await git.run("diff-tree", "-r", "-z", "--name-status", old, new)).names if old != new else []
    return dict(zip(fields[1::2], fields[::2], strict=True))


async def _take(git: Git, names: Collection[str]) -> None:
    if names:
        await git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=joined(sorted(names)))


async def _clone(source: str, folder: Path, *options: str) -> None:
    git = Git(Path("/"), filters=False)
    try:
        await git.run("clone", "-q", "--origin", "origin", "--template=", *options, "--", source, folder, env=_ONLINE)
    except GitError as error:
        raise Problem(redact(f"{source} cannot be cloned: {' '.join(str(error).split())}")) from None


async def _find(git: Git, *names: str) -> str:
    for name in (one for one in names if not one.endswith("/")):
        if found := (
            await git.run("rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}", check=False)
        ).line:
            return found
    return ""
