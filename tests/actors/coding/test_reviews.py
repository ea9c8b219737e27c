"""Instances that are opened on a coder, and what the user can do with a patch."""

import subprocess

import pytest

from ivralo.actors import events as e
from ivralo.runtime.models.messages import ModelError
from tests.support.coding import coder, worktrees, write
from tests.support.commands import command
from tests.support.repository import git, write_files
from tests.support.scripted import all_results, call, last_result, open_instance, scripted_session
from tests.support.server import run_ivralo

FIX = [call("read_file", path="jobs/nightly.py"), call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")]
REVIEW = [call("read_file", path="jobs/nightly.py"), call("git_inspect", view="diff"), all_results]
TWO_FILES = [[write("a.txt", "a\n"), write("b.txt", "b\n")], "Wrote two."]


def reviewed(review):
    opening = [coder("Mend it", wait=False), open_instance("Judge it", base="last")]
    return {
        "Begin": [opening, call("instance_report", handle=1), "Done."],
        "Judge it": review,
        "Mend it": [*FIX, "Mended."],
    }


async def test_a_reviewer_sees_the_real_change_and_the_dialog_shows_the_review(workspace):
    async with scripted_session(workspace, reviewed(REVIEW), answers="y") as session:
        await session.turn("Begin")
    said, review = session.model.requests("Judge it")[0].said, session.asked[-1].passages[-1]
    assert all(part in said for part in ("Mend it", "> Mended.", "+    return rows[-1]"))
    assert review.title.startswith("Review by Incident Investigator instance 2") and review.text.count("rows[-1]") == 2
    assert "rows[-1]" in (workspace / "jobs/nightly.py").read_text()


async def test_a_reviewer_that_fails_holds_nothing_up(workspace):
    def fail(seen):
        raise ModelError("no luck")

    async with scripted_session(workspace, reviewed([fail]), answers="y") as session:
        await session.turn("Begin")
    assert session.report(1).changed and "no luck" in session.asked[-1].passages[-1].title


async def test_a_late_reviewer_reads_the_landed_files(workspace):
    script = reviewed(REVIEW) | {"Begin": [coder("Mend it"), open_instance("Judge it", base=1), last_result]}
    async with scripted_session(workspace, script, answers="y") as session:
        assert "rows[-1]" in (await session.turn("Begin")).answer


async def test_a_patch_goes_back_with_a_note_and_its_review_is_then_stale(workspace):
    keys = iter([("r", "Add a file"), "y"])
    script = {"Add a file": [write("more.txt", "more"), "Added."]} | reviewed(REVIEW)
    async with scripted_session(
        workspace, script, answers=lambda one: next(keys) if one.kind == "patch" else "y"
    ) as session:
        await session.turn("Begin")
    assert session.report(1).changed == ("jobs/nightly.py", "more.txt")
    assert "stale" in session.asked[-1].passages[-1].title and "Told by the user: Add a file" in session.report(1).text


@pytest.mark.parametrize("first", ["y", "n"])
@pytest.mark.parametrize("resumed", [False, True])
async def test_a_coder_carries_on_from_another(workspace, first, resumed):
    script = {
        "Go on": [call("read_file", path="a.txt"), write("c.txt", "c\n"), "Went on."],
        "Begin": [coder(), "Done."],
        "More": [coder("Go on", base=1), "Done."],
        "Code": TWO_FILES,
    }
    keys = iter([first, "y"])
    answers = lambda question: next(keys) if question.kind == "patch" else "y"  # noqa: E731
    async with scripted_session(workspace, script, answers=answers) as session:
        await session.turn("Begin")
        if not resumed:
            await session.turn("More")
    if resumed:
        async with scripted_session(workspace, script, answers=answers, resume="latest") as session:
            await session.turn("More")
    assert "> Wrote two." in session.model.requests("Go on")[0].said and session.report(2).call_list[0].status == "ok"
    assert session.asked[-1].files == (("c.txt",) if first == "y" else ("a.txt", "b.txt", "c.txt"))
    assert ("a" in session.asked[-1].keys) == (first == "y") and len(list(workspace.glob("?.txt"))) == 3
    assert not worktrees(session.world.home)


async def test_refused_work_asks_under_any_name(workspace):
    script = {"Go on": [command("mv a.txt x; rm b.txt"), "Moved."], "More": [coder("Go on", base=1), "Done."]}
    await half_a_patch(workspace, "n")
    options = {"allow": ["edit_file", "run_command"], "resume": "latest"}
    async with scripted_session(workspace, script, answers="n", **options) as session:
        await session.turn("More")
    assert session.asked[-1].files == ("x",) and not (workspace / "x").exists()


async def test_what_has_landed_is_not_brought_again(workspace):
    def delete_and_go_on(seen):
        (workspace / "a.txt").unlink()
        return [coder("Go on", base=1), open_instance("Judge it", base=1)]

    script = {
        "Go on": [write("c.txt", "c"), "Went on."],
        "Judge it": [call("list_files"), last_result],
        "Begin": [coder(), delete_and_go_on, "Done."],
        "Code": [write("a.txt", "a"), command("git init -q nested"), "Done."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert (
        session.report(1).kept and session.report(2).changed == ("c.txt",) and "a.txt" not in session.report(3).answer
    )


async def test_a_coder_can_start_from_the_present_files(workspace):
    write_files(workspace, {"draft.txt": "uncommitted"})
    script = {
        "Begin": [coder(base="workspace"), last_result],
        "Code": [call("read_file", path="draft.txt"), last_result],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        assert "uncommitted" in (await session.turn("Begin")).answer


async def half_a_patch(workspace, key=("f", "", ["a.txt"])):
    script = {"Begin": [coder(), "Done."], "Code": TWO_FILES}
    async with scripted_session(workspace, script, answers=lambda one: key if one.kind == "patch" else "y") as session:
        await session.turn("Begin")


async def test_the_files_that_were_not_chosen_stay_in_the_worktree(workspace, home):
    await half_a_patch(workspace)
    (kept,) = worktrees(home)
    assert git(workspace, "status", "-s") == "?? a.txt"
    patch = run_ivralo("worktrees", "diff", kept.name, cwd=workspace).stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=workspace, check=True)
    assert (workspace / "b.txt").read_text() == "b\n"
    assert run_ivralo("worktrees", "drop", kept.name, cwd=workspace).returncode == 0 and not worktrees(home)
    assert git(workspace, "show", f"refs/ivralo/kept/{kept.name}:b.txt") == "b"


async def test_a_kept_worktree_is_applied_file_by_file(workspace, home):
    await half_a_patch(workspace, "n")
    (kept,) = worktrees(home)
    wrong = run_ivralo("worktrees", "apply", kept.name, "c.txt", cwd=workspace)
    assert wrong.returncode == 2 and "a.txt, b.txt" in wrong.stderr
    run_ivralo("worktrees", "apply", kept.name, "b.txt", cwd=workspace)
    assert git(workspace, "status", "-s") == "?? b.txt"
    run_ivralo("worktrees", "apply", kept.name, cwd=workspace)
    assert (workspace / "a.txt").exists() and not worktrees(home)


async def test_the_dialog_names_renames_and_conflicts(workspace):
    def meanwhile(seen):
        write_files(workspace, {"jobs/nightly.py": "def last(rows):\n    return rows[0]\n"})
        return "Done."

    script = {"Begin": [coder(), "Done."], "Code": [*FIX, command("git mv README.md READ.md"), meanwhile]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert session.asked[-1].stats == (
        e.FileStat("READ.md", "README.md", 0, 0),
        e.FileStat("jobs/nightly.py", "", 1, 1, True),
    )


async def test_a_resumed_session_tells_what_was_left(workspace, home):
    await half_a_patch(workspace)
    async with scripted_session(workspace, {"": [lambda seen: seen.said]}, resume="latest") as session:
        told = (await session.turn("And?")).answer
    (notice,) = session.all(e.Notice)
    assert notice.text in told and "landed in a.txt" in told and str(worktrees(home)[0]) in told
