import shutil

import pytest

from ivralo.actors import events as e
from ivralo.runtime.errors import Problem
from tests.support.coding import coder, files_of, worktrees, write
from tests.support.repository import write_files
from tests.support.scripted import call, hang, last_result, scripted_session


def edit(old, new):
    return call("edit_file", path="README.md", old=old, new=new)


SCRIPT = {
    "First": [edit("Jobs", "One"), write("a/b/new.txt", "new\n"), "Done."],
    "Second": [edit("One", "Two"), edit("Two", "Three"), "Done."],
    "Patch": [coder(), last_result],
    "Code": [write("patched.txt", "patched\n"), "Done."],
    "Delegate": [call("delegate", member="code-engineer", task="Second"), "Done."],
    "Chat": ["Hello."],
}


async def test_undo_goes_back_turn_by_turn_through_edits_members_and_patches_even_after_a_resume(workspace):
    states = []
    async with scripted_session(workspace, SCRIPT, answers="y") as session:
        for prompt in ("First", "Delegate", "Patch"):
            states.append(files_of(workspace))
            await session.turn(prompt)
        await session.turn("Chat")
        told = await session.undo()
        assert "patched.txt" in told and "cannot be undone" in told
        assert files_of(workspace) == states.pop()
        await session.turn("Chat")
        assert 'took back the turn "Patch"' in session.model.seen[-1].said
    async with scripted_session(workspace, SCRIPT, answers="n", resume="latest") as session:
        while states:
            await session.undo()
            assert files_of(workspace) == states.pop()
        assert "no change to undo" in await session.undo()
    assert not session.asked and not (workspace / "a").exists()


@pytest.mark.parametrize("key", ["y", "n"])
async def test_undo_asks_about_a_file_that_the_user_changed_since(workspace, key):
    async with scripted_session(workspace, SCRIPT, answers=key, allow=["edit_file"]) as session:
        await session.turn("First")
        write_files(workspace, {"README.md": "# Mine\n"})
        told = await session.undo()
    (question,) = session.asked
    assert (question.kind, question.files) == ("undo", ("README.md",)) and "-# Mine" in question.detail
    assert not (workspace / "a").exists()
    assert (workspace / "README.md").read_text() == ("# Jobs\n" if key == "y" else "# Mine\n")
    if key == "y":
        with open(told.split()[-1]) as saved:
            assert saved.read() == "# Mine\n"


async def test_undo_never_writes_through_a_folder_that_became_a_link(workspace, tmp_path):
    script = {"Edit": [call("edit_file", path="jobs/nightly.py", old="last", new="final"), "Done."]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Edit")
        shutil.move(workspace / "jobs", tmp_path / "elsewhere")
        (workspace / "jobs").symlink_to(tmp_path / "elsewhere")
        assert "Left as they are" in await session.undo()
    assert "final" in (tmp_path / "elsewhere/nightly.py").read_text()


async def test_undo_says_beforehand_what_it_cannot_bring_back(workspace, home):
    async with scripted_session(workspace, SCRIPT, answers="n", allow=["edit_file"]) as session:
        await session.turn("First")
        after = files_of(workspace)
        shutil.rmtree(home / "recent")
        with pytest.raises(Problem, match="nothing was taken back: you said no"):
            await session.undo()
    assert files_of(workspace) == after and "No copy was kept of README.md" in session.asked[0].warnings[0]


@pytest.mark.parametrize("action", ["accept", "discard"])
async def test_a_changeset_gathers_edits_without_asking_until_it_is_closed(workspace, home, action):
    before = files_of(workspace)
    async with scripted_session(workspace, SCRIPT | {"Later": [write("z", "z"), "Done."]}, answers="n") as session:
        await session.changeset("open")
        await session.turn("First")
        await session.turn("Second")
        assert "Refused: a changeset is open" in (await session.turn("Patch")).answer and not worktrees(home)
        diff = await session.changeset("show")
        assert "-# Jobs\n+# Three" in diff and "+++ b/a/b/new.txt" in diff
        await session.changeset(action)
        assert not session.asked and (files_of(workspace) == before) == (action == "discard")
        await session.turn("Later")
        assert len(session.asked) == 1 and "No changeset" in await session.changeset("show")
        assert ("no change" in await session.undo()) == (action == "discard")


async def test_discard_asks_about_an_edit_that_the_user_made_between_two_of_the_agents(workspace):
    async with scripted_session(workspace, SCRIPT, answers="n") as session:
        await session.changeset("open")
        await session.turn("First")
        write_files(workspace, {"README.md": "# One\nMine\n"})
        await session.turn("Second")
        await session.changeset("discard")
    assert [question.files for question in session.asked] == [("README.md",)]
    assert (workspace / "README.md").read_text() == "# Three\nMine\n"


async def test_undo_inside_a_changeset_leaves_it_and_the_users_own_approval_alone(workspace):
    async with scripted_session(workspace, SCRIPT, answers="n", allow=["edit_file"]) as session:
        await session.changeset("open")
        await session.turn("First")
        await session.turn("Second")
        await session.undo()
        assert "+# One" in await session.changeset("show")
        await session.changeset("discard")
        await session.turn("First")
    assert not session.asked and (workspace / "README.md").read_text() == "# One\n"


async def test_a_changeset_is_refused_out_of_order_or_while_a_coder_works(workspace):
    async with scripted_session(workspace, {"Begin": [coder(wait=False), "."], "Code": [hang]}, answers="y") as session:
        with pytest.raises(Problem, match="no changeset to accept"):
            await session.changeset("accept")
        await session.turn("Begin")
        await session.until(lambda: session.all(e.WorktreeCut))
        with pytest.raises(Problem, match="Wait for Code Engineer instance 1"):
            await session.changeset("open")
        await session.stop("all")
        await session.changeset("open")
        with pytest.raises(Problem, match="already open"):
            await session.changeset("open")


async def test_an_undo_in_part_keeps_a_copy_of_what_it_takes_away(workspace):
    script = {"Move": [call("run_command", command="mv README.md moved.md"), "Done."]}
    async with scripted_session(workspace, script, answers="n", allow=["confined"]) as session:
        await session.turn("Move")
        write_files(workspace, {"README.md": "# Mine\n"})
        told = await session.undo()
    assert "Deleted moved.md." in told and (workspace / "README.md").read_text() == "# Mine\n"
    with open(told.split()[-1]) as saved:
        assert saved.read() == "# Jobs\n"
