"""Fuzzes stream assembly: `pip install atheris`, then `python -m bench.fuzz.streams -max_total_time=60`.

Whatever a server sends, and however it is split, the outcome is the same: a `ModelError`, or a reply that can be
stored and sent on to every provider.
"""

import json
import sys

import atheris
import attrs

with atheris.instrument_imports(include=["ivralo"]):
    from ivralo.runtime.models import providers
    from ivralo.runtime.models.failures import refusal
    from ivralo.runtime.models.history import repair
    from ivralo.runtime.models.messages import Endpoint, ModelError, Result, User
    from ivralo.runtime.models.transport.recover import recover_calls

from tests.support.dialects import block, delta, ending, item, piece, request, stop

SPECS = "chat:m", "anthropic:m", "openai:m", "ollama:m"
MODELS = [providers.find(spec)[0].model("m", Endpoint("http://127.0.0.1:1", "key")) for spec in SPECS]
CALL = '{"name": "read_file", "arguments": {"path": "a"}}'
USAGE = {"prompt_tokens": 1, "completion_tokens": 2, "input_tokens": 3, "output_tokens": 4}
ERROR = {"error": {"message": "m", "code": 400, "type": "t", "n_ctx": 9, "details": {"error_code": "e"}}}
EVENTS = [
    [
        *(delta(content=text) for text in ("a", CALL, "<tool_call>", "```", [{"type": "text", "text": "b"}])),
        *(piece("{", "read_file", id="1", index=0, extra_content={"a": 1}), piece("}", index=0), piece("{}", "f")),
        delta(reasoning="r", reasoning_details=[{"type": "reasoning.text", "text": "t"}], extra_content={"a": 1}),
        *(delta("stop"), delta("length"), piece("{}", "f", "stop"), {"usage": USAGE}),
    ],
    [
        *block(0, {"type": "text", "text": ""}, {"text": "a"}),
        *block(1, {"type": "thinking"}, {"thinking": "t"}, {"signature": "s"}),
        *block(2, {"type": "tool_use", "id": "1", "name": "f", "input": {}}, {"partial_json": "{}"}),
        *block(3, {"type": "redacted_thinking", "data": "d"}),
        *(*stop(**USAGE), *stop("max_tokens"), {"type": "message_start", "message": {"usage": USAGE}}),
    ],
    [
        {"type": "response.output_text.delta", "delta": "a"},
        item(type="function_call", call_id="1", name="f", arguments="{}"),
        item(type="reasoning", encrypted_content="e", summary=[]),
        item(type="message", phase="p", content=[{"text": "a"}]),
        *(ending(usage=USAGE, output=[{"type": "message"}]), ending("incomplete"), ending("failed", **ERROR)),
    ],
    [
        *({"message": {"content": CALL, "thinking": "t"}}, {"done": True, "done_reason": "length"}),
        {"message": {"tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"a": 1}}}]}},
        {"done": True, "eval_count": 1, "prompt_eval_count": 1},
    ],
]
ODD = [None, True, -1, 10**30, float("nan"), float("inf"), "", "\ud83d", "\x00", [], [[]], [None], {}, {"a": "\udc00"}]
ODD.append(json.loads("[" * 120 + "]" * 120))


def bend(value, source):
    """`value`, with some of its parts replaced."""
    if (roll := source.ConsumeIntInRange(0, 15)) == 15:
        return source.PickValueInList(ODD)
    if roll == 14:
        return source.ConsumeUnicode(12)
    if isinstance(value, dict):
        return {key: bend(each, source) for key, each in value.items()}
    return [bend(each, source) for each in value] if isinstance(value, list) else value


def assemble(model, stream, step):
    assembler = model.assembler(model.name)
    try:
        for start in range(0, len(stream), step):
            assembler.feed(stream[start : start + step]).encode()
        assembler.feed(b"")
        return recover_calls(assembler.finish(), request())
    except ModelError as error:
        return type(error)


def test_one(data):
    source = atheris.FuzzedDataProvider(data)
    which, step, stream = source.ConsumeIntInRange(0, 3), source.ConsumeIntInRange(20, 200), b""
    for _ in range(source.ConsumeIntInRange(1, 5)):
        if source.ConsumeIntInRange(0, 7) == 7:
            frame = source.ConsumeBytes(source.ConsumeIntInRange(1, 30))
        else:
            frame = json.dumps(bend(source.PickValueInList([*EVENTS[which], ERROR]), source)).encode()
        assert isinstance(refusal(400, {"retry-after": frame.decode("latin-1")}, frame), ModelError)
        stream += source.PickValueInList([b"data: %s\n\n", b"data:%s\r\n\r\n", b"%s\n", b"%s\r"]) % frame
    if source.ConsumeIntInRange(0, 7) < 7:  # Most streams end well, or few would get as far as a reply.
        stream += b"\n\ndata: [DONE]\n\n"

    reply = assemble(MODELS[which], stream, step)
    assert repr(reply) == repr(assemble(MODELS[which], stream, len(stream) + 1))
    if isinstance(reply, type):
        return
    message = reply.message
    assert len({call.id for call in message.calls} - {""}) == len(message.calls)
    json.dumps(attrs.asdict(message), ensure_ascii=False, allow_nan=False).encode()
    assert reply.usage is None or reply.usage.plain >= 0
    history = [User("q"), message, *(Result(call.id, "r") for call in message.calls), User("q")]
    for model in MODELS:
        json.dumps(model.body(request(*repair(history, model.name))), allow_nan=False)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=100", "-len_control=0"], test_one)
    atheris.Fuzz()
