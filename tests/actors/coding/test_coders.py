import re
import shutil

import pytest
import trio

from ivralo.actors import events as e
from tests.support.coding import assert_kept, assert_removed, coder, files_of, git_state, run_coder, worktrees, write
from tests.support.repository import commit, git, write_files
from tests.support.scripted import all_results, call, hang, last_result, scripted_session

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)]", new="len(rows) - 1]")


def patches(session):
    return [question for question in session.asked if question.kind == "patch"]


def refuse_patches(question):
    return ("n", "not now") if question.kind == "patch" else "y"


async def test_a_patch_lands_through_the_dialog_between_the_users_own_changes(workspace, home):
    write_files(workspace, {"README.md": "# Mine\n", "notes.txt": "mine\n"})
    git(workspace, "add", "README.md")
    state, seen_there = git_state(workspace), {}

    def look(worktree):
        seen_there.update(files_of(worktree))
        assert re.fullmatch(r"worktrees/workspace-[0-9a-f]+/instance-[0-9a-f]+", str(worktree.relative_to(home)))
        assert "- 1" not in (workspace / "jobs/nightly.py").read_text()

    session = await run_coder(workspace, look, before=[FIX, write("tests/test_last.py", "pass\n")])
    assert seen_there["README.md"][0] == b"# Jobs\n" and "notes.txt" not in seen_there
    lacks = "uncommitted changes to README.md, notes.txt"
    assert lacks in session.model.requests("Code")[0].said and lacks in session.report(1).text
    (question,) = patches(session)
    assert (
        question.files == ("jobs/nightly.py", "tests/test_last.py")
        and "+    return rows[len(rows) - 1]" in question.detail
    )
    assert "Changed: jobs/nightly.py, tests/test_last.py" in session.report(1).text
    assert "- 1" in (workspace / "jobs/nightly.py").read_text() and (workspace / "README.md").read_text() == "# Mine\n"
    assert git_state(workspace) == state
    assert_removed(workspace, home)


async def test_a_coder_that_changes_nothing_asks_nothing_and_leaves_nothing(workspace, home):
    def build(worktree):
        write_files(worktree, {".cache/sealed/file": ""})
        (worktree / ".cache/sealed").chmod(0o500)

    commit(workspace, {".gitignore": ".cache/\n"})
    session = await run_coder(workspace, build)
    assert not session.asked and "Changed: nothing" in session.report(1).text
    assert_removed(workspace, home)


async def test_accepted_edits_cover_the_patch_but_a_yes_to_the_worktree_does_not(workspace):
    session = await run_coder(workspace, lambda _: None, before=[write("a", "a")], allow=["edit_file"])
    assert not session.asked and (workspace / "a").exists()
    steps = [write("b", "b"), write("c", "c")]
    session = await run_coder(workspace, lambda _: None, before=steps, answers=lambda q: "w" if "w" in q.keys else "y")
    assert [question.kind for question in session.asked] == ["edit", "patch"]


async def test_a_refused_patch_is_kept_where_plain_git_removes_it(workspace, home):
    before = files_of(workspace)
    session = await run_coder(workspace, lambda _: None, before=[FIX, write("new", "x")], answers=refuse_patches)
    assert "Patch not applied: the user said no: not now" in session.report(1).text
    assert "Its patch changes jobs/nightly.py, new" in session.report(1).text
    ref = assert_kept(workspace, home, session.report(1))
    assert files_of(workspace) == before and git(workspace, "show", f"{ref}:new") == "x"


async def test_at_its_limit_the_dialog_asks_even_when_edits_are_accepted(workspace, home):
    text = "---\nname: hasty\ndescription: Codes\ntools: Read, Edit, Write\nmaxTurns: 1\ncall_limit: 1\n---\nCode."
    write_files(home, {"specialists/hasty.md": text})
    script = {"Begin": [call("run_instance", specialist="hasty", brief="Code"), last_result], "Code": [FIX, "Out."]}
    async with scripted_session(workspace, script, answers="y", allow=["edit_file"]) as session:
        await session.turn("Begin")
    (question,) = session.asked
    assert session.report(1).status == "limit" and "a" not in question.keys and "limit" in question.warnings[0]
    assert "- 1" in (workspace / "jobs/nightly.py").read_text()


@pytest.mark.parametrize(
    "ending", ["stopped at work", "stopped at the dialog", pytest.param("failed", marks=pytest.mark.internal_error)]
)
async def test_a_stopped_or_failed_coders_patch_is_kept(workspace, home, ending):
    last = {"stopped at work": hang, "stopped at the dialog": "Done.", "failed": lambda _: 1 / 0}[ending]
    script = {"Begin": [coder(wait=False), "Opened."], "Code": [FIX, last]}
    async with scripted_session(workspace, script, answers=lambda q: "y" if q.kind == "edit" else None) as session:
        await session.turn("Begin")
        if ending == "failed":
            await session.until(lambda: len(session.all(e.Reported)) == 2)
        else:
            await session.until(lambda: patches(session) if last == "Done." else session.all(e.FilesChanged))
            await session.stop(1)
        assert not session.questions()
    assert session.report(1).status == ending.split()[0] and git(workspace, "status", "--porcelain") == ""
    assert "- 1" in git(workspace, "show", f"{assert_kept(workspace, home, session.report(1))}:jobs/nightly.py")


async def test_a_coder_stopped_while_its_worktree_is_cut_leaves_nothing(workspace, home):
    script = {"Begin": [coder(wait=False), hang]}
    async with scripted_session(workspace, script, answers="y") as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Begin")
        await session.until(lambda: any(event.on == "its worktree" for event in session.all(e.Waiting)))
        await session.stop(1)
        session.interrupt()
    assert session.report(1).kept is None
    assert_removed(workspace, home)


async def test_a_coder_opens_a_coder_and_the_user_is_asked_about_one_patch(workspace, home):
    (home / "config.toml").write_text("[limits]\nmax_workers = 1\n")
    more = call("edit_file", path="draft.txt", old="outer", new="outer, inner")
    script = {
        "Begin": [coder("Outer"), last_result],
        "Outer": [write("draft.txt", "outer\n"), coder("Inner"), last_result],
        "Inner": [more, FIX, "Fixed."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    (question,) = patches(session)
    assert question.heading.startswith("Code Engineer instance 1") and question.files == (
        "draft.txt",
        "jobs/nightly.py",
    )
    assert (workspace / "draft.txt").read_text() == "outer, inner\n"
    assert "Changed: draft.txt, jobs/nightly.py" in session.report(2).text
    assert_removed(workspace, home)


async def test_an_opener_stopped_while_its_childs_patch_lands_keeps_all_of_it(workspace, home, monkeypatch):
    from ivralo.actors.coding import landing
    from ivralo.runtime.actor import Stop

    def stop_then_write(*arguments, rewrite=landing.rewrite):
        trio.from_thread.run_sync(session.world.handles[1].task.stop, Stop("the user"))
        rewrite(*arguments)

    monkeypatch.setattr(landing, "rewrite", stop_then_write)
    script = {"Begin": [coder("Outer"), last_result], "Outer": [coder("Inner"), hang], "Inner": [write("a", "a"), "."]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert session.report(1).status == "stopped" and "Changed: a" in session.report(2).text
    assert git(workspace, "show", f"{assert_kept(workspace, home, session.report(1))}:a") == "a"


@pytest.mark.parametrize("attended", [True, False])
async def test_parallel_coders_start_from_the_present_files_less_secrets(workspace, home, attended):
    write_files(workspace, {"list.txt": "one\n2\n3\n4\n5\nsix\n", ".env": "KEY=hunter2\n"})
    state = git_state(workspace)
    script = {
        "Begin": [[call("delegate", member="code-engineer", task=task) for task in ("Top", "Foot")], all_results],
        "Top": [call("edit_file", path="list.txt", old="one", new="1"), call("read_file", path=".env"), last_result],
        "Foot": [call("edit_file", path="list.txt", old="six", new="6"), "Done."],
    }
    async with scripted_session(workspace, script, attended=attended, allow=["edit_file"]) as session:
        ended = await session.turn("Begin")
    assert (workspace / "list.txt").read_text() == "1\n2\n3\n4\n5\n6\n" and ended.summary.changed == ("list.txt",)
    assert all(re.search(r"/coder-[0-9a-f]+$", cut.path) for cut in session.all(e.WorktreeCut))
    assert "hunter2" not in ended.answer and ".env" in session.model.requests("Top")[0].said
    assert git_state(workspace) == state and not worktrees(home)


@pytest.mark.parametrize("cause", ["needs a git repository", "no commit yet", "ignores"])
async def test_a_coder_is_refused_where_no_patch_could_come_back(tmp_path, workspace, home, cause):
    folder = workspace / "scratch" if cause == "ignores" else tmp_path / "bare"
    folder.mkdir()
    commit(workspace, {".gitignore": "scratch/\n"})
    if cause == "no commit yet":
        git(folder, "init")
    async with scripted_session(folder, {"Begin": [coder(), last_result]}, answers="y") as session:
        ended = await session.turn("Begin")
    assert ended.answer.startswith("Refused: ") and cause in ended.answer
    assert len(session.all(e.RunStarted)) == 1 and not worktrees(home)


async def test_a_worktree_that_cannot_be_cut_fails_the_coder_and_leaves_nothing(workspace, home):
    commit(workspace, {".gitattributes": "*.md filter=full\n"})
    git(workspace, "config", "filter.full.smudge", "cat > /dev/full")
    git(workspace, "config", "filter.full.clean", "cat")
    git(workspace, "config", "filter.full.required", "true")
    report = (await run_coder(workspace, lambda _: None)).report(1)
    assert report.status == "failed" and "could not be made" in report.reason and "No space left" in report.reason
    assert_removed(workspace, home)


@pytest.mark.parametrize("through_git", [False, True])
async def test_a_worktree_deleted_by_hand_deletes_no_file_and_loses_no_edit(workspace, home, through_git):
    def delete(seen):
        (path,) = worktrees(home)
        git(workspace, "worktree", "remove", "--force", path) if through_git else shutil.rmtree(path)
        return write("late.txt", "late")

    before = files_of(workspace)
    session = await run_coder(workspace, lambda _: None, before=[FIX, delete], allow=["edit_file"])
    assert files_of(workspace) == before and "was deleted" in session.report(1).text
    ref = assert_kept(workspace, home, session.report(1))
    assert git(workspace, "diff", "--name-status", "HEAD", ref).split() == ["M", "jobs/nightly.py", "A", "late.txt"]
