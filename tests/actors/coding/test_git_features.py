"""Coders with git's filters and formats, where filters can be confined and where they cannot."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ivralo.actors import events as e
from ivralo.runtime.git.claims import pending
from ivralo.runtime.git.worktrees import find_worktrees
from tests.support.coding import assert_kept, assert_removed, coder, git_state, leaving, run_coder, worktrees, write
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import all_results, call, last_result, scripted_session
from tests.support.server import run_ivralo
from tests.support.terminal import open_terminal

LINES = "".join(f"{number}\n" for number in range(1, 10))
TOP, FOOT = LINES.replace("1", "one"), LINES.replace("9", "nine")
BOTH = TOP.replace("9", "nine")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def no_sandbox(tmp_path_factory, monkeypatch):
    """A bubblewrap that cannot start, as in a container."""
    folder = tmp_path_factory.mktemp("bin")
    write_files(folder, {"bwrap": "#!/bin/sh\nexit 1\n"})
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.fixture(params=[pytest.param("confined", marks=needs("bwrap")), "unconfined"])
def questions(request):
    """The kinds of the questions that a coder brings in a repository with a filter."""
    if request.param == "confined":
        return ["patch"]
    request.getfixturevalue("no_sandbox")
    return ["git", "patch"]


@pytest.fixture
def ran(workspace, tmp_path, no_sandbox):
    """The workspace gets a filter for `list.txt`, which makes this file when it runs."""
    marker = tmp_path / "ran"
    write_files(workspace, {"swap.sh": f"touch {marker}; tr a-z n-za-m"})
    for step in ("clean", "smudge"):
        git(workspace, "config", f"filter.swap.{step}", "sh swap.sh")
    commit(workspace, {".gitattributes": "*.txt filter=swap\n", "list.txt": LINES})
    marker.unlink()
    return marker


@needs("git-lfs")
async def test_lfs_files_land_as_content_and_never_as_pointers(workspace, home, questions):
    def work(worktree):
        assert (worktree / "a.bin").read_text() == "a"
        write_files(worktree, {".gitattributes": rules + rules.replace("bin", "dat"), "a.bin": "A", "b.bin": "B"})
        write_files(worktree, {"c.dat": "C"})

    git(workspace, "lfs", "install", "--local")
    rules = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    commit(workspace, {".gitattributes": rules, "a.bin": "a", "b.bin": "b"})
    write_files(workspace, {"b.bin": "mine"})
    session = await run_coder(workspace, work)
    assert [question.kind for question in session.asked] == questions
    assert [(workspace / name).read_text() for name in ("a.bin", "b.bin", "c.dat")] == ["A", "mine", "C"]
    assert "both sides changed b.bin" in session.report(1).text
    assert "git-lfs.github.com" in git(workspace, "show", f"{assert_kept(workspace, home, session.report(1))}:b.bin")


@needs("git-lfs")
async def test_parallel_coders_get_lfs_files_but_no_large_untracked_one(workspace, home, questions):
    git(workspace, "lfs", "install", "--local")
    commit(workspace, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "a.bin": "a"})
    write_files(workspace, {"a.bin": "mine", "b.bin": "small", "data.bin": "x" * (2 << 20)})
    tasks = [call("delegate", member="code-engineer", task=task) for task in ("First", "Second")]
    edits = [call("edit_file", path=name, old="m", new="M") for name in ("a.bin", "b.bin")]
    script = {"Begin": [tasks, "Done."], "First": [edits, "Done."], "Second": ["Done."]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert [(workspace / name).read_text() for name in ("a.bin", "b.bin")] == ["Mine", "sMall"]
    assert all(path.stat().st_size < 1 << 20 for path in (workspace / ".git").rglob("*"))


@needs("git-crypt")
async def test_git_crypt_files_land_as_plain_text_and_are_stored_encrypted(workspace, home, questions):
    def work(worktree):
        assert (worktree / "vault.yml").read_text() == "level: 1\n"
        write_files(worktree, {"vault.yml": "level: 2\n", "new.yml": "level: 3\n"})

    git(workspace, "crypt", "init")
    commit(workspace, {".gitattributes": "*.yml filter=git-crypt diff=git-crypt\n", "vault.yml": "level: 1\n"})
    session = await run_coder(workspace, work)
    assert [question.kind for question in session.asked] == questions
    assert [(workspace / name).read_text() for name in ("vault.yml", "new.yml")] == ["level: 2\n", "level: 3\n"]
    assert b"level:" not in subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=workspace
    )
    assert_removed(workspace, home)


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable"])
async def test_a_patch_is_kept_and_lands_in_each_format_of_repository(tmp_path, home, option):
    if subprocess.run(["git", "init", "-q", option, tmp_path], capture_output=True).returncode:
        pytest.skip(f"this git is too old for {option}")
    commit(tmp_path, {"list": LINES})
    write_files(tmp_path, {"list": TOP})
    state = git_state(tmp_path)
    await run_coder(tmp_path, leaving({"list": FOOT}))
    await run_coder(tmp_path, leaving({"new": "new"}), answers="n")
    assert run_ivralo("worktrees", "apply", worktrees(home)[0].name, cwd=tmp_path).returncode == 0
    assert (tmp_path / "list").read_text() == BOTH and (tmp_path / "new").exists() and git_state(tmp_path) == state
    assert_removed(tmp_path, home)


@pytest.mark.parametrize("place", ["new", "jobs", "lib"])
async def test_no_nested_repository_or_submodule_runs_anything_at_landing(workspace, home, tmp_path, no_sandbox, place):
    def configure(folder):
        write_files(folder, {".gitattributes": "* filter=own\n", "code": "2"})
        for key in ("core.fsmonitor", "filter.own.clean", "filter.own.smudge"):
            git(folder, "config", key, f"touch {tmp_path}/ran; cat")

    def work(worktree):
        configure(make_repository(worktree / place, {"code": "1"}))
        write_files(worktree, {"a": "a"})

    library = make_repository(tmp_path / "library", {"code": "1"})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    commit(workspace, {})
    configure(workspace / "lib")
    session = await run_coder(workspace, work)
    assert (
        (workspace / "a").exists() and session.report(1).kept and f"Not in the patch: {place}" in session.report(1).text
    )
    assert [question.kind for question in session.asked] == ["patch"] and not (tmp_path / "ran").exists()


async def test_one_question_names_the_commands_and_no_standing_approval_covers_it(workspace, home, ran):
    git(workspace, "config", "filter.unused.clean", "cat")
    session = await run_coder(workspace, leaving({"list.txt": FOOT}), allow=["edit_file", "run_command"])
    (question,) = session.asked
    assert question.detail == "filter.swap.clean = sh swap.sh\nfilter.swap.smudge = sh swap.sh"
    assert set(question.keys) == {"y", "n"} and (workspace / "list.txt").read_text() == FOOT and ran.exists()
    assert_removed(workspace, home)


async def test_a_yes_holds_for_the_session_until_the_script_changes(workspace, ran):
    def asked():
        return [question.kind for question in session.asked].count("git")

    script = {"Begin": [coder(), "Done."], "Code": ["Done."]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
        await session.turn("Begin")
        assert asked() == 1 and len(session.all(e.WorktreeCut)) == 2
        write_files(workspace, {"swap.sh": "tr a-z n-za-m"})
        await session.turn("Begin")
        assert asked() == 2
    async with scripted_session(workspace, script, answers="y", resume="latest") as session:
        await session.turn("Begin")
        assert asked() == 1


async def test_a_yes_does_not_reach_another_session_of_the_process(workspace, ran):
    script = {"Begin": [coder(), last_result], "Code": ["Done."]}
    async with scripted_session(workspace, script, answers="y") as first:
        await first.turn("Begin")
        ran.unlink()
        async with scripted_session(workspace, script, answers="n") as second:
            assert "the user said no" in (await second.turn("Begin")).answer and not ran.exists()


async def test_a_filter_that_no_file_uses_asks_nothing(workspace, no_sandbox):
    git(workspace, "config", "filter.unused.clean", "cat")
    session = await run_coder(workspace, leaving({"a": "a"}), allow=["edit_file"])
    assert not session.asked and (workspace / "a").exists()


async def test_a_merge_driver_asks_too(workspace, no_sandbox):
    git(workspace, "config", "merge.own.driver", "git merge-file --union %A %O %B")
    commit(workspace, {".gitattributes": "list merge=own\n", "list": "old\n"})
    write_files(workspace, {"list": "mine\n"})
    session = await run_coder(workspace, leaving({"list": "theirs\n"}), allow=["edit_file"])
    assert "merge.own.driver" in session.asked[0].detail and (workspace / "list").read_text() == "mine\ntheirs\n"


async def test_after_a_no_there_is_no_coder_and_nothing_ran(workspace, home, ran):
    async with scripted_session(workspace, {"Begin": [coder(), last_result]}, answers="n") as session:
        ended = await session.turn("Begin")
    assert "the user said no" in ended.answer and not ran.exists() and not worktrees(home)


async def test_unattended_coders_are_refused_with_the_reason(workspace, home, ran):
    tasks = [call("delegate", member="code-engineer", task=task) for task in ("Left", "Right")]
    async with scripted_session(workspace, {"Begin": [tasks, all_results]}, allow=["edit_file"]) as session:
        ended = await session.turn("Begin")
    assert (
        ended.answer.count("cannot be confined here without") == 2
        and "sh swap.sh" in ended.answer
        and "nobody" in ended.answer
    )
    assert not ran.exists() and not session.all(e.WorktreeCut)


async def test_a_script_that_changed_after_the_yes_does_not_run_on_it(workspace, home, ran):
    def work(worktree):
        write_files(worktree, {"list.txt": FOOT})
        write_files(workspace, {"swap.sh": f"touch {ran}.changed; cat"})

    answers = iter("yn")
    report = (await run_coder(workspace, work, answers=lambda _: next(answers))).report(1)
    assert "the user said no" in report.text and "in no commit" in report.text and not Path(f"{ran}.changed").exists()
    assert (Path(report.kept) / "list.txt").read_text() == FOOT and not list(home.glob("pending/*"))


async def test_a_script_that_the_patch_changed_does_not_run_afterwards(workspace, ran):
    files = {"swap.sh": f"touch {ran}.changed; cat", "list.txt": FOOT, "odd/.git": "keeps the worktree"}
    report = (await run_coder(workspace, leaving(files))).report(1)
    assert report.kept and (workspace / "list.txt").read_text() == FOOT and not Path(f"{ran}.changed").exists()


async def test_recovery_runs_no_filter_and_apply_asks_in_a_terminal(workspace, home, ran):
    answers = iter("yyn")
    await run_coder(workspace, lambda _: None, before=[write("a", "a")], answers=lambda _: next(answers))
    (worktree,) = find_worktrees(home)
    write_files(worktree.path, {"list.txt": FOOT})
    (pending(home) / f"{worktree.name}.worktree").write_text(worktree.to_json())
    ran.unlink()
    refused = run_ivralo("worktrees", "apply", worktree.name, cwd=workspace, input="y\n")
    assert refused.returncode == 1 and "in no commit" in refused.stderr and "in a terminal" in refused.stderr
    for key, code in ("n", 1), ("y", 0):
        assert not ran.exists()
        with open_terminal(workspace, "worktrees", "apply", worktree.name, ready="[y/N]") as terminal:
            terminal.see("filter.swap.clean = sh swap.sh")
            terminal.press(key, "\r")
            assert terminal.wait_for_exit() == code
    assert (workspace / "list.txt").read_text() == FOOT
    assert_removed(workspace, home)
