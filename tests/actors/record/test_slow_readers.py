"""A reader that falls behind costs bounded memory, and misses only a command's live output."""

import types

import pytest
import trio
import trio.testing

from ivralo.actors import events as e
from ivralo.actors.record.event_queue import MOST_IN_MEMORY
from ivralo.ui.terminal.relay import MOST_UNSHOWN, Relay
from tests.support.scripted import call, scripted_session


async def test_a_program_that_reads_late_gets_every_event_in_order(workspace):
    script = {"Begin": [[call("no_such_tool", n=n) for n in range(MOST_IN_MEMORY)], "Done."]}
    async with scripted_session(workspace, script) as session:
        with session.session.events() as stream:
            for _ in range(2):
                before = len(session.events)
                await session.turn("Begin")
                expected = session.events[before:]
                session.world.emit(e.Printed(session.id, "dropped"))
                assert stream.statistics().current_buffer_used == MOST_IN_MEMORY < len(expected)
                assert [await stream.receive() for _ in expected] == expected
                with pytest.raises(trio.WouldBlock):
                    stream.receive_nowait()


async def test_agents_wait_for_a_stalled_screen_which_then_gets_the_whole_reply(workspace):
    def flood(seen):
        for number in range(MOST_UNSHOWN * 3):
            session.world.emit(e.Streamed(session.id, f"{number} "))
        for _ in range(MOST_UNSHOWN):
            session.world.emit(e.Printed(session.id, "output"))
        return call("no_such_tool")

    posted, shown = [], []
    async with scripted_session(workspace, {"Begin": [flood, "Done."]}) as session:
        relay = Relay(session, posted.append)
        session.world.lagging = relay.is_lagging
        with session.listen(relay.forward):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.turn, "Begin")
                await session.until(lambda: session.all(e.CallEnded))
                await trio.testing.wait_all_tasks_blocked()
                assert len(session.model.seen) == 1
                assert len(posted) < MOST_UNSHOWN + 10
                for show in posted:
                    show(types.SimpleNamespace(apply=shown.append))
    text = "".join(event.text for event in shown if isinstance(event, e.Streamed))
    assert text.split() == [str(number) for number in range(MOST_UNSHOWN * 3)]
    assert session.all(e.TurnEnded)[0].answer == "Done."
