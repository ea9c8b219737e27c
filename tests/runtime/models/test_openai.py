import pytest

from ivralo.runtime.models.messages import ModelError, Overflow, Result, Transient, Usage, User
from tests.support.dialects import ask, calls_of, ending, item, request
from tests.support.wire import sse

CALL = {"type": "function_call", "call_id": "c1", "name": "read_file", "arguments": "{}"}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]}
THOUGHT = {"type": "reasoning", "summary": [], "encrypted_content": "e"}
TEXT = {"type": "response.output_text.delta", "delta": "Looking."}


async def test_a_stateless_request_and_its_reply():
    reply, got = await ask("openai:m", sse(TEXT, item(**SAID), ending(usage={"input_tokens": 5, "output_tokens": 2})))
    assert (reply.message.text, reply.usage) == ("Looking.", Usage(5, 2))
    assert (got.line, got.body["store"]) == ("POST /responses HTTP/1.1", False)
    assert (got.body["include"], got.body["tools"][0]["strict"]) == (["reasoning.encrypted_content"], False)


async def test_reasoning_and_phase_go_back_to_their_author_only():
    bare = item(type="reasoning", id="rs_0", summary=[])
    events = bare, item(id="rs_1", **THOUGHT), TEXT, item(phase="commentary", **SAID), item(id="fc", **CALL)
    reply, _ = await ask("openai:m", sse(*events, item(**THOUGHT), ending()))
    output = {"type": "function_call_output", "call_id": "c1", "output": "text"}
    said = {"type": "message", "role": "assistant", "content": "Looking."}
    linked = [THOUGHT | {"id": "rs_1"}, said | {"phase": "commentary"}, CALL | {"id": "fc"}]
    for model, items in ("openai:m", linked), ("openai:other", [said, CALL]):
        _, got = await ask(model, sse(TEXT, ending()), sent=request(User("q"), reply.message, Result("c1", "text")))
        assert got.body["input"][1:] == [*items, output]


async def test_items_that_come_only_at_the_end():
    reply, _ = await ask("openai:m", sse(ending(output=[SAID, SAID, CALL])))
    assert (reply.message.text, calls_of(reply)) == ("Looking.\n\nLooking.", [("read_file", "{}")])


async def test_an_incomplete_reply_keeps_only_its_text():
    reply, _ = await ask("openai:m", sse(item(**THOUGHT), TEXT, item(**CALL), ending("incomplete")))
    assert (reply.cut, reply.message.text, calls_of(reply), reply.message.layout) == (True, "Looking.", [], ())


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        ([], Transient),
        ([ending("failed", error={"code": "server_error", "message": "Oops"})], Transient),
        ([ending("failed", error={"code": "insufficient_quota", "message": "Pay"})], ModelError),
        ([{"type": "error", "code": "context_length_exceeded", "message": "Long"}], Overflow),
        ([ending("incomplete", incomplete_details={"reason": "content_filter"})], ModelError),
    ],
)
async def test_bad_endings(last, kind):
    with pytest.raises(ModelError) as caught:
        await ask("openai:m", sse(item(**CALL), *last))
    assert caught.type is kind
