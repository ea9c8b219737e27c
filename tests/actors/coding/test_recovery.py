"""Nothing that a dead or suspended ivralo left keeps another from starting."""

import fcntl
import os
import shutil
from contextlib import closing

import pytest
import trio

from ivralo.actors import events as e
from ivralo.actors.coding import kept, recovery
from ivralo.actors.record.archive import Archive
from ivralo.runtime.git import claims
from ivralo.runtime.git.repository import find_repository
from ivralo.runtime.git.worktrees import Worktree, cut, find_worktrees
from tests.support.coding import assert_kept, assert_removed, leaving, run_coder, worktrees
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import scripted_session
from tests.support.server import run_ivralo


async def abandon(workspace, home):
    """A worktree with work in it, as a killed ivralo leaves it."""
    await run_coder(workspace, leaving({"a": "a"}), answers="n")
    worktree = find_worktrees(home)[-1]
    write_files(worktree.path, {"late.txt": "late"})
    return worktree


def claim(home, *abandoned):
    for worktree in abandoned:
        worktree.claim(home).write_text(worktree.to_json())


async def notices(workspace):
    async with scripted_session(workspace, {"Hello": ["Hi."]}) as session:
        assert (await session.turn("Hello")).answer == "Hi."
    return "\n".join(event.text for event in session.all(e.Notice))


def dig(folder, depth):
    descriptor = os.open(folder, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("deep", dir_fd=descriptor)
        descriptor, outer = os.open("deep", os.O_RDONLY, dir_fd=descriptor), descriptor
        os.close(outer)
    os.close(descriptor)


async def test_a_cache_of_any_depth_goes_with_its_worktree(workspace, home):
    def work(worktree):
        write_files(worktree, {".venv/pyvenv.cfg": "", "a": "a"})
        dig(worktree / ".venv", 1200)

    commit(workspace, {".gitignore": ".venv/\n"})
    assert "Changed: a\n" in (await run_coder(workspace, work)).report(1).text
    assert_removed(workspace, home)


async def test_a_pipe_that_git_would_read_hangs_nothing(workspace, home):
    def work(worktree):
        os.mkfifo(worktree / "jobs/.gitignore")
        write_files(worktree, {"a": "a"})

    assert "Changed: a\n" in (await run_coder(workspace, work)).report(1).text


@pytest.mark.parametrize("name", ["odd.worktree", ".ivralo-odd.rewrite"])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda place: place.write_bytes(b"\xff[1]")])
async def test_a_damaged_claim_is_named_once(workspace, home, name, make):
    (home / "pending").mkdir()
    make(home / "pending" / name)
    assert "damaged" in await notices(workspace)
    assert await notices(workspace) == ""


async def test_a_worktree_that_fails_is_named_and_the_others_are_recovered(workspace, home, tmp_path):
    odd, sound = await abandon(workspace, home), await abandon(workspace, home)
    claim(home, odd, sound)
    (odd.git_dir / "index").write_text("damaged")
    other = make_repository(tmp_path / "other", {"a": "a"})
    told = await notices(other)
    assert f"{odd.name} could not be tidied" in told and f"its worktree is kept: {sound.path}" in told
    assert (odd.path / "late.txt").exists() and git(workspace, "show", f"{sound.ref}:late.txt") == "late"
    assert await notices(other) == ""


async def test_the_copy_in_which_an_earlier_version_ran_a_check_is_removed(workspace, home):
    worktree = Worktree.new(home, await find_repository(workspace), workspace, "check", "")
    await cut(worktree, home)
    write_files(worktree.path, {"by-product": "x"})
    worktree.claim(home).parent.mkdir(exist_ok=True)
    claim(home, worktree)
    assert await notices(workspace) == ""
    assert_removed(workspace, home)


async def test_a_filter_that_hangs_delays_one_start_and_loses_nothing(workspace, home, monkeypatch):
    worktree = await abandon(workspace, home)
    claim(home, worktree)
    write_files(worktree.path, {".gitattributes": "*.txt filter=slow\n"})
    git(workspace, "config", "filter.slow.clean", "sleep 1000")
    monkeypatch.setattr(recovery, "RECOVERY_SECONDS", 1.0)
    assert worktree.name in await notices(workspace)
    assert await notices(workspace) == ""
    git(workspace, "config", "filter.slow.clean", "cat")
    with closing(Archive(home)) as archive:
        await kept.apply(home, archive, worktree.name, lambda _: True, print)
    assert (workspace / "late.txt").exists()


async def test_a_worktree_whose_repository_is_gone_stays_listed(workspace, home):
    claim(home, worktree := await abandon(workspace, home))
    shutil.rmtree(workspace)
    listing = run_ivralo("worktrees", cwd=home)
    assert listing.returncode == 0 and str(worktree.path) in listing.stdout and "no longer at" in listing.stdout
    applied = run_ivralo("worktrees", "apply", worktree.name, cwd=home)
    assert applied.returncode == 1 and f"still in {worktree.path}" in applied.stderr and worktrees(home)


async def test_a_suspended_writer_holds_up_only_its_own_repository_and_is_named(workspace, home, tmp_path, monkeypatch):
    work = leaving({"b": "b"})
    monkeypatch.setattr(claims, "LOCK_SECONDS", 0.05)
    async with claims.locked(home, "rewriting", workspace):
        (lock,) = home.glob("locks/rewriting-*")
    await trio.Path(lock).write_text("4242 held")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        other = make_repository(tmp_path.resolve() / "other", {"a": "a"})
        assert "Changed: b\n" in (await run_coder(other, work)).report(1).text
        report = (await run_coder(workspace, work)).report(1)
    assert "another ivralo (process 4242) is busy" in report.text
    assert_kept(workspace, home, report)
