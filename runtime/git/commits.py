"""What a commit or a push would hold. Finding out changes no index or branch, and runs nothing unconfined."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import trio
from attrs import evolve, frozen

from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.git.git_programs import read_settings
from ivralo.runtime.git.trees import stage, with_index_copy
from ivralo.runtime.programs import find_program, repository_top
from ivralo.runtime.text import count

_SHOWN_BYTES = 1 << 20
_SHOWN_COMMITS = 200
_NAMES_AT_ONCE = 200
_MARKER = r"^((<{7,}|>{7,}) |(<{7}|>{7})[[:space:]]*$)"


@frozen
class Commit:
    top: Path
    program: tuple[str, ...]
    paths: tuple[str, ...]
    """From the top of the repository, like all the names here."""
    content: bytes
    """The files' names, modes and ids, before and after."""
    shown: str
    files: int
    untracked: tuple[str, ...]
    conflicted: tuple[str, ...]
    """The files that hold conflict markers."""


@frozen
class Push:
    program: tuple[str, ...]
    addresses: tuple[str, ...]
    remote: str
    branch: str
    shown: str
    """It names the addresses and each commit, so it changes whenever the push would."""


async def plan_commit(checkout: Checkout, paths: Sequence[str]) -> Commit:
    """Plan a commit of `paths` as they now are, or with none, of what is staged."""
    git = _at_top(checkout)
    paths = [os.path.relpath(checkout.root / path, git.folder) for path in paths]
    index = git.folder / (await git.run("rev-parse", "--git-path", "index")).line
    if paths and (await git.run("rev-parse", "-q", "--verify", "MERGE_HEAD", check=False)).data:
        raise Problem("a merge is in progress, and git commits that only whole: stage the files, and give no paths")
    if (await git.run("ls-files", "--unmerged", limit=1)).data:
        raise Problem("some files have unresolved conflicts: resolve and stage them first")
    head = await git.run("rev-parse", "-q", "--verify", "HEAD", check=False)
    base = head.line or (await git.run("hash-object", "-t", "tree", "--stdin")).line
    untracked = (await git.run("ls-files", "-z", "-o", "--exclude-standard", "--", *paths)).names if paths else []
    untracked = [name.removesuffix("/") for name in untracked]
    await trio.to_thread.run_sync(_refuse_secrets, checkout, [git.folder / name for name in untracked])
    async with with_index_copy(git, index) as (copy, _):
        if paths:
            try:
                await _stage(copy, paths, untracked)
            except GitError:
                # A filter may need more than its sandbox gives. The commit itself still runs it.
                await _stage(copy := evolve(copy, filters=False), paths, untracked)
        diff = ("diff", "--cached", "--no-ext-diff", "--no-textconv", "--no-relative", base)
        content = (await copy.run(*diff, "--raw", "--no-abbrev", "--", *paths)).data
        patch = await copy.run(*diff, "--stat=100", "--patch", "--", *paths, limit=_SHOWN_BYTES)
        names = (await copy.run(*diff, "--name-only", "-z", "--", *paths)).names
        conflicted = await with_markers(copy, names, staged=not paths)
    if not content:
        raise Problem(
            "nothing to commit: those paths are unchanged, ignored or missing. git_inspect status shows what changed"
            if paths
            else "nothing is staged: give the files to commit as paths"
        )
    branch = (await git.run("branch", "--show-current")).line
    shown = f"On branch {branch}\n" if branch else "On no branch\n"
    shown += patch.data.decode(errors="replace") + "\n[The rest of the diff is left out.]" * patch.cut
    program = (*await _users_git(git), "commit")
    return Commit(git.folder, program, tuple(paths), content, shown, content.count(b"\n"), tuple(untracked), conflicted)


async def plan_push(checkout: Checkout, remote: str, branch: str) -> Push:
    """Plan a push of a local branch to its namesake on a configured remote: never to an address or a refspec."""
    git = _at_top(checkout)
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
    # Settings may add tags and submodules' commits, which the dialog does not show.
    program = (*await _users_git(git), "push", "--no-follow-tags", f"--recurse-submodules={await _submodule_mode(git)}")
    return Push(program, tuple(addresses), remote, branch, f"{title}\n{log.data.decode(errors='replace')}")


def without_logins(text: str) -> str:
    """The text with no login in its addresses. A remote's may hold a token."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _at_top(checkout: Checkout) -> Git:
    if (top := repository_top(checkout.root)) is None:
        raise Problem(f"{checkout.root} is not in a git repository: run git init there first")
    return Git(top, origin=checkout.workspace, reading=True)


async def _users_git(git: Git) -> tuple[str, ...]:
    """Git with its hooks and signing, on the very repository and files that the plan is of."""
    if (program := find_program("git", git.folder)) is None:
        raise Problem("git is not installed, or not on PATH: install it")
    is_moved = any(setting.key == "core.worktree" for setting in await read_settings(git))
    return (program, "-C", str(git.folder), *([f"--work-tree={git.folder}"] if is_moved else []))


async def _submodule_mode(git: Git) -> str:
    """Where settings would push submodules too, git only checks that they have been pushed."""
    values = {setting.key: setting.value for setting in await read_settings(git)}
    wanted = values.get("push.recursesubmodules", values.get("submodule.recurse", "no"))
    return "no" if wanted.lower() in ("no", "false", "off", "0") else "check"


async def _stage(git: Git, paths: Sequence[str], untracked: Sequence[str]) -> None:
    await stage(git, [*(await git.run("ls-files", "-z", "-m", "--", *paths)).names, *untracked])


async def with_markers(git: Git, names: Sequence[str], staged: bool) -> tuple[str, ...]:
    """Those with conflict markers. Unless `staged`, the files themselves are read, since a filter may encrypt them."""
    where = ("--cached",) if staged else ("--untracked", "--no-exclude-standard")
    search = ("grep", *where, "--text", "--no-textconv", "--no-color", "-lzE", _MARKER, "--")
    found = []
    for start in range(0, len(names), _NAMES_AT_ONCE):
        found += (await git.run(*search, *names[start : start + _NAMES_AT_ONCE], check=False)).names
    return tuple(found)


def _refuse_secrets(checkout: Checkout, untracked: Sequence[Path]) -> None:
    for place in untracked:
        if checkout.in_home(place) or looks_secret(place):
            name = checkout.name(place)
            raise Refusal(f"{name} is untracked and may hold secrets: leave it out, or have the user stage it")
