"""Work that a patch cannot carry, or could overwrite, is kept and named."""

import pytest
import trio

from tests.support.coding import assert_kept, assert_removed, leaving, run_coder, worktrees, write
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call, last_result
from tests.support.server import run_ivralo, serve

SETTINGS = "".join(f"k{number} = 1\n" for number in range(12))


@pytest.fixture
def hiding(workspace):
    """A repository whose clean filter drops the lines that end in `# local`, and a file with one such line."""
    git(workspace, "config", "filter.local.clean", "sed '/# local$/d'")
    commit(workspace, {".gitattributes": "*.ini filter=local\n", "app.ini": SETTINGS})
    write_files(workspace, {"app.ini": SETTINGS + "mine # local\n"})
    return workspace


async def test_lines_that_a_filter_hides_survive_a_patch(hiding, home):
    await run_coder(hiding, leaving({"app.ini": SETTINGS.replace("k0 = 1", "k0 = 2")}))
    assert (hiding / "app.ini").read_text() == SETTINGS.replace("k0 = 1", "k0 = 2") + "mine # local\n"
    assert_removed(hiding, home)


@pytest.mark.parametrize("work", [leaving({"app.ini": SETTINGS + "new\n"}), lambda at: (at / "app.ini").unlink()])
async def test_a_file_whose_hidden_lines_cannot_be_merged_stays_as_it_was(hiding, home, work):
    report = (await run_coder(hiding, work)).report(1)
    assert (hiding / "app.ini").read_text() == SETTINGS + "mine # local\n"
    assert "app.ini has lines that a git filter hides" in report.text
    assert_kept(hiding, home, report)


async def test_a_coders_lines_that_a_filter_hides_are_named_and_kept(hiding, home):
    report = (await run_coder(hiding, leaving({"new.ini": "a\nb # local\n"}))).report(1)
    assert "Not in the patch: new.ini has lines that a git filter hides" in report.text
    assert (worktrees(home)[0] / "new.ini").read_text() == "a\nb # local\n"


@pytest.mark.parametrize("answer", ["y", "n"])
async def test_after_a_switch_of_branch_the_patch_always_asks(workspace, home, answer):
    def work(worktree):
        write_files(worktree, {"a": "a"})
        git(workspace, "switch", "-qc", "release")

    session = await run_coder(workspace, work, answers=answer, allow=["edit_file"])
    switch = "The coder started on branch main, and the workspace is now on branch release."
    (question,) = session.asked
    assert switch in question.warnings and "a" not in question.keys and switch in session.report(1).text
    assert (workspace / "a").exists() == (answer == "y")
    if answer != "y":
        applied = run_ivralo("worktrees", "apply", worktrees(home)[0].name, cwd=workspace)
        assert switch in applied.stdout and (workspace / "a").exists()


async def test_a_switch_while_the_dialog_waits_asks_again(workspace):
    def answer(question):
        if question.warnings:
            return "n"
        git(workspace, "switch", "-qc", "release")
        return "y"

    session = await run_coder(workspace, leaving({"a": "a"}), answers=answer)
    assert len(session.asked) == 2 and not (workspace / "a").exists()


async def test_a_kept_worktree_follows_a_renamed_repository(workspace, home, tmp_path):
    await run_coder(workspace, leaving({"a": "a"}), answers="n")
    (path,), moved = worktrees(home), workspace.rename(tmp_path / "moved")
    elsewhere = run_ivralo("worktrees", cwd=home).stdout
    assert f"{path.name}  kept" in elsewhere and "no longer at" in elsewhere
    assert f"for {moved}\n" in run_ivralo("worktrees", cwd=moved).stdout
    assert git(path, "status", "--porcelain") == ""
    assert run_ivralo("worktrees", "apply", path.name, cwd=home).returncode == 0 and (moved / "a").exists()
    assert_removed(moved, home)


@pytest.mark.parametrize("moment", ["work", "dialog"])
async def test_the_report_is_true_when_the_repository_is_renamed_under_a_coder(workspace, home, tmp_path, moment):
    moved = tmp_path / "moved"

    def work(worktree):
        write_files(worktree, {"made": "by a command"})
        if moment == "work":
            workspace.rename(moved)

    def answer(question):
        if question.kind == "patch":
            workspace.rename(moved)
        return "y"

    report = (await run_coder(workspace, work, before=[write("edited", "by a tool")], answers=answer)).report(1)
    (path,) = worktrees(home)
    assert report.kept == str(path) and "was moved" in report.text and "rebuilt" not in report.text
    assert run_ivralo("worktrees", "apply", path.name, cwd=moved).returncode == 0
    assert [(moved / name).read_text() for name in ("made", "edited")] == ["by a command", "by a tool"]
    assert_removed(moved, home)


def test_a_kept_patch_follows_its_linked_work_tree_when_that_is_moved(workspace, home, tmp_path):
    git(workspace, "worktree", "add", "-q", linked := tmp_path / "feature")
    trio.run(lambda: run_coder(linked, leaving({"new.txt": "work\n"}), answers="n"))
    git(workspace, "worktree", "move", linked, moved := tmp_path / "moved")
    run_ivralo("worktrees", cwd=workspace)
    assert run_ivralo("worktrees", "apply", worktrees(home)[0].name, cwd=moved).returncode == 0
    assert (moved / "new.txt").exists() and not (workspace / "new.txt").exists()


def test_a_hook_that_came_through_apply_counts_as_an_agents_even_after_a_prune(workspace, home):
    commit(workspace, {"hooks/pre-commit": "#!/bin/sh\n"})
    (workspace / "hooks/pre-commit").chmod(0o755)
    git(workspace, "config", "core.hooksPath", "hooks")
    trio.run(lambda: run_coder(workspace, leaving({"hooks/pre-commit": "#!/bin/sh\ntouch ran\n"}), answers="n"))
    run_ivralo("worktrees", "apply", worktrees(home)[0].name, cwd=workspace)
    assert "Deleted 1" in run_ivralo("prune", "--older-than", "0", cwd=workspace).stdout
    with serve({"Begin": [call("git_commit", message="Change", paths=["hooks/pre-commit"]), last_result]}):
        answer = run_ivralo("ask", "Begin", "--allow", "git_commit", cwd=workspace).stdout
    assert "hooks/pre-commit, which an agent edited" in answer and not (workspace / "ran").exists()
