"""Fresh clones that have no way back to their source, and bundles to make them from."""

import re
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.git.claims import within
from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.git.trees import scratch_folder
from ivralo.runtime.redaction import redact

LARGEST_BUNDLE = 1 << 30
_ONLINE = {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
_CLONE_SECONDS = 1800


def is_address(repository: str) -> bool:
    return bool(re.match(r"(?!file:)(\w+://|[\w.@-]+:(?!//))", repository))


async def bundle(repository: Path) -> bytes:
    """The repository's branches and tags for `unbundle`. Stashes and uncommitted work stay behind."""
    async with scratch_folder() as scratch:
        # Through a copy, so that no program which the repository's settings name is run.
        await _clone(str(repository), scratch / "copy", "--mirror", "--shared")
        copy = Git(scratch, scratch / "copy", filters=False)
        made = await copy.run(
            "bundle", "create", "-q", "-", "HEAD", "--branches", "--tags", "--remotes", limit=LARGEST_BUNDLE
        )
        shallow = file.read_bytes() if (file := scratch / "copy/shallow").exists() else b""
    if made.cut:
        raise Problem(f"{repository} is over {LARGEST_BUNDLE >> 30} GiB: give an address that the nodes can clone")
    return shallow + b"\0" + made.data


async def unbundle(data: bytes, folder: Path) -> Path:
    """Unpack what `bundle` made, and give a place to clone from. Git's format cannot say where a history is cut."""
    shallow, _, data = data.partition(b"\0")
    (file := folder / "bundle").write_bytes(data)
    if not shallow:
        return file
    await Git(Path("/"), filters=False).run(
        "init", "-q", "--bare", bare := folder / "source", env={"GIT_DIR": str(bare)}
    )
    (bare / "shallow").write_bytes(shallow)
    await Git(folder, bare, filters=False).run("fetch", "-q", file, "+refs/*:refs/*", "HEAD:refs/sent", env=_ONLINE)
    await Git(folder, bare, filters=False).run("update-ref", "--no-deref", "HEAD", "refs/sent")
    return bare


async def clone(source: str, ref: str, folder: Path) -> str:
    """Clone `source` into `folder` with no remote, check out `ref`, and give its commit."""
    await _clone(source, folder, "--no-checkout", "--no-local")
    git = Git(folder, filters=False)

    async def fetched(name: str) -> str:
        failed = (await git.run("fetch", "-q", "--", "origin", name, check=False, env=_ONLINE)).code
        return "" if failed else await _find(git, "FETCH_HEAD")

    # In the clone, `origin/main` is the source's own `main`, and not what the source calls so.
    commit = await _find(git, f"refs/remotes/origin/{ref}" if ref else "HEAD")
    commit = commit or (await fetched(f"refs/remotes/{ref}") if "/" in ref else "")
    commit = commit or (ref and (await _find(git, ref) or await fetched(ref)))
    if not commit:
        raise Problem(
            f"the repository has no commit {ref!r:.80}: correct ref" if ref else "the repository has no commit"
        )
    await git.run("reset", "-q", "--hard", commit)
    await git.run("remote", "remove", "origin")
    return commit


async def _clone(source: str, folder: Path, *options: str) -> None:
    git = Git(Path("/"), filters=False)
    try:
        with within(_CLONE_SECONDS, "cloning"):
            await git.run(
                "clone", "-q", "--origin", "origin", "--template=", *options, "--", source, folder, env=_ONLINE
            )
    except GitError as error:
        raise Problem(redact(f"{source} cannot be cloned: {' '.join(str(error).split())}")) from None


async def _find(git: Git, name: str) -> str:
    return (await git.run("rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}", check=False)).line
