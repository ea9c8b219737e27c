import json

import pytest

from ivralo.runtime.models.guided import AnswerAssembler, GuidedModel
from ivralo.runtime.models.messages import Assistant, Call, Request, Result, ToolSpec, User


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
    said = model.body(Request("", history, [ToolSpec("read", "", {})]))["messages"][-3]
    assert said["tool_calls"][0]["function"] == {"name": "final_answer", "arguments": '{"answer": "Hello"}'}
    assert [message["content"] for message in model.body(Request("", history))["messages"]] == ["Hi", "Hello", "Bye"]


def spec(name, required, *optional):
    properties = {key: {"type": "string"} for key in (required, *optional)}
    return ToolSpec(name, "", {"type": "object", "properties": properties, "required": [required]})


TOOLS = [spec("search_files", "pattern", "path"), spec("read_file", "path"), spec("edit_file", "path")]


def step(name, result):
    return [Assistant("", (Call("c", name, "{}"),)), Result("c", result)]


def sent(*history):
    return GuidedModel("local", "local", "http://127.0.0.1:1/v1", None).body(Request("", [User("Go"), *history], TOOLS))


def offered(*history):
    functions = [tool["function"] for tool in sent(*history)["tools"]]
    return {function["name"]: list(function["parameters"]["properties"]) for function in functions}


def test_an_optional_path_waits_for_a_result_and_an_edit_for_a_read():
    assert offered() == {"search_files": ["pattern"], "read_file": ["path"], "final_answer": ["answer"]}
    assert offered(*step("search_files", "a.py"))["search_files"] == ["pattern", "path"]
    assert "edit_file" in offered(*step("read_file", "text"))


def test_a_refused_or_repeated_tool_rests_for_one_reply():
    again = step("search_files", "a.py") * 2
    assert "search_files" not in offered(*again)
    assert "search_files" in offered(*again, *step("read_file", "text"))
    assert "search_files" not in offered(*step("search_files", "Refused: no"))


def test_a_model_that_goes_in_circles_must_answer_until_the_user_speaks():
    circles = step("read_file", "text") * 4
    assert list(offered(*circles)) == ["final_answer"]
    assert len(offered(*circles, Assistant("Stuck."), User("Go on"))) == 4


def test_the_prompt_stays_the_same_as_tools_come_and_go():
    assert sent()["messages"][0] == sent(*step("read_file", "text") * 4)["messages"][0]
