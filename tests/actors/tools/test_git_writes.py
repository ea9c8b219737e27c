import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ivralo.actors import events as e
from tests.support.calling import calls
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call, open_instance, scripted_session


async def one(workspace, tool, answers="y", **arguments):
    async with scripted_session(workspace, {"Begin": [call(tool, **arguments), "Done."]}, answers=answers) as session:
        await session.turn("Begin")
    return session.all(e.CallEnded)[0], session.asked


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def remote(workspace, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(workspace, "remote", "add", "origin", tmp_path / "remote.git")
    return tmp_path / "remote.git"


async def test_a_commit_holds_the_named_paths_and_shows_them_first(workspace):
    write_files(workspace, {"staged.txt": "the user's\n", "*.txt": "star\n", "other.txt": "x", "--all": "dash\n"})
    git(workspace, "add", "staged.txt")
    (workspace / "README.md").unlink()
    (workspace / "link").symlink_to("/etc")
    message = "--amend $(touch x)\n\n# kept"
    paths = ["*.txt", "--all", str(workspace / "README.md"), "link"]
    ended, (asked,) = await one(workspace, "git_commit", message=message, paths=paths)
    assert ended.summary == f"{git(workspace, 'rev-parse', '--short', 'HEAD')}, 4 files"
    assert all(part in asked.detail for part in ("# kept", "+star", "-# Jobs")) and "staged" not in asked.detail
    assert git(workspace, "log", "-1", "--format=%B") == message
    assert git(workspace, "show", "--format=", "--name-only").split() == ["*.txt", "--all", "README.md", "link"]
    assert git(workspace, "status", "--porcelain").splitlines() == ["A  staged.txt", "?? other.txt"]


async def test_with_no_paths_what_is_staged_is_committed(tmp_path):
    git(tmp_path, "init", "-q")
    write_files(tmp_path, {"a": "staged\n"})
    assert "nothing is staged" in (await one(tmp_path, "git_commit", message="First"))[0].text
    git(tmp_path, "add", "a")
    write_files(tmp_path, {"a": "later\n"})
    ended, _ = await one(tmp_path, "git_commit", message="First")
    assert ended.status == "ok" and git(tmp_path, "show", "HEAD:a") == "staged"


async def test_in_a_subfolder_paths_are_relative_to_it(workspace):
    write_files(workspace, {"jobs/new.py": "", "jobs/nightly.py": "", "README.md": ""})
    ended, _ = await one(workspace / "jobs", "git_commit", message="Jobs", paths=["."])
    assert ended.status == "ok" and git(workspace, "status", "--porcelain") == "M README.md"


async def test_a_hook_that_refuses_leaves_everything_as_it_was(workspace, monkeypatch):
    monkeypatch.setenv("IVRALO_API_KEY", "hidden")
    script(workspace / ".git/hooks/pre-commit", 'read answer </dev/tty; echo "lint failed$IVRALO_API_KEY."; exit 1')
    write_files(workspace, {"new.py": "x\n", "README.md": "changed\n"})
    before = git(workspace, "status", "--porcelain", "--branch")
    ended, _ = await one(workspace, "git_commit", message="Try", paths=["."])
    assert ended.status == "error" and "lint failed." in ended.text
    assert git(workspace, "status", "--porcelain", "--branch") == before


async def test_the_users_signing_applies(workspace, tmp_path):
    signature = "-----BEGIN PGP SIGNATURE-----\nsigned\n-----END PGP SIGNATURE-----"
    script(tmp_path / "sign", f"cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo '{signature}'")
    git(workspace, "config", "gpg.program", tmp_path / "sign")
    git(workspace, "config", "commit.gpgSign", "true")
    write_files(workspace, {"a": ""})
    await one(workspace, "git_commit", message="Signed", paths=["a"])
    assert "gpgsig" in git(workspace, "cat-file", "commit", "HEAD")


async def test_only_what_the_dialog_showed_is_committed(workspace):
    def change_then_agree(question):
        write_files(workspace, {"a": "not shown"})
        return "y"

    write_files(workspace, {"a": "shown"})
    ended, _ = await one(workspace, "git_commit", change_then_agree, message="Add", paths=["a"])
    assert "changed while the call waited" in ended.text and git(workspace, "log", "--format=%s") == "Start"


@pytest.mark.parametrize(
    ("paths", "cause"),
    [(["."], ".env is untracked"), (["../x"], "not in the checkout"), (["README.md"], "nothing to commit")],
)
async def test_a_commit_that_makes_no_sense_is_not_asked_about(workspace, paths, cause):
    write_files(workspace, {".env": "KEY=hidden"})
    ended, asked = await one(workspace, "git_commit", message="Add", paths=paths)
    assert cause in ended.text and not asked


async def test_no_repository_and_a_merge_in_progress_are_named(workspace, tmp_path):
    assert "not in a git repository" in (await one(tmp_path, "git_commit", message="x"))[0].text
    assert "not in a git repository" in (await one(tmp_path, "git_push"))[0].text
    git(workspace, "switch", "-qc", "side")
    commit(workspace, {"README.md": "side"})
    git(workspace, "switch", "-q", "main")
    commit(workspace, {"README.md": "main"})
    subprocess.run(["git", "merge", "side"], cwd=workspace, capture_output=True)
    assert "merge is in progress" in (await one(workspace, "git_commit", message="x", paths=["."]))[0].text
    assert "unresolved conflicts" in (await one(workspace, "git_commit", message="x"))[0].text


async def test_a_push_shows_its_commits_runs_hooks_and_never_forces(workspace, remote):
    git(workspace, "push", "-q", "origin", "main")
    head = commit(workspace, {"a": ""}, "Second")
    script(workspace / ".git/hooks/pre-push", "echo hook ran")
    ended, (asked,) = await one(workspace, "git_push")
    assert str(remote) in asked.detail and "Second" in asked.detail and "Start" not in asked.detail
    assert ended.summary == "pushed main to origin" and "hook ran" in ended.text
    git(workspace, "commit", "-q", "--amend", "-m", "Rewritten")
    git(workspace, "config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    ended, _ = await one(workspace, "git_push", remote="origin", branch="main")
    assert "rejected" in ended.text and git(remote, "rev-parse", "main") == head


async def test_a_push_takes_only_names(workspace, remote):
    branches = [call("git_push", branch=name) for name in ("+main", ":main", "main:other", "--all", "main~0", "*")]
    remotes = [call("git_push", remote=name) for name in (str(remote), "--receive-pack=touch x", "--mirror")]
    ended = await calls(workspace, [*branches, *remotes], allow=["git_push"])
    assert all("no local branch" in one.text or "no remote" in one.text for one in ended)
    assert not git(remote, "for-each-ref")


async def test_a_push_that_needs_a_password_fails_at_once(workspace, tmp_path, monkeypatch):
    class Locked(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    script(tmp_path / "ask", "sleep 300")
    monkeypatch.setenv("GIT_ASKPASS", str(tmp_path / "ask"))
    with HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        git(workspace, "remote", "add", "origin", f"http://hidden@127.0.0.1:{server.server_port}/x")
        ended, (asked,) = await one(workspace, "git_push")
        server.shutdown()
    assert "terminal prompts disabled" in ended.text and "hidden" not in asked.detail + ended.text


async def test_an_instance_cannot_commit(workspace):
    script = {
        "Begin": [open_instance("Code", "code-engineer"), "Done."],
        "Code": [call("git_commit", message="x"), "."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert "refused: no git.commit" in session.report(1).text


async def test_a_yes_is_for_the_branch_that_was_shown(workspace):
    def switch_then_agree(question):
        git(workspace, "switch", "-qc", "release")
        return "y"

    write_files(workspace, {"a": "a"})
    ended, (asked,) = await one(workspace, "git_commit", switch_then_agree, message="Add", paths=["a"])
    assert "On branch main" in asked.detail and "changed while the call waited" in ended.text


async def test_settings_add_no_tag_to_a_push_and_move_no_commit(workspace, remote, tmp_path):
    write_files(tmp_path, {"elsewhere/README.md": "not shown"})
    write_files(workspace, {"README.md": "shown"})
    git(workspace, "tag", "-am", "Private", "v1")
    git(workspace, "config", "push.followTags", "true")
    git(workspace, "config", "core.worktree", tmp_path / "elsewhere")
    await one(workspace, "git_commit", message="Change", paths=["README.md"])
    await one(workspace, "git_push")
    assert git(remote, "show", "main:README.md") == "shown" and not git(remote, "tag")


async def test_a_commit_runs_its_filters_and_takes_a_nested_repository(workspace):
    git(workspace, "config", "--global", "filter.up.clean", "tr a-z A-Z")
    write_files(workspace, {".gitattributes": "*.txt filter=up\n", "a.txt": "words\n"})
    head = git(make_repository(workspace / "nested", {"b": "b"}), "rev-parse", "HEAD")
    ended, _ = await one(workspace, "git_commit", message="Add", paths=["."])
    assert ended.status == "ok" and git(workspace, "show", "HEAD:a.txt") == "WORDS"
    assert git(workspace, "rev-parse", "HEAD:nested") == head
