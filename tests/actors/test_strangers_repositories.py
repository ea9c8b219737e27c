"""A call that does not ask runs nothing that a repository chose, and shows nothing from outside the checkout."""

import hashlib
import struct

import pytest

from tests.support.calling import calls, one
from tests.support.commands import as_coder, command
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call


def index_of(*names, skip_worktree=False):
    """An index whose blobs do not exist. Git itself would refuse to write some of these names."""
    body = b"DIRC" + struct.pack(">II", 3, len(names))
    for name in sorted(names):
        flags = struct.pack(">HH", 0x4000 | len(name), 0x4000) if skip_worktree else struct.pack(">H", len(name))
        entry = struct.pack(">10I", 0, 0, 0, 0, 0, 0, 0o100644, 0, 0, 0) + b"\x42" * 20 + flags + name.encode()
        body += entry + bytes(8 - len(entry) % 8)
    return body + hashlib.sha1(body).digest()


def lay_out_as_git_directory(folder, settings, index):
    core = "[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\n"
    files = {"HEAD": "ref: refs/heads/main\n", "objects/.keep": "", "refs/.keep": "", "guide.md": "Words.\n"}
    write_files(folder, files | {"config": core + settings, "index": index})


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
