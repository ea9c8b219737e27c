import json

import pytest

from ivralo.runtime.models.guided import AnswerAssembler, GuidedModel
from ivralo.runtime.models.messages import Assistant, Request, ToolSpec, User


def stream(*calls):
    """The pieces shown and the message made, when the calls arrive a character at a time."""
    assembler, shown = AnswerAssembler("local"), []
    for index, (name, arguments) in enumerate(calls):
        for function in [{"name": name}, *({"arguments": character} for character in arguments)]:
            event = {"choices": [{"delta": {"tool_calls": [{"index": index, "function": function}]}}]}
            shown.append(assembler.feed(f"data: {json.dumps(event)}\n\n".encode()))
    assembler.feed(b"data: [DONE]\n\n")
    return [piece for piece in shown if piece], assembler.finish().message


@pytest.mark.parametrize("escaped", [True, False])
def test_an_answer_streams_as_plain_text(escaped):
    text = 'Say "é" in C:\\new\n🙂.'
    shown, message = stream(("final_answer", json.dumps({"answer": text}, ensure_ascii=escaped)))
    assert shown == list(text)
    assert (message.text, message.calls) == (text, ())


def test_a_reply_is_what_it_opens_with():
    read, answer = ("read", '{"path": "a.py"}'), ("final_answer", '{"answer": "Done."}')
    shown, message = stream(read, answer)
    assert (shown, message.text, [call.name for call in message.calls]) == ([], "", ["read"])
    _, message = stream(answer, read)
    assert (message.text, message.calls) == ("Done.", ())


def test_earlier_answers_go_back_as_calls_only_where_there_are_tools():
    model = GuidedModel("local", "local", "http://127.0.0.1:1/v1", None)
    history = [User("Hi"), Assistant("Hello"), User("Bye")]
    said = model.body(Request("", history, [ToolSpec("read", "", {})]))["messages"][1]
    assert said["tool_calls"][0]["function"] == {"name": "final_answer", "arguments": '{"answer": "Hello"}'}
    assert [message["content"] for message in model.body(Request("", history))["messages"]] == ["Hi", "Hello", "Bye"]
