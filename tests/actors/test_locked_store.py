"""While another process holds the store's write lock, agents and interrupts go on, and nothing is lost."""

import sqlite3
from contextlib import closing

import pytest
import trio

import ivralo
from ivralo.actors import events as e
from ivralo.actors import writer
from ivralo.actors.archive import Archive
from ivralo.runtime.store.database import PATIENCE
from tests.support.scripted import ScriptedModel, call, hang, last_result, open_instance, scripted_session


@pytest.fixture
def lock(home):
    """A connection that holds the lock until its `rollback`."""
    Archive(home).close()
    with closing(sqlite3.connect(home / "store.sqlite3", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield db


def stored(home, session):
    with closing(Archive(home)) as archive:
        return archive.session_events(session.id)


def shown(session):
    return [event for event in session.events if not isinstance(event, e.Passing)]


def notices(session, words):
    return [notice for notice in session.all(e.Notice) if words in notice.text]


async def test_a_session_opens_and_works_under_the_lock_and_is_stored_in_order_afterwards(workspace, home, lock):
    script = {
        "Begin": [open_instance("Look"), call("instance_report", handle=1), last_result],
        "Look": [call("read_file", path="jobs/nightly.py"), "It returns rows[len(rows)]."],
    }
    async with scripted_session(workspace, script) as session:
        assert "It returns rows" in (await session.turn("Begin")).answer
        assert session.history() == [event for event in shown(session) if event.run == session.id]
        chain = session.why("it returns rows[len(rows)]")
        assert chain.supported
        assert stored(home, session) == []
        lock.rollback()
    assert stored(home, session) == shown(session)
    async with scripted_session(workspace, script, resume="latest") as resumed:
        lock.execute("BEGIN IMMEDIATE")
        assert resumed.why(chain.claim) == chain
        lock.rollback()
        assert resumed.why(chain.claim) == chain


async def test_an_interrupt_works_and_the_backlog_is_stored_with_no_further_event(workspace, home, lock):
    async with scripted_session(workspace, {"Begin": [hang]}) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.turn, "Begin")
            await session.until(lambda: session.model.seen and notices(session, "has locked"))
            session.interrupt()
        assert session.all(e.TurnEnded)[0].status == "stopped"
        lock.rollback()
        await session.until(lambda: notices(session, "free again"))
        assert stored(home, session) == shown(session)


@pytest.mark.parametrize("bound", ["MOST_WRITES", "MOST_CHARACTERS"])
@pytest.mark.parametrize("freed", [True, False])
async def test_a_full_backlog_holds_the_next_request(workspace, home, lock, monkeypatch, autojump_clock, bound, freed):
    monkeypatch.setattr(writer, bound, 1)
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.turn, "Begin")
            await session.until(lambda: notices(session, "Work waits"))
            await trio.sleep(PATIENCE / 2)
            assert not session.model.seen
            if freed:
                lock.rollback()
        (ended,) = session.all(e.TurnEnded)
        assert (ended.status, "locked" in ended.reason) == (("done", False) if freed else ("failed", True))
        lock.rollback()
    assert stored(home, session) == shown(session)


@pytest.mark.parametrize("hurried", [True, False])
async def test_the_end_waits_a_bounded_time_and_says_what_is_lost(workspace, lock, autojump_clock, hurried):
    with pytest.raises(ivralo.Problem, match=r"the last \d+ events of session \w+ could not be stored: another"):
        async with ivralo.open_session(workspace, model=ScriptedModel({"Begin": ["Done."]})) as session:
            await session.turn("Begin")
            began = trio.current_time()
            with session.listen(lambda _: hurried and session.interrupt()):
                await session.end()
    assert trio.current_time() - began == pytest.approx(2 if hurried else PATIENCE, abs=0.1)
