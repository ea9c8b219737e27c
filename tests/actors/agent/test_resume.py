import sqlite3
from contextlib import closing

import pytest

from ivralo.actors import events as e
from ivralo.runtime.errors import Problem
from tests.support.scripted import all_results, call, hang, last_result, open_instance, scripted_session

READ = call("read_file", path="README.md")


def forget_after(home, condition):
    """The store as a kill would have left it, right after the last event that meets the condition."""
    with closing(sqlite3.connect(home / "store.sqlite3")) as db, db:
        assert db.execute(f"DELETE FROM events WHERE id > (SELECT max(id) FROM events WHERE {condition})").rowcount


async def test_the_conversation_goes_on_where_it_was(workspace):
    script = {"Begin": [READ, "First."], "Again": ["Second."]}
    async with scripted_session(workspace, script) as first:
        await first.turn("Begin")
        history, stored = list(first.main.record.history), first.history()
    async with scripted_session(workspace, script):
        pass  # A session with no turn is not the latest.
    async with scripted_session(workspace, script, resume="latest") as second:
        assert (second.id, second.history()) == (first.id, stored)
        await second.turn("Again")
    assert list(second.model.seen[0].request.messages[:-1]) == history


async def test_a_session_has_one_live_owner(workspace):
    script = {"Begin": ["Done."]}
    async with scripted_session(workspace, script) as first:
        await first.turn("Begin")
        with pytest.raises(Problem, match=f"session {first.id} is in use"):
            async with scripted_session(workspace, script, resume=first.id):
                pass
        assert (await first.turn("Begin")).status == "done"
    async with scripted_session(workspace, script, resume=first.id[:4]) as second:
        assert second.id == first.id


async def test_taint_lasts_through_compaction_and_resume(workspace):
    script = {"Agent: ": ["A summary."], "Again": [open_instance("Look"), last_result], "Begin": ["Done."]}
    async with scripted_session(workspace, script) as first:
        await first.turn("Begin")
        first.main.absorb(frozenset({"web"}))
        assert await first.compact()
    async with scripted_session(workspace, script, resume="latest") as second:
        assert "has read the web" in (await second.turn("Again")).answer
    assert "A summary." in second.model.seen[0].said


async def test_a_member_remembers_and_handles_count_on(workspace):
    def delegate(task):
        return call("delegate", member="librarian", task=task)

    script = {
        "Begin": [[delegate("Remember 17"), open_instance("Look")], "Done."],
        "Again": [[delegate("Recall"), open_instance("Look"), call("instance_report", handle=1)], all_results],
        "Remember": ["Noted."],
        "Recall": [lambda seen: seen.said],
        "Look": ["Seen."],
    }
    async with scripted_session(workspace, script) as first:
        await first.turn("Begin")
    async with scripted_session(workspace, script, resume="latest") as second:
        answer = (await second.turn("Again")).answer
    assert "> Remember 17\n> Recall" in answer
    assert "instance 2 ·" in answer
    assert answer.count(first.report(1).text) == 2


async def test_after_a_kill_running_instances_have_failed_with_what_they_had(workspace, home):
    def stop(seen):
        first.interrupt()
        return hang(seen)

    script = {
        "Begin": [open_instance("Outer")],
        "Outer": [open_instance("Inner")],
        "Inner": [READ, stop],
        "Again": [call("instance_report", handle=1), last_result],
    }
    async with scripted_session(workspace, script) as first:
        await first.turn("Begin")
    forget_after(home, "kind = 'CallEnded' AND body LIKE '%# Jobs%'")
    async with scripted_session(workspace, script, resume="latest") as second:
        assert [(one.handle, one.status, one.fate) for one in second.instances()] == [(1, "failed", "report ready")]
        report = (await second.turn("Again")).answer
        (inner,) = [event for event in second.history(first.run_of(2)) if isinstance(event, e.Reported)]
    assert "instance_report gives the report of Incident Investigator instance 1" in second.model.seen[0].results[0]
    assert "· failed ·" in report
    assert "Never collected: Incident Investigator instance 2" in report
    assert (inner.status, "read_file README.md → 1 line" in inner.text) == ("failed", True)


async def test_a_report_is_not_lost_to_a_kill_just_as_it_is_collected(workspace, home):
    script = {
        "Begin": [open_instance("Look"), "Done."],
        "Look": ["Seen."],
        "Again": [call("instance_report", handle="any"), last_result],
    }
    async with scripted_session(workspace, script) as first:
        await first.turn("Begin")
    forget_after(home, "kind = 'Closed'")
    async with scripted_session(workspace, script, resume="latest") as second:
        assert (await second.turn("Again")).answer == first.report(1).text


async def test_a_members_report_reaches_its_killed_caller_with_its_taint(workspace, home):
    def answer(seen):
        next(iter(first.main.children.values())).absorb(frozenset({"web"}))
        return "The page says 17."

    script = {
        "Begin": [call("delegate", member="librarian", task="Look"), "Done."],
        "Look": [answer],
        "Again": [last_result],
    }
    async with scripted_session(workspace, script) as first:
        await first.turn("Begin")
    forget_after(home, f"kind = 'Reported' AND run != '{first.id}'")
    for _ in range(2):
        async with scripted_session(workspace, script, resume="latest") as second:
            assert "> The page says 17." in (await second.turn("Again")).answer
            assert second.main.record.taint == {"web"}
            assert len(second.model.seen[0].results) == 1
