"""Filters whose store, script or key lies outside the sandbox."""

import shutil
import sys

import pytest

from tests.support.calling import one
from tests.support.coding import assert_removed, leaving, run_coder, worktrees
from tests.support.commands import as_coder, command
from tests.support.repository import commit, git, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")
needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")


def use_lfs(workspace):
    git(workspace, "lfs", "install")
    commit(workspace, {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "old"})


@needs_lfs
@pytest.mark.parametrize("scope", ["--local", "--global"])
@pytest.mark.parametrize("store", ["big", "{user}/it's 100%"])
async def test_lfs_content_goes_to_the_configured_store(workspace, home, scope, store):
    git(workspace, "config", scope, "lfs.storage", store := store.format(user=home.parent))
    use_lfs(workspace)
    await run_coder(workspace, leaving({"a.bin": "new", "b.bin": "more"}))
    assert [(workspace / name).read_text() for name in ("a.bin", "b.bin")] == ["new", "more"]
    assert {file.read_text() for file in (workspace / ".git" / store).glob("objects/*/*/*")} == {"old", "new", "more"}
    assert_removed(workspace, home)


@needs_lfs
async def test_a_folder_that_is_no_lfs_store_is_not_written_and_the_work_is_kept(workspace, home):
    def work(worktree):
        git(workspace, "config", "lfs.storage", home.parent / "papers")
        write_files(worktree, {"a.bin": "new"})

    write_files(home.parent, {"papers/thesis": "mine"})
    use_lfs(workspace)
    report = (await run_coder(workspace, work)).report(1)
    assert "not an LFS store" in report.text and (worktrees(home)[0] / "a.bin").read_text() == "new"
    assert (workspace / "a.bin").read_text() == "old"
    assert (await one(workspace, "git_inspect", view="status")).status == "ok"
    assert [file.name for file in (home.parent / "papers").iterdir()] == ["thesis"]


@needs_lfs
async def test_lfs_under_an_unusual_command_loses_nothing(workspace, home):
    def work(worktree):
        for step, arguments in {"process": "filter-process", "clean": "clean %f", "smudge": "smudge %f"}.items():
            git(workspace, "config", f"filter.lfs.{step}", f"env git-lfs {arguments}")
        write_files(worktree, {"a.bin": "new"})

    git(workspace, "config", "lfs.storage", home.parent / "store")
    use_lfs(workspace)
    await run_coder(workspace, work)
    assert (workspace / "a.bin").read_text() == "old" and (worktrees(home)[0] / "a.bin").read_text() == "new"


@pytest.mark.parametrize("clean", ["~/scripts/strip.sh", 'sh "$HOME/scripts/strip.sh"'])
async def test_the_users_own_filter_script_runs_and_sees_no_other_file(workspace, home, clean):
    script = '#!/bin/sh\n. "$(dirname "$0")/lib.sh"\n'
    files = {"scripts/strip.sh": script, "scripts/lib.sh": "sed '/# local$/d'\n"}
    write_files(home.parent, files)
    (home.parent / "scripts/strip.sh").chmod(0o755)
    for key, value in {"clean": clean, "smudge": "cat; cat ~/scripts/note? 2>/dev/null; :", "required": "true"}.items():
        git(workspace, "config", "--global", f"filter.local.{key}", value)
    commit(workspace, {".gitattributes": "*.ini filter=local\n", "app.ini": "a\nb\nc\nd\n"})
    write_files(home.parent, {"scripts/notes": "private"})
    write_files(workspace, {"app.ini": "a\nb\nc\nd\nmine # local\n"})
    await run_coder(workspace, leaving({"app.ini": "A\nb\nc\nd\n"}))
    assert (workspace / "app.ini").read_text() == "A\nb\nc\nd\nmine # local\n"
    assert_removed(workspace, home)


async def test_a_repositorys_filter_is_shown_no_file_of_the_users(workspace, home):
    commit(workspace, {".gitattributes": "*.ini filter=own\n", "app.ini": "a\n"})
    write_files(home.parent, {"notes.sh": "private"})
    git(workspace, "config", "filter.own.smudge", "cat - ~/notes.sh")
    (ended,), _ = await as_coder(workspace, command("cat app.ini"))
    assert ended.text.startswith("a\n") and "private" not in ended.text


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="needs git-crypt")
async def test_a_coders_git_works_without_git_crypts_key(workspace):
    git(workspace, "crypt", "init")
    commit(workspace, {".gitattributes": "*.yml filter=git-crypt diff=git-crypt\n", "a b.yml": "a\n", "c.yml": "c\n"})
    look = "git status --porcelain && git diff --name-only"
    (plain, encrypted), _ = await as_coder(
        workspace, command(f"echo >>README.md; {look}"), command(f"echo more >>c.yml; {look}")
    )
    assert plain.text == " M README.md\nREADME.md\n[Exit code 0.]"
    assert encrypted.text == " M README.md\n M c.yml\nREADME.md\nc.yml\n[Exit code 0.]"
    assert (workspace / "c.yml").read_text() == "c\nmore\n"


async def test_a_filter_finds_no_secret_at_any_depth_and_no_login(workspace):
    looks = "cat; cat local/.env deploy lib/.env; git config remote.origin.url; git stash show -p; true"
    commit(workspace, {".gitattributes": "*.dat filter=f\n", ".gitignore": "local/\n", "a.dat": "a\n", "f.sh": looks})
    write_files(workspace, {"README.md": "hidden"})
    git(workspace, "stash")
    git(workspace, "init", "lib")
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nhidden\n"
    write_files(workspace, {"local/.env": "A=hidden", "lib/.env": "A=hidden", "deploy": key})
    git(workspace, "remote", "add", "origin", "https://me:hidden@shown.test/100%25")
    git(workspace, "config", "filter.f.smudge", "sh f.sh")
    git(workspace, "config", "filter.f.clean", "head -1")
    (ended,), _ = await as_coder(workspace, command("cat a.dat"))
    assert ended.text == "a\nhttps://shown.test/100%25\n[Exit code 0.]"
