"""While another process holds the store's write lock, agents and interrupts go on, and nothing is lost."""

import errno
import sqlite3
import subprocess
from contextlib import closing

import pytest
import trio

import ivralo
from ivralo.actors import events as e
from ivralo.actors.jobs.jobs import work_of
from ivralo.actors.record import writer
from ivralo.actors.record.archive import Archive
from ivralo.runtime.store.database import PATIENCE, Store
from ivralo.runtime.store.journal import Journal, abandoned
from ivralo.ui.commands import doctor
from tests.support.jobs import archive as archive, ended, eventually
from tests.support.scripted import ScriptedModel, call, hang, last_result, open_instance, scripted_session
from tests.support.server import IVRALO, run_ivralo, serve
from tests.support.terminal import ESC, open_terminal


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


def journals(home):
    return list(home.glob("store.sqlite3-waiting-*"))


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
        (turn,) = session.all(e.TurnEnded)
        assert (turn.status, "locked" in turn.reason) == (("done", False) if freed else ("failed", True))
        lock.rollback()
    assert stored(home, session) == shown(session)


async def test_a_session_that_ends_under_the_lock_is_stored_by_the_next_start(workspace, home, lock, autojump_clock):
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        await session.turn("Begin")
    with pytest.raises(ivralo.Problem, match="Another program holds it"):
        async with scripted_session(workspace, {}, resume="latest"):
            pass
    lock.rollback()
    assert stored(home, session) == shown(session)
    assert not journals(home)


async def test_a_journal_that_is_partly_stored_or_cut_short_doubles_no_event(workspace, home, lock):
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        await session.turn("Begin")
        (journal,) = journals(home)
        copy = journal.read_bytes()
        assert journal.stat().st_mode & 0o777 == 0o600
        lock.rollback()
    assert not journals(home)
    lock.execute("DELETE FROM events WHERE id > 2")
    journal.write_bytes(copy + b'["events", ["ab')
    assert stored(home, session) == shown(session)


async def test_the_end_says_what_is_lost_if_no_journal_can_be_written(workspace, lock, autojump_clock, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Journal, "add", full)
    with pytest.raises(ivralo.Problem, match=r"the last \d+ events of session \w+ could not be stored: another"):
        async with ivralo.open_session(workspace, model=ScriptedModel({"Begin": ["Done."]})) as session:
            await session.turn("Begin")


def test_a_kill_under_the_lock_loses_nothing(workspace, lock):
    with serve({}) as server:
        server.script |= {"Begin": [call("write_file", path="a.md", content="A\n"), server.hang], "Go on": ["Done."]}
        command = [IVRALO, "ask", "Begin", "--allow", "write_file"]
        with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                eventually(lambda: len(server.seen) == 2)
            finally:
                process.kill()
        lock.rollback()
        assert run_ivralo("ask", "--continue", "Go on", cwd=workspace).stdout == "Done.\n"
    kinds = [kind for (kind,) in lock.execute("SELECT kind FROM events ORDER BY id")]
    assert kinds[: kinds.index("Reported")].count("FilesChanged") == 1


def test_escape_works_in_the_terminal(workspace, lock):
    with serve({}) as server, open_terminal(workspace) as terminal:
        server.script["Begin"] = [server.hang]
        terminal.send("Begin")
        terminal.saw("Another program has locked")
        terminal.press(ESC)
        terminal.saw("stopped by the user")


def test_a_job_outwaits_the_lock(workspace, archive, lock):
    def take_lock(seen):
        other.execute("BEGIN IMMEDIATE")
        return "Done."

    lock.rollback()
    other = sqlite3.connect(archive.store.path, isolation_level=None, check_same_thread=False)
    with closing(other), serve({"Begin": [take_lock]}):
        id = run_ivralo("job", "start", "Begin", cwd=workspace).stdout.strip()
        eventually(lambda: list(abandoned(archive.store.path)))
        other.rollback()
        job = ended(archive, id)
    assert (job.status, work_of(archive, job).answer) == ("done", "Done.")


async def test_doctor_checks_the_store_without_its_lock(home, lock, monkeypatch):
    def query(store, statement, *values):
        if "quick_check" in statement:
            lock.execute("BEGIN IMMEDIATE")
            lock.rollback()
            checks.append(statement)
        return real(store, statement, *values)

    real, checks = Store.query, []
    lock.rollback()
    lock.execute("PRAGMA busy_timeout = 0")
    monkeypatch.setattr(Store, "query", query)
    assert (await doctor._store(home))[0] == "ok"
    assert checks
