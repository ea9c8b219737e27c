import pytest

from ivralo.runtime.models.messages import Assistant, Call, ModelError, Result, Transient, Usage, User
from tests.support.dialects import KEY, ask, block, calls_of, request, stop
from tests.support.wire import sse

MARK = {"cache_control": {"type": "ephemeral"}}
CALL = {"type": "tool_use", "id": "t1", "name": "read_file", "input": {}}
OK = sse(*block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "ok"}), *stop())


async def test_usage_is_a_running_total_that_counts_the_cache():
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300, "output_tokens": 1}
    start = {"type": "message_start", "message": {"usage": usage}}
    events = start, {"type": "ping"}, {"type": "novelty"}, *block(0, CALL), *stop("tool_use", output_tokens=9)
    reply, got = await ask("anthropic:m", sse(*events))
    assert (reply.usage, calls_of(reply)) == (Usage(321, 9, 300, 20), [("read_file", "{}")])
    assert (got.line, got.headers["x-api-key"]) == ("POST /v1/messages HTTP/1.1", KEY)
    assert got.body.keys() == {"model", "max_tokens", "messages", "stream", "system", "tools"}


async def test_thinking_goes_back_untouched_and_in_order_to_its_author_only():
    hidden, said = {"type": "redacted_thinking", "data": "d"}, {"type": "text", "text": "Looking."}
    events = [
        *block(0, {"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "s"}),
        *block(1, said),
        *block(2, CALL, {"partial_json": '{"path"'}, {"partial_json": ': "a"}'}),
        *block(3, hidden),
    ]
    reply, _ = await ask("anthropic:m", sse(*events, *stop("tool_use")))
    sent, call = request(User("Hello"), reply.message, Result("t1", "text")), CALL | {"input": {"path": "a"}}
    _, got = await ask("anthropic:m", OK, sent=sent)
    thought = {"type": "thinking", "thinking": "", "signature": "s"}
    assert got.body["messages"][1]["content"] == [thought, said, call, hidden]
    _, got = await ask("anthropic:other", OK, sent=sent)
    assert got.body["messages"][1]["content"] == [said, call]


async def test_results_lead_their_message_and_the_last_two_requests_are_marked():
    called = Assistant(" ", (Call("t1", "read_file", "{"),))
    history = User("a"), Assistant("b"), User("c"), called, Result("t1", "", failed=True), User("d")
    _, got = await ask("anthropic:m", OK, sent=request(*history, may_call=False))
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "(no output)", "is_error": True}
    a, b, c, d = ({"type": "text", "text": text} for text in "abcd")
    assert [turn["content"] for turn in got.body["messages"]] == [[a], [b], [c | MARK], [CALL], [result, d | MARK]]
    assert got.body["system"] == [{"type": "text", "text": "Be brief.", **MARK}]
    assert got.body["tool_choice"] == {"type": "none"}


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded"])
async def test_a_cut_call_is_dropped(reason):
    reply, _ = await ask("anthropic:m", sse(*block(0, CALL, {"partial_json": '{"pa'}), *stop(reason)))
    assert (reply.cut, calls_of(reply)) == (True, [])


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        ([], Transient),
        ([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}], Transient),
        ([{"type": "error", "error": {"type": "invalid_request_error", "message": "No"}}], ModelError),
        (stop("refusal"), ModelError),
    ],
)
async def test_bad_endings(last, kind):
    with pytest.raises(ModelError) as caught:
        await ask("anthropic:m", sse(*block(0, CALL), *last))
    assert issubclass(caught.type, kind) and issubclass(caught.type, Transient) == (kind is Transient)
