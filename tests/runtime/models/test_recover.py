import pytest

from ivralo.runtime.models.providers import anthropic, openai
from tests.support.dialects import ask, block, calls_of, ending, item, request, says, stop
from tests.support.wire import sse

CALL = '{"name": "read_file", "arguments": {"path": "a"}}'


@pytest.mark.parametrize(
    ("text", "calls", "left"),
    [
        (CALL, 1, ""),
        (f"```json\n{CALL}\n```", 1, ""),
        (f"<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}", 2, ""),
        (CALL.replace("arguments", "parameters"), 1, ""),
        (f"[{CALL}, {CALL}]", 2, ""),
        (f'{{"tool_calls": [{{"type": "function", "function": {CALL}}}]}}', 1, ""),
        (r'{"name": "read_file", "arguments": "{\"path\": \"a\"}"}', 1, ""),
        (f"<think>hm</think>\n{CALL}", 1, ""),
        (f"Let me look.\n<tool_call>{CALL}</tool_call>", 1, "Let me look."),
    ],
)
async def test_a_call_written_as_text_is_a_call(text, calls, left):
    reply, _ = await ask("chat:m", says(text))
    assert (calls_of(reply), reply.message.text) == ([("read_file", '{"path": "a"}')] * calls, left)
    assert len({call.id for call in reply.message.calls}) == calls


@pytest.mark.parametrize(
    "text",
    [
        f"You could send:\n```json\n{CALL}\n```",
        f"{CALL} is what a call looks like.",
        f"The file says <tool_call>{CALL}</tool_call>",
        f"Like this:\n```\n<tool_call>{CALL}</tool_call>\n```",
        CALL.replace("read_file", "rm"),
        '{"name": "read_file", "description": "Reads.", "parameters": {}}',
        CALL[:-1],
        "[]",
        pytest.param("[" * 100_000, id="deep"),
    ],
)
async def test_anything_else_stays_text(text):
    reply, _ = await ask("chat:m", says(text))
    assert (calls_of(reply), reply.message.text) == ([], text)


async def test_nothing_is_recovered_from_a_cut_reply_or_where_calls_are_barred():
    assert not calls_of((await ask("chat:m", says(CALL, "length")))[0])
    assert not calls_of((await ask("chat:m", says(CALL), sent=request(may_call=False)))[0])


@pytest.mark.parametrize(
    ("provider", "spec", "events"),
    [
        (anthropic, "anthropic:m", [*block(0, {"type": "text", "text": CALL}), *stop()]),
        (openai, "openai:m", [item(type="message", content=[{"text": CALL}]), ending()]),
    ],
    ids=["anthropic", "openai"],
)
async def test_calls_are_recovered_in_any_protocol_except_from_its_makers_own_host(provider, spec, events, monkeypatch):
    reply, _ = await ask(spec, sse(*events))
    assert (calls_of(reply), reply.message.text) == ([("read_file", '{"path": "a"}')], "")
    monkeypatch.setattr(provider.PROVIDER, "default_address", "http://127.0.0.1")
    reply, _ = await ask(spec, sse(*events))
    assert (calls_of(reply), reply.message.text) == ([], CALL)
