import json

import pytest

from ivralo.runtime.models.messages import Assistant, Call, ModelError, Result, Transient, Usage, User
from ivralo.runtime.models.protocols.chat import ChatModel
from ivralo.runtime.models.transport.address import Address
from tests.support.dialects import KEY, ask, calls_of, delta, piece, request, says
from tests.support.wire import Answer, document, sse

A, B, R = '{"path": "a"}', '{"path": "b"}', "read_file"
USAGE = {"prompt_tokens": 7, "completion_tokens": 2}


async def test_a_request_and_its_reply():
    heard = []
    events = b": keep-alive\n\n", delta(content="Hel"), delta("stop", content="lo"), {"choices": [], "usage": USAGE}
    reply, got = await ask("chat:org/m:8b", sse(*events, "[DONE]"), heard=heard)
    assert (reply.message, reply.usage) == (Assistant("Hello", model="chat:org/m:8b"), Usage(7, 2))
    assert (heard[0], "".join(heard)) == ("", "Hello")
    assert (got.line, got.headers["authorization"]) == ("POST /chat/completions HTTP/1.1", f"Bearer {KEY}")
    assert got.body.pop("tools")[0]["function"]["name"] == R
    assert got.body == {
        "model": "org/m:8b",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }


async def test_usage_may_be_in_the_choice_or_missing():
    reply, _ = await ask("chat:m", sse(delta(content="x"), {"choices": [{"finish_reason": "stop", "usage": USAGE}]}))
    assert reply.usage == Usage(7, 2)
    assert (await ask("chat:m", says("x")))[0].usage is None
    zeros = {"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    assert (await ask("chat:m", sse(delta("stop", content="x"), zeros)))[0].usage is None


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_framing_survives_any_split_and_line_end(newline):
    spread = json.dumps(delta("stop", content="!"), indent=1).replace("\n", "\ndata: ")
    text = f"\ufeffdata:{json.dumps(delta(content='é日' + chr(0x2028)), ensure_ascii=False)}\n\ndata: {spread}\n\n"
    pieces = [each for byte in text.replace("\n", newline).encode() for each in (bytes([byte]), 0.0002)]
    assert (await ask("chat:m", Answer(pieces)))[0].message.text == "é日\u2028!"


async def test_a_server_that_does_not_stream():
    whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert (await ask("chat:m", document(200, json.dumps(whole, indent=2).encode())))[0].message.text == "Hi"


async def test_a_character_split_between_events_is_joined():
    heard = []
    reply, _ = await ask("chat:m", sse(delta(content="\ud83d"), delta("stop", content="\ude00\ud83d")), heard=heard)
    assert reply.message.text == "😀\ufffd"
    assert "".join(heard).encode()


QUIRKS = {
    "interleaved": [piece("", R, index=0, id="1"), piece(B, R, index=1, id="2"), piece(A, index=0)],
    "no index": [piece(A[:4], R, id="1"), piece(A[4:]), piece(B, R, id="2")],
    "index stuck": [piece(A, R, index=0, id="1"), piece(B[:4], R, index=0, id="2"), piece(B[4:], index=0)],
    "empty id": [piece(A, R, id=""), piece(B[:4], R, id=""), piece(B[4:])],
    "empty id, index stuck": [piece(A, R, id="", index=0), piece(B, R, id="", index=0)],
    "one id for all": [piece(A, R, id="1", index=0), piece(B, R, id="1", index=1)],
    "id and name repeated": [
        piece(A[:4], R, id="1"),
        piece(A[4:], R, id="1"),
        piece("", R, id="1"),
        piece(B, R, id="2"),
    ],
    "objects": [piece({"path": "a"}, R, index=0), piece({"path": "b"}, R, index=1)],
    "stop on each": [
        piece(A[:4], R, "stop", index=0),
        piece(A[4:], None, "stop", index=0),
        piece(B, R, "stop", index=1),
    ],
}


@pytest.mark.parametrize("quirk", QUIRKS)
async def test_two_calls_however_they_are_split(quirk):
    reply, _ = await ask("chat:m", sse(*QUIRKS[quirk], delta("stop"), "[DONE]"))
    assert calls_of(reply) == [(R, A), (R, B)]
    assert len({call.id for call in reply.message.calls} - {""}) == 2


@pytest.mark.parametrize(("written", "kept"), [("", "{}"), ('{"path": ', '{"path":')])
async def test_empty_and_malformed_arguments(written, kept):
    assert calls_of((await ask("chat:m", sse(piece(written, R, id="1"), "[DONE]")))[0]) == [(R, kept)]


@pytest.mark.parametrize("last", ["", B[:4], B])
async def test_the_call_that_length_cut_is_dropped(last):
    reply, _ = await ask("chat:m", sse(piece(A, R, id="1"), piece(last, R, id="2"), delta("length"), "[DONE]"))
    assert (calls_of(reply), reply.cut) == ([(R, A)], True)


BREAKS = {
    "end without a reason": sse(piece(A, R, id="1"), delta(content="")),
    "dropped": sse(piece(A, R, id="1"), ending="drop"),
    "half an event": sse(piece(A, R, id="1"), b'data: {"choi', ending="drop"),
    "half a call with a reason": sse(delta("stop", content="x"), piece(A[:4], R, "stop"), ending="drop"),
    "a lost event": sse(delta(content="a"), "{oops", delta("stop", content="c"), "[DONE]"),
    "error with no choices": sse({"choices": [], "error": {"message": "down", "code": 502}}, "[DONE]"),
    "error as the reason": sse(delta("error", content="x"), "[DONE]"),
    "error frame": sse(b'event: error\ndata: {"message": "down"}\n\n', "[DONE]"),
    "error frame in prose": sse(b"event: error\ndata: down\n\n", "[DONE]"),
    "no answer": b"",
}


@pytest.mark.parametrize("fault", BREAKS)
async def test_a_broken_stream_yields_nothing(fault):
    with pytest.raises(Transient):
        await ask("chat:m", BREAKS[fault])


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (sse("[DONE]"), "empty"),
        (says("x", "content_filter"), "content filter"),
        (sse({"choices": 3}), "format"),
        (sse(piece(A, R, extra_content={"n": float("nan")}), "[DONE]"), "format"),
        (document(200, b"<html>", {"content-type": "text/html"}), "web page"),
        (Answer([b"data: " + b"x" * 17 * 2**20]), "larger than"),
    ],
)
async def test_a_useless_reply_is_final(answer, words):
    with pytest.raises(ModelError, match=words) as caught:
        await ask("chat:m", answer)
    assert not issubclass(caught.type, Transient)


SIGNED = {"google": {"thought_signature": "s"}}
THOUGHT = {"type": "reasoning.text", "index": 0}


@pytest.mark.parametrize(
    ("events", "echo"),
    [
        ([delta(reasoning="a"), delta(reasoning="b")], {"reasoning": "ab"}),
        ([delta(reasoning="a", reasoning_content="a")], {"reasoning_content": "a"}),
        ([delta(reasoning="\ud83d"), delta(reasoning="\ude00\ud83d")], {"reasoning": "😀\ufffd"}),
        ([delta(reasoning_content="")], {"reasoning_content": ""}),
        (
            [delta(reasoning_details=[THOUGHT | each]) for each in ({"text": "a"}, {"text": "b", "signature": "s"})],
            {"reasoning_details": [THOUGHT | {"text": "ab", "signature": "s"}]},
        ),
    ],
)
async def test_reasoning_goes_back_to_its_author_only(events, echo):
    reply, _ = await ask("chat:m", sse(*events, delta("stop", content="x")))
    for model, expected in ("chat:m", echo), ("chat:other", {}):
        _, got = await ask(model, says("ok"), sent=request(User("q"), reply.message, User("r")))
        assert got.body["messages"][2] == {"role": "assistant", "content": "x", **expected}


@pytest.mark.parametrize("events", [[piece(A, R, extra_content=SIGNED)], [piece(A, R), delta(extra_content=SIGNED)]])
async def test_a_thought_signature_goes_back_on_the_call(events):
    reply, _ = await ask("chat:m", sse(*events, "[DONE]"))
    _, got = await ask("chat:m", says("ok"), sent=request(User("q"), reply.message))
    assert got.body["messages"][2]["tool_calls"][0]["extra_content"] == SIGNED


def test_gemini_is_told_of_calls_that_it_did_not_sign():
    model = ChatModel("chat:g", "g", Address.parse("https://generativelanguage.googleapis.com/v1beta/openai"), None)
    body = model.body(request(Assistant("", (Call("1", R, A),))))
    assert "skip_thought_signature_validator" in str(body["messages"][1]["tool_calls"][0]["extra_content"])


async def test_a_damaged_history_is_repaired():
    first = Call("same", R, '{"path": "a'), Call("functions.read:" + "0" * 40, "git.commit", "[1]")
    history = [
        *(User("a\ud800"), Assistant(" "), User("b")),
        *(Assistant("", first), Result(first[0].id, "1"), Result(first[1].id, "2")),
        *(Assistant("", (Call("same", R, '{"n": NaN}'),)), Result("same", "3")),
    ]
    _, got = await ask("chat:m", says("ok"), sent=request(*history, may_call=False))
    messages = got.body["messages"]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    assert messages[1] == {"role": "user", "content": "a?\n\nb"}
    assert [call["function"] for call in calls] == [{"name": name, "arguments": "{}"} for name in (R, "git_commit", R)]
    ids = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert ids == [call["id"] for call in calls] == ["same", "call00002", "call00003"]
    assert got.body["tool_choice"] == "none"
