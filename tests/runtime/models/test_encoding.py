"""A conversation that is encoded piece by piece gives the same requests as one that is encoded whole."""

import json
import random

import pytest
from attrs import evolve

from ivralo.runtime.models.messages import Assistant, Call, Image, Reasoning, Request, Result, Text, ToolSpec, User
from ivralo.runtime.models.protocols.anthropic import AnthropicModel
from ivralo.runtime.models.protocols.chat import ChatModel
from ivralo.runtime.models.protocols.ollama import OllamaModel
from ivralo.runtime.models.protocols.responses import ResponsesModel
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.encoding import encode


@pytest.mark.parametrize("kind", [ChatModel, AnthropicModel, ResponsesModel, OllamaModel])
@pytest.mark.parametrize("name", ["claude", "mistral"])
def test_a_memo_changes_no_request(kind, name):
    chance, model = random.Random(3), kind("m", name, Address.parse("http://127.0.0.1:1"), None, 100_000)
    opening, history, shortened = Request("System.", (), (ToolSpec("t", "", {}),), memo={}), [User("Go")], 0
    for step in range(120):
        request = evolve(opening, messages=tuple(history))
        pieced, whole = encode(request, model), encode(evolve(request, memo=None), model)
        assert (json.loads(pieced.body), pieced.digest) == (json.loads(whole.body), whole.digest)
        shortened += len(pieced.request.messages) < len(whole.request.messages)
        calls = tuple(Call(f"id{n}", "t", "{}") for n in range(chance.choice([0, 1, 1, 3])))
        text, images = chance.choice(["", "é"]), (Image("image/png", "AA=="),) * (chance.random() < 0.2)
        layout = (Reasoning("hm", "anthropic", {"type": "thinking"}), *[Text(text)] * bool(text), *[None] * len(calls))
        history += [Assistant(text, calls, "m", None, layout, whole.digest)]
        history += [Result(call.id, f"{step}", images=images) for call in calls]
        history += [User(chance.choice(["More", " "]))] * (not calls or chance.random() < 0.3)
        if step % 50 == 49:
            history[0] = User(f"A summary at {step}")
    assert shortened > 80


def test_tools_that_python_takes_for_equal_are_each_sent_as_they_are():
    model = ChatModel("m", "m", Address.parse("http://127.0.0.1:1"), None)
    for schema in {"const": 1, "type": "x"}, {"const": True, "type": "x"}, {"type": "x", "const": 1}:
        body = encode(Request("", (User("Go"),), (ToolSpec("t", "", schema),)), model).body
        assert json.dumps(json.loads(body)["tools"][0]["function"]["parameters"]) == json.dumps(schema)
