import pytest

from ivralo.runtime.models.messages import Endpoint, ModelError, Overflow, Result, Transient, Usage, User
from ivralo.runtime.models.providers import ollama
from tests.support.dialects import ask, calls_of, connect, request, says
from tests.support.wire import document, json_lines, open_wire

VERSION = document(200, {"version": "0.20.1"})
DONE = {"done": True, "done_reason": "stop", "prompt_eval_count": 8, "eval_count": 3}
CALL = {"function": {"name": "read_file", "arguments": {"path": "a"}}}
OK = json_lines({"message": {"content": "ok"}}, DONE)


async def test_a_round_of_calls_is_never_truncated():
    events = {"message": {"thinking": "hm"}}, {"message": {"tool_calls": [CALL]}}, DONE
    reply, got = await ask("ollama:q:4b", VERSION, json_lines(*events))
    assert (calls_of(reply), reply.usage) == ([("read_file", '{"path": "a"}')], Usage(8, 3))
    assert (got.body["truncate"], got.body["shift"], got.body["options"]) == (False, False, {"num_ctx": 32768})

    id = reply.message.calls[0].id
    _, got = await ask(
        "ollama:q:4b", VERSION, OK, sent=request(User("q"), reply.message, Result(id, "t"), may_call=False)
    )
    assert got.body["messages"][2:] == [
        {"role": "assistant", "content": "", "thinking": "hm", "tool_calls": [CALL | {"id": id}]},
        {"role": "tool", "tool_call_id": id, "tool_name": "read_file", "content": "t"},
    ]
    assert "tools" not in got.body


@pytest.mark.parametrize(
    ("answers", "route"), [([VERSION, OK], "/api/chat"), ([document(404, {}), says("ok")], "/v1/chat/completions")]
)
async def test_chat_on_ollamas_port_is_not_truncated_either(monkeypatch, answers, route):
    async with open_wire(*answers) as wire:
        monkeypatch.setattr(ollama, "PORT", wire.port)
        async with connect("chat:q", f"{wire.url}/v1") as connection:
            assert (await connection.complete(request(), len)).message.text == "ok"
    assert [got.line.split()[1] for got in wire.requests] == ["/api/version", route]


async def test_a_version_that_would_truncate_is_refused():
    with pytest.raises(ModelError, match="upgrade"):
        await ask("ollama:m", document(200, {"version": "0.9.9"}), OK)
    assert (await ask("ollama:m", document(404, {}), OK))[0].message.text == "ok"


async def test_a_call_written_as_text_is_recovered():
    reply, _ = await ask("ollama:m", VERSION, json_lines({"message": {"content": '{"name": "read_file"}'}}, DONE))
    assert calls_of(reply) == [("read_file", "{}")]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (document(400, {"error": "the input length exceeds the context length"}), Overflow),
        (json_lines({"message": {"tool_calls": [CALL]}}), Transient),
        (json_lines({"message": {"content": "x"}}, {"error": "runner stopped"}), Transient),
    ],
)
async def test_failures(answer, kind):
    with pytest.raises(kind):
        await ask("ollama:m", VERSION, answer)


@pytest.mark.parametrize(
    ("host", "found"),
    [("", "127.0.0.1:11434"), (":99", "127.0.0.1:99"), ("[::1]", "[::1]:11434"), ("https://box.test/v1/", "box.test")],
)
def test_the_forms_of_ollama_host(monkeypatch, host, found):
    monkeypatch.setenv("OLLAMA_HOST", host)
    address = ollama.PROVIDER.address(Endpoint())
    assert (address.authority, address.path) == (found, "")


async def test_chat_finds_ollama_on_any_port_by_its_list():
    async with open_wire(
        document(200, {"version": "0.20.0"}), json_lines({"message": {"content": "ok"}, "done": True})
    ) as wire:
        wire.listing = document(200, {"data": [{"id": "qwen3:latest", "owned_by": "library"}]})
        async with connect("chat:qwen3", f"{wire.url}/v1") as connection:
            await connection.complete(request(), len)
    assert (wire.requests[-1].line, wire.requests[-1].body["truncate"]) == ("POST /api/chat HTTP/1.1", False)
