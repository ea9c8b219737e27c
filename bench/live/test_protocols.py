"""Each client against a real server: the embedded engine speaks all three protocols."""

import json

import pytest

from ivralo.runtime.models.local.process import open_engine
from ivralo.runtime.models.messages import Endpoint, Overflow, Request, Result, ToolSpec, User
from ivralo.runtime.models.providers import open_model

SYSTEM = "Call read_file to see a file. Once you have seen it, answer in one sentence."
READ = ToolSpec(
    "read_file",
    "Read a text file.",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)
MUST_CALL = {"anthropic": {"type": "any"}, "openai": "required", "chat": "required"}


def ignore(_):
    pass


@pytest.mark.parametrize("provider", ["anthropic", "openai", "chat"])
async def test_a_call_and_its_result_make_the_round_trip(provider, home, monkeypatch):
    async with (
        open_engine("", Endpoint(window=2048), home, ignore) as engine,
        open_model(f"{provider}:local", Endpoint(engine.base_url, engine.api_key, 2048), home, ignore) as model,
        model.connect() as connection,
    ):
        # The protocol is under test, not the model: it must not sample, and the call must be the server's own.
        body, fixed = model.body, {"temperature": 0, "tool_choice": MUST_CALL[provider]}
        monkeypatch.setattr(model, "body", lambda request: body(request) | fixed)
        monkeypatch.setattr(model, "recovers_calls", False)

        history = [User("What does the file settings.py say?")]
        first = await connection.complete(Request(SYSTEM, history, [READ]), ignore)
        del fixed["tool_choice"]
        (call,) = first.message.calls
        assert (call.name, json.loads(call.arguments)) == ("read_file", {"path": "settings.py"})

        history += [first.message, Result(call.id, "PORT = 8412\n")]
        shown = []
        second = await connection.complete(Request(SYSTEM, history, [READ]), shown.append)
        assert "8412" in second.message.text and not second.message.calls
        assert "".join(shown) == second.message.text
        # The cached part of the prompt counts too.
        assert second.usage.input > first.usage.input > 50 and second.usage.output > 0

        history += [second.message, User("Say that port again.")]
        third = await connection.complete(Request(SYSTEM, history, [READ], may_call=False), ignore)
        assert "8412" in third.message.text

        with pytest.raises(Overflow):
            await connection.complete(Request(SYSTEM, [User("word " * 3000)]), ignore)
