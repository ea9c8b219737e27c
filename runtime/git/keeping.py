"""Keeping a worktree for the user. Only now does anything of it enter their repository."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve

from ivralo.runtime.errors import Refusal
from ivralo.runtime.files.folders import delete
from ivralo.runtime.git.patches import Patch
from ivralo.runtime.git.trees import Staged, commit, differences, point, with_files_of
from ivralo.runtime.git.worktrees import SET_ASIDE, Worktree, as_recorded, left_in, save_record, write_anew, write_link

_RULE_FILES = (".gitignore", ".gitattributes")


async def keep(worktree: Worktree, landed: Patch | None = None) -> tuple[str, ...]:
    """Commit its files on its detached HEAD, so that plain `git worktree remove` takes it and loses nothing.

    The user's uncommitted files that the coder did not change are taken out first, so that no ref leads to them.
    A part of its change that has `landed` is no longer in its patch afterwards.

    Gives a remark if that needs a filter which may not run. The files then stay uncommitted: stored without it, they
    would come out wrong, and git-crypt's would lie in the repository as plain text.
    """
    worktree = as_recorded(worktree)
    git = evolve(worktree.plain_git, objects=worktree.objects)
    try:
        async with left_in(worktree) as (now, _):
            await trio.to_thread.run_sync(_tidy, worktree, now.repositories, now.submodules)
            if worktree.holds_users_files:
                # A keep that was cut short goes on with the same commit.
                worktree = worktree if worktree.reduced else await _reduce(worktree, now)
                await now.git.run("read-tree", "--reset", "-u", "--no-recurse-submodules", head := worktree.reduced)
            else:
                await _publish(worktree, head := await commit(git, now.tree, "HEAD", _title(worktree)))
            await point(git, "HEAD", head)
            await trio.to_thread.run_sync(shutil.copy2, now.scratch / "index", worktree.git_dir / "index.kept")
            (worktree.git_dir / "index.kept").replace(worktree.git_dir / "index")
    except Refusal:
        await trio.to_thread.run_sync(_tidy, worktree, [], [])
        return ("Its files are in no commit, because a git filter that they need was not approved",)
    if worktree.head:
        save_record(evolve(worktree, head=""))
    await delete(worktree.private)
    if landed:
        await _leave_the_rest(landed)
    return ()


async def _leave_the_rest(landed: Patch) -> None:
    git, worktree = landed.worktree.plain_git, as_recorded(landed.worktree)
    tree = await with_files_of(git, worktree.base, "HEAD", set(landed.names).__contains__)
    base = await commit(git, tree, worktree.base, "Land a part of the patch")
    head = await commit(git, "HEAD^{tree}", base, _title(worktree))
    await point(git, worktree.ref, head)
    await point(git, "HEAD", head)
    save_record(evolve(worktree, base=base))


async def _reduce(worktree: Worktree, now: Staged) -> Worktree:
    """Record a base and a commit that differ by the same patch, and from the user's commit only where it does."""
    git = now.git
    touched = {entry.name for entry in await differences(git, "diff-tree", "-r", worktree.base, now.tree)}

    def wanted(name: str) -> bool:
        return name in touched or os.path.basename(name) in _RULE_FILES

    before, after = [
        await with_files_of(git, worktree.head, side, wanted, gone=True) for side in (worktree.base, now.tree)
    ]
    base = await commit(git, before, worktree.head, "Start a coder from the present files")
    await _publish(worktree, head := await commit(git, after, base, _title(worktree)))
    # Before any file is taken out, which against the old base would pass for the coder's deletion.
    save_record(worktree := evolve(worktree, base=base, reduced=head))
    return worktree


async def _publish(worktree: Worktree, head: str) -> None:
    """Put the commit in the user's repository, under the worktree's ref."""
    if worktree.head:
        wanted = f"{head}\n^{worktree.head}\n".encode()
        pack = await worktree.git.run("pack-objects", "--revs", "--stdout", "--local", "--quiet", stdin=wanted)
        await worktree.plain_git.run("unpack-objects", "-q", stdin=pack.data)
    await point(worktree.plain_git, worktree.ref, head)


def _title(worktree: Worktree) -> str:
    return f"Keep the work of {worktree.name}"


def _tidy(worktree: Worktree, repositories: list[str], submodules: list[str]) -> None:
    aside, link = worktree.path / SET_ASIDE, worktree.path / ".git"
    nested = repositories + [name for name in submodules if os.path.lexists(worktree.path / name / ".git")]
    if link.is_dir() and not link.is_symlink():
        nested.append(".git")
    if nested:
        if aside.is_symlink() or aside.is_file():
            aside.rename(f"{aside}-{os.urandom(2).hex()}")
        aside.mkdir(exist_ok=True)
        write_anew(aside / ".gitignore", b"*\n")
    for name in nested:
        (worktree.path / name).rename(aside / f"{Path(name).name}-{os.urandom(2).hex()}")
        if name in submodules:
            (worktree.path / name).mkdir()
    write_link(worktree)
    # A killed git leaves its locks, and no other process works on this worktree.
    for lock in (*worktree.git_dir.glob("*.lock"), worktree.common_dir / f"{worktree.ref}.lock"):
        with suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()
