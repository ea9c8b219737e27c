"""What a commit or a push would hold. Finding out changes neither the index nor a branch."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve, frozen

from ivralo.runtime.checkout.checkout import Checkout
from ivralo.runtime.checkout.git import Git, GitError
from ivralo.runtime.checkout.secrets import looks_secret
from ivralo.runtime.checkout.trees import joined
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.text import count

_SHOWN_BYTES = 1 << 20
_SHOWN_COMMITS = 200


@frozen
class Commit:
    content: bytes
    """The files' names, modes and ids, before and after."""
    shown: str
    files: int
    untracked: tuple[str, ...]


@frozen
class Push:
    remote: str
    branch: str
    shown: str
    """It names the addresses and each commit, so it changes whenever the push would."""


async def plan_commit(checkout: Checkout, paths: Sequence[str]) -> Commit:
    """Of `paths` as they now are, or with none, of what is staged."""
    git = checkout.git
    index = git.folder / await _ask_repository(git, "--git-path", "index")
    if paths and (await git.run("rev-parse", "-q", "--verify", "MERGE_HEAD", check=False)).data:
        raise Problem("a merge is in progress, and git commits that only whole: stage the files, and give no paths")
    if (await git.run("ls-files", "--unmerged", limit=1)).data:
        raise Problem("some files have unresolved conflicts: resolve and stage them first")
    head = await git.run("rev-parse", "-q", "--verify", "HEAD", check=False)
    base = head.line or (await git.run("hash-object", "-t", "tree", "--stdin")).line
    untracked = (await git.run("ls-files", "-z", "-o", "--exclude-standard", "--", *paths)).names if paths else []
    await trio.to_thread.run_sync(_refuse_secrets, checkout, untracked)
    with tempfile.TemporaryDirectory() as folder:
        copy = evolve(git, index=Path(folder, "index"))
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, index, Path(folder, "index"))
        if paths and (changed := (await git.run("ls-files", "-z", "-m", "--", *paths)).names + untracked):
            await copy.run("add", "-A", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=joined(changed))
        diff = ("diff", "--cached", "--no-ext-diff", "--no-textconv", "--no-relative", base)
        content = (await copy.run(*diff, "--raw", "--no-abbrev", "--", *paths)).data
        patch = await copy.run(*diff, "--stat=100", "--patch", "--", *paths, limit=_SHOWN_BYTES)
    if not content:
        raise Problem(
            "nothing to commit: those paths are unchanged, ignored or missing. git_inspect status shows what changed"
            if paths
            else "nothing is staged: give the files to commit as paths"
        )
    shown = patch.data.decode(errors="replace") + "\n[The rest of the diff is left out.]" * patch.cut
    return Commit(content, shown, content.count(b"\n"), tuple(untracked))


async def plan_push(git: Git, remote: str, branch: str) -> Push:
    """Only a local branch, to the branch of that name on a configured remote: never an address or a refspec."""
    await _ask_repository(git, "--git-dir")
    if branch in ("", "HEAD"):
        branch = (await git.run("branch", "--show-current")).line
        if not branch:
            raise Problem("HEAD is not on a branch: name the branch to push")
    tip = await git.run("show-ref", "--verify", "--hash", f"refs/heads/{branch}", check=False)
    if tip.code:
        raise Problem(f"there is no local branch {branch!r:.80} with a commit: give a branch's name, and nothing more")
    remotes = (await git.run("remote")).line.splitlines()
    if not remote:
        usual = await git.run("for-each-ref", "--format=%(push:remotename)", f"refs/heads/{branch}")
        remote = usual.line if usual.line in remotes else remotes[0] if len(remotes) == 1 else "origin"
    if remote not in remotes:
        known = f"Use one of: {', '.join(remotes)}" if remotes else "The user can add one with git remote add"
        raise Problem(f"this repository has no remote {remote!r:.80}. {known}")
    addresses = (await git.run("remote", "get-url", "--push", "--all", "--", remote)).line.splitlines()
    there = await git.run("show-ref", "--verify", "--hash", f"refs/remotes/{remote}/{branch}", check=False)
    span = (tip.line, "--not", there.line or f"--remotes={remote}", "--")
    total = int((await git.run("rev-list", "--count", *span)).line)
    log = await git.run("log", f"-{_SHOWN_COMMITS}", "--format=%h %s", *span)
    where = without_logins(", ".join(addresses))
    title = f"{branch} at {tip.line[:12]} to {remote} ({where}), with {count(total, 'commit')} new since the last fetch"
    return Push(remote, branch, f"{title}\n{log.data.decode(errors='replace')}")


def without_logins(text: str) -> str:
    """A remote's address may hold a token."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


async def _ask_repository(git: Git, *question: str) -> str:
    try:
        return (await git.run("rev-parse", *question)).line
    except GitError as error:
        if "not a git repository" not in str(error):
            raise
        raise Problem(f"{git.folder} is not in a git repository: run git init there first") from None


def _refuse_secrets(checkout: Checkout, untracked: Sequence[str]) -> None:
    for name in untracked:
        if checkout.in_home(checkout.root / name) or looks_secret(checkout.root / name):
            raise Refusal(f"{name} is untracked and may hold secrets: leave it out, or have the user stage it")
