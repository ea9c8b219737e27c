"""A model that a switch leaves unused is closed, which for the embedded one ends its process."""

from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

import ivralo
from ivralo.runtime.models import providers
from tests.support.scripted import ScriptedModel, call, open_instance

OTHER = ScriptedModel({"Hello": ["From the other."], "Collect": [call("instance_report", handle=1), "Collected."]})


@pytest.fixture
def engines(monkeypatch):
    """Each start of the model `local`. Its script is `engines.script`."""

    class Engines(list):
        script = {"Hello": ["From the engine."]}  # noqa: RUF012

    @asynccontextmanager
    async def open_model(name, *_):
        started.append(model := ScriptedModel(started.script))
        model.name, model.running = name, True
        try:
            yield model
        finally:
            model.running = False

    started = Engines()
    monkeypatch.setattr(providers, "open_model", open_model)
    monkeypatch.setattr(providers, "check", lambda *_: None)
    return started


async def test_a_switch_ends_the_engine_and_a_switch_back_starts_another(workspace, engines):
    async with ivralo.open_session(workspace, model="local") as session:
        await session.turn("Hello")
        session.set_model("local")
        await trio.testing.wait_all_tasks_blocked()
        assert engines[0].running
        session.set_model(OTHER)
        await trio.testing.wait_all_tasks_blocked()
        assert (engines[0].running, engines[0].connections) == (False, 0)
        session.set_model("local")
        await session.turn("Hello")
        assert [len(engine.seen) for engine in engines] == [1, 1]


async def test_the_engine_runs_until_a_request_in_flight_has_its_reply(workspace, engines):
    asked, release = trio.Event(), trio.Event()

    async def slow(seen):
        asked.set()
        await release.wait()
        return "Seen."

    engines.script = {"Begin": [open_instance("Look", wait=False), "Opened."], "Look": [slow]}
    async with ivralo.open_session(workspace, model="local") as session:
        await session.turn("Begin")
        await asked.wait()
        session.set_model(OTHER)
        assert (await session.turn("Hello")).answer == "From the other."
        assert engines[0].running
        release.set()
        assert (await session.turn("Collect")).summary.ended[0].status == "done"
        await trio.testing.wait_all_tasks_blocked()
        assert not engines[0].running
