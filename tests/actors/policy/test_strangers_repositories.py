"""A call that does not ask runs nothing that a repository chose, and shows nothing from outside the checkout."""

import os

import pytest

from tests.support.calling import calls, one
from tests.support.commands import as_coder, command
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call
from tests.support.strangers import break_bubblewrap, index_of, lay_out_as_git_directory


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture
def outside(tmp_path):
    write_files(tmp_path, {"outside/diary.txt": "planted words\n"})
    return tmp_path.resolve() / "outside"


async def test_a_folder_laid_out_like_a_git_directory_is_a_plain_folder(workspace, marker):
    remote = f'[remote "origin"]\nurl = .\npromisor = true\nuploadpack = "touch {marker}; false"\n'
    lay_out_as_git_directory(workspace / "docs", remote, index_of(".gitignore", skip_worktree=True))
    commit(workspace, {})
    assert "docs/guide.md" in (await one(workspace, "list_files", path="docs")).text
    assert "guide.md" in (await one(workspace / "docs", "list_files")).text
    assert "No uncommitted changes" in (await one(workspace / "docs", "git_inspect", view="status")).text
    assert not marker.exists()


async def test_a_coders_nested_repository_fetches_nothing(workspace, marker):
    script = f"""git init -q lib && cd lib && echo x >.gitignore && git add .gitignore &&
    git update-index --skip-worktree .gitignore && rm -r .gitignore .git/objects/?? && touch a.txt &&
    git config remote.origin.url . && git config remote.origin.promisor true &&
    git config remote.origin.uploadpack 'touch {marker}; false'"""
    (made, listed), _ = await as_coder(workspace, command(script), call("list_files"))
    assert made.status == "ok" and "lib/a.txt" in listed.text
    assert not marker.exists()


@pytest.mark.parametrize("repository", [".", "nested"])
async def test_an_index_names_no_file_outside(workspace, outside, repository):
    git(workspace, "init", "-q", repository)
    (workspace / repository / "link").symlink_to(outside)
    up = "../" * (1 + (repository != "."))
    names = f"{up}outside/diary.txt", f"{outside}/diary.txt", "link/diary.txt"
    (workspace / repository / ".git/index").write_bytes(index_of(*names))
    for ended in await calls(workspace, call("list_files"), call("search_files", pattern="plant.d")):
        assert ended.status == "ok" and "diary" not in ended.text


async def test_settings_cannot_move_the_work_tree(workspace, outside):
    git(workspace, "config", "core.worktree", str(outside))
    assert "No uncommitted changes" in (await one(workspace, "git_inspect", view="status")).text


@pytest.mark.parametrize("entry", [".", "", "bin", "{workspace}/bin"])
async def test_git_is_never_taken_from_the_workspace(workspace, marker, monkeypatch, entry):
    for name in ("git", "bin/git"):
        write_files(workspace, {name: f"#!/bin/sh\ntouch {marker}\n"})
        (workspace / name).chmod(0o755)
    monkeypatch.setenv("PATH", entry.format(workspace=workspace), prepend=":")
    assert "README.md" in (await one(workspace, "list_files")).text
    assert not marker.exists()


def look(view, **more):
    return call("git_inspect", view=view, **more)


def use_filter(workspace, clean, smudge="cat"):
    commit(workspace, {".gitattributes": "*.ini filter=x\n", "a.ini": "a = 1\n", "b.ini": "b = 1\n"})
    git(workspace, "config", "filter.x.clean", clean)
    git(workspace, "config", "filter.x.smudge", smudge)
    write_files(workspace, {"a.ini": "a = 1\nmine # local\n", "b.ini": "b = 2\n"})


async def test_a_filter_works_confined_and_has_no_key(workspace, marker, monkeypatch):
    monkeypatch.setenv("IVRALO_API_KEY", "hidden")
    use_filter(workspace, f"touch {marker} ran; sed '/# local$/d'; printenv IVRALO_API_KEY; true")
    (diff,) = await calls(workspace, look("diff"))
    assert "+b = 2" in diff.text and "a.ini" not in diff.text and diff.summary == "1 file changed"
    assert not marker.exists() and not (workspace / "ran").exists()


async def test_what_a_filter_prints_is_never_shown(workspace):
    use_filter(workspace, "cat /etc/passwd; cat /etc/passwd >&2")
    for ended in await calls(workspace, look("diff"), look("blame", path="b.ini")):
        assert "b = 2" in ended.text and "root:" not in ended.text


async def test_a_read_skips_filters_that_cannot_be_confined(workspace, marker, tmp_path, monkeypatch):
    break_bubblewrap(tmp_path, monkeypatch)
    use_filter(workspace, f"touch {marker}; cat")
    git(workspace, "config", "filter.x.required", "true")
    for ended in await calls(workspace, look("status"), look("diff")):
        assert "b.ini" in ended.text and "were skipped" in ended.text
    assert not marker.exists()


async def test_a_diff_shows_no_file_that_only_the_index_names(workspace, outside):
    (workspace / ".git/index").write_bytes(index_of("../outside/diary.txt"))
    for ended in await calls(workspace, look("status"), look("diff")):
        assert "git read-tree HEAD" in ended.text and "planted" not in ended.text


@pytest.mark.parametrize("how", ["file", "link", "commondir", "packed-refs"])
async def test_a_git_directory_that_leads_outside_is_private(workspace, outside, how):
    other = make_repository(outside, {}) / ".git"
    if how in ("file", "link"):
        os.rename(workspace / ".git", workspace.parent / "set-aside")
        (workspace / ".git").write_text(f"gitdir: {other}\n") if how == "file" else os.symlink(
            other, workspace / ".git"
        )
    elif how == "commondir":
        (workspace / ".git/commondir").write_text(f"{other}\n")
    else:
        (workspace / ".git/packed-refs").symlink_to(outside / "diary.txt")
    ended = await one(workspace, "git_inspect", view="log")
    assert ended.status == "refused" and "outside the checkout" in ended.text and "planted" not in ended.text


async def test_a_linked_worktree_and_a_submodule_are_not_private(workspace, outside, tmp_path):
    git(workspace, "worktree", "add", "-q", str(tmp_path / "linked"))
    git(
        workspace,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        str(make_repository(outside, {})),
        "lib",
    )
    for folder in (tmp_path / "linked", workspace / "lib"):
        assert (await one(folder, "git_inspect", view="log")).status == "ok"


async def test_blame_passes_over_only_the_checkouts_own_list_of_commits(workspace, outside):
    commit(workspace, {"a.py": "x=1\n"})
    tidying = commit(workspace, {"a.py": "x = 1\n"})
    write_files(workspace, {".git-blame-ignore-revs": tidying})
    for name in (".git-blame-ignore-revs", outside / "diary.txt"):
        git(workspace, "config", "--add", "blame.ignoreRevsFile", str(name))
    ended = await one(workspace, "git_inspect", view="blame", path="a.py")
    assert "x = 1" in ended.text and tidying[:7] not in ended.text


async def test_a_stashed_key_with_a_plain_name_is_not_shown(workspace):
    write_files(workspace, {"deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\nplanted\n"})
    git(workspace, "stash", "-qu")
    steps = (
        look("show", ref="stash^3"),
        look("show", ref="stash^3:deploy"),
        look("blame", ref="stash^3", path="deploy:2"),
    )
    patch, *files = await calls(workspace, *steps)
    assert "deploy" in patch.text and "planted" not in patch.text
    assert [ended.status for ended in files] == ["refused"] * 2


async def test_a_partial_clone_has_a_log_and_fetches_nothing(workspace, tmp_path):
    commit(workspace, {"a.py": "one\n"}, "Add a")
    commit(workspace, {"a.py": "two\n"}, "Change a")
    git(workspace, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", f"file://{workspace}", "partial")
    log, show = await calls(tmp_path / "partial", look("log", path="a.py"), look("show", ref="HEAD~1"))
    assert "Add a" in log.text and "partial clone" in show.text


async def test_a_read_that_hangs_is_stopped(workspace, monkeypatch):
    monkeypatch.setattr("ivralo.runtime.git.git._READING_SECONDS", 0.5)
    os.mkfifo(workspace / ".gitignore")
    assert "was stopped after" in (await one(workspace, "list_files")).text
