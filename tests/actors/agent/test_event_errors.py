"""An error while an event is stored, folded or shown, or a report is written, ends the turn and the session goes on."""

import pytest
import trio

from ivralo.actors import events as e
from ivralo.actors.agent import lifecycle
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.record import Record
from ivralo.actors.record.summary import Tally
from ivralo.runtime.actor import Task
from tests.support.scripted import call, last_result, open_instance, scripted_session

pytestmark = pytest.mark.internal_error

SCRIPT = {
    "Begin": [open_instance("Look"), call("delegate", member="incident-investigator", task="Look"), last_result],
    "Look": ["Seen."],
    "Again": ["Done."],
}
KINDS = [e.RunStarted, e.TaskStarted, e.Heard, e.Replied, e.CallStarted, e.CallEnded, e.Reported, e.Closed, e.TurnEnded]


def planted(*_):
    raise ZeroDivisionError("planted")


@pytest.mark.parametrize(
    ("owner", "method"), [(Archive, "append"), (Record, "apply"), (Tally, "__call__")], ids=["store", "fold", "show"]
)
async def test_an_error_at_any_event_fails_the_turn(workspace, monkeypatch, owner, method):
    real, kinds, failing = getattr(owner, method), [], None

    def sometimes(self, event):
        kinds.append(type(event))
        return planted() if len(kinds) == failing else real(self, event)

    monkeypatch.setattr(owner, method, sometimes)
    async with scripted_session(workspace, SCRIPT) as session:
        assert "> Seen." in (await session.turn("Begin")).answer
        assert set(kinds) >= set(KINDS) - {e.Closed}
        places = len(kinds)
    for failing in range(1, places + 1):
        kinds.clear()
        with trio.fail_after(60):
            async with scripted_session(workspace, SCRIPT) as session:
                ended = await session.turn("Begin")
                assert (ended.status, "planted" in ended.reason) == ("failed", True), kinds[failing - 1]
                # A message that was not folded may leave a history that no model takes.
                assert (await session.turn("Again")).status == "done" or owner is Record
        assert len(session.all(e.Reported)) == len(session.all(e.TaskStarted))


@pytest.mark.parametrize("text", [object(), "x" * 20_000], ids=["not JSON", "too big for SQLite"])
async def test_an_event_that_can_never_be_stored_does_not_hold_up_the_rest(workspace, text):
    def emit(seen):
        session.world.archive.store._db.setlimit(0, 10_000)
        session.world.emit(e.Remarked(session.id, text))
        return "Never mind."

    async with scripted_session(workspace, {"Begin": [emit], "Again": ["Done."]}) as session:
        assert (await session.turn("Begin")).status == "failed"
        assert (await session.turn("Again")).status == "done"
        assert session.history()[-1].answer == "Done."
        assert not session.world.archive.store.backlog


async def test_a_report_that_cannot_be_written_still_reaches_whoever_waits(workspace, monkeypatch):
    monkeypatch.setattr(lifecycle, "write_report", planted)
    with trio.fail_after(60):
        async with scripted_session(workspace, SCRIPT) as session:
            ended = await session.turn("Begin")
    assert (ended.status, "planted" in ended.reason) == ("failed", True)
    assert ["report could not be written" in text for text in session.model.seen[-1].results] == [True, True]


async def test_a_task_whose_ending_raises_still_ends():
    task = Task()
    await task.run(trio.lowlevel.checkpoint, planted)
    assert task.finished
    with pytest.raises(ZeroDivisionError):
        await task.collect()
