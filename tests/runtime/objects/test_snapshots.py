import pytest

from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.objects.snapshots import Snapshots, version_of
from tests.support.repository import git, make_repository, write_files


def test_content_mode_links_and_absence_come_back(tmp_path):
    snapshots, root = Snapshots(tmp_path / "store"), tmp_path / "root"
    write_files(root, {"a/b/script": b"\0\xff"})
    script, link = root / "a/b/script", root / "link"
    script.chmod(0o750)
    link.symlink_to("nowhere")
    versions = {path: snapshots.take(path) for path in (script, link)}
    assert versions == {path: version_of(path) for path in versions}
    for path in versions:
        snapshots.restore(path, None, root)
    assert list(root.iterdir()) == [] and snapshots.take(script) is None
    for path, version in versions.items():
        snapshots.restore(path, version)
    assert (script.read_bytes(), script.stat().st_mode & 0o777, str(link.readlink())) == (b"\0\xff", 0o750, "nowhere")


def test_restoring_never_writes_through_a_link(tmp_path):
    snapshots = Snapshots(tmp_path / "store")
    write_files(tmp_path, {"saved": "saved", "folder/file": "kept"})
    version = snapshots.take(tmp_path / "saved")
    (tmp_path / "to-file").symlink_to("folder/file")
    (tmp_path / "to-folder").symlink_to("folder")
    snapshots.restore(tmp_path / "to-file", version)
    with pytest.raises(OSError):
        snapshots.restore(tmp_path / "to-folder/file", version)
    assert ((tmp_path / "to-file").read_text(), (tmp_path / "folder/file").read_text()) == ("saved", "kept")


def test_diff(tmp_path):
    snapshots, versions = Snapshots(tmp_path / "store"), []
    for content in (b"a\n", b"b\n", b"\0"):
        write_files(tmp_path, {"f": content})
        versions.append(snapshots.take(tmp_path / "f"))
    assert snapshots.diff("f", *versions[:2]) == "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n"
    assert snapshots.diff("f", None, versions[0]).startswith("--- /dev/null\n")
    assert snapshots.diff("f", *versions[1:]) == "Binary file f differs\n"


async def test_git_runs_no_hook_and_ignores_an_ambient_repository(workspace, tmp_path, monkeypatch):
    write_files(workspace, {".git/hooks/pre-commit": "#!/bin/sh\nexit 1"})
    (workspace / ".git/hooks/pre-commit").chmod(0o755)
    monkeypatch.setenv("GIT_DIR", str(make_repository(tmp_path / "other", {"a": ""}) / ".git"))
    await Git(workspace).run("commit", "--allow-empty", "-F", "-", stdin=b"Ours")
    monkeypatch.delenv("GIT_DIR")
    assert git(workspace, "log", "-1", "--format=%s") == "Ours"
    with pytest.raises(GitError, match="nowhere"):
        await Git(workspace).run("log", "nowhere")


async def test_a_named_git_directory_beats_the_worktrees_own_file(workspace, tmp_path):
    git(workspace, "worktree", "add", "-q", "../tree")
    write_files(tmp_path, {"tree/.git": "gitdir: /nowhere"})
    listed = await Git(tmp_path / "tree/jobs", workspace / ".git/worktrees/tree").run("ls-files", "-z")
    assert listed.names == ["nightly.py"]
