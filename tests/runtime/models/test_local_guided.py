import json

import pytest

from ivralo.actors.tools.catalog import built_in_tools
from ivralo.runtime.models.local.guided import AnswerAssembler, GuidedModel
from ivralo.runtime.models.messages import Assistant, Call, ModelError, Reply, Request, Result, ToolHint, ToolSpec, User
from ivralo.runtime.models.transport.address import Address
from tests.support.dialects import delta, says
from tests.support.scripted import call, scripted_session
from tests.support.wire import open_wire, sse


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
    assert (shown, message.text, [one.name for one in message.calls]) == ([], "", ["read"])
    _, message = stream(answer, read)
    assert (message.text, message.calls) == ("Done.", ())
    assert len(stream(read, read, ("edit", "{}"), read)[1].calls) == 2
    assert len(stream(*[read] * 9)[1].calls) == 4


def spec(name, required, *optional):
    properties = {key: {"type": "string"} for key in (required, *optional)}
    return ToolSpec(
        name, "", {"type": "object", "properties": properties, "required": [required]}, built_in_tools()[name].hint
    )


TOOLS = [spec("search_files", "pattern", "path"), spec("read_file", "path"), spec("edit_file", "path")]
TOOLS.append(spec("git_inspect", "view"))


def step(name, result, payload=None, refused=False):
    return [Assistant("", (Call("c", name, "{}"),), payload=payload), Result("c", result, refused, refused=refused)]


def calls(name, arguments):
    made = {"index": 0, "function": {"name": name, "arguments": arguments}}
    return sse(delta(tool_calls=[made]), delta("tool_calls"), "[DONE]")


DONE = calls("final_answer", '"answer": "Done."}')


async def exchange(history, *answers, tools=TOOLS):
    """The reply's message, and the body of each request behind it."""
    async with open_wire(*answers) as wire:
        model = GuidedModel("local", "local", Address.parse(wire.url), None)
        reply = await model.complete(Request("", [User("Go"), *history], tools), lambda piece: None)
    return reply.message, [request.body for request in wire.requests]


async def offered(*history):
    _, bodies = await exchange(history, DONE, DONE)
    functions = [tool["function"] for tool in bodies[-1]["tools"]]
    return {function["name"]: list(function["parameters"]["properties"]) for function in functions}


async def test_earlier_answers_go_back_as_calls_only_where_there_are_tools():
    history = [Assistant("Hello"), User("Bye")]
    _, [body] = await exchange(history, DONE)
    said = body["messages"][2]["tool_calls"][0]["function"]
    assert said == {"name": "final_answer", "arguments": '{"answer": "Hello"}'}
    _, [body] = await exchange(history, says("Bye"), tools=())
    assert [message["content"] for message in body["messages"]] == ["Go", "Hello", "Bye"]


async def test_an_optional_path_waits_for_a_result_and_an_edit_for_a_read():
    first = await offered()
    assert (first["search_files"], first["read_file"], "edit_file" in first) == (["pattern"], ["path"], False)
    assert (await offered(*step("search_files", "a.py")))["search_files"] == ["pattern", "path"]
    assert "edit_file" in await offered(*step("read_file", "text"))


async def test_a_refused_or_repeated_tool_rests_for_one_reply():
    again = step("search_files", "a.py") * 2
    assert "search_files" not in await offered(*again)
    assert "search_files" in await offered(*again, *step("read_file", "text"))
    assert "search_files" not in await offered(*step("search_files", "No.", refused=True))
    assert "search_files" in await offered(*step("search_files", "Refused: a line of a file"))


async def test_a_model_that_goes_in_circles_must_answer_until_the_user_speaks():
    circles = step("read_file", "text") * 3
    assert list(await offered(*circles)) == ["final_answer"]
    assert len(await offered(*circles, Assistant("Stuck."), User("Go on"))) == 5


async def test_the_prompt_stays_the_same_as_tools_come_and_go():
    (_, [first]), (_, [last]) = await exchange([], DONE), await exchange(step("read_file", "text") * 3, DONE)
    assert first["messages"][0] == last["messages"][0]


async def test_a_note_on_a_survey_is_unseen_and_the_same_one_twice_ends_the_search():
    noted = says("a.py`. It changed the line:")
    message, [noting, calling] = await exchange(step("git_inspect", "log"), noted, DONE)
    assert (message.text, noting["messages"][-2]["content"]) == ("Done.", "The task: Go")
    assert calling["messages"][-1]["content"].endswith("`a.py`.\n<tool_call>\n")

    async def after(first, tools):
        history = [*step(first, "found"), *step("git_inspect", "show", message.payload)]
        _, [_, calling] = await exchange(history, noted, DONE, tools=tools)
        assert calling["messages"][4]["content"].endswith("`a.py`.")
        return [tool["function"]["name"] for tool in calling["tools"]]

    assert await after("git_inspect", [TOOLS[1], TOOLS[3]]) == ["final_answer"]
    assert await after("git_inspect", TOOLS) == ["read_file", "final_answer"]
    assert "git_inspect" in await after("search_files", TOOLS)


async def test_an_edit_is_written_again_after_the_corrected_code():
    answers = calls("edit_file", '{"path": "first"}'), says("x = 1"), calls("edit_file", ' "path": "second"}')
    message, bodies = await exchange(step("read_file", "x = 2"), *answers)
    assert [json.loads(one.arguments) for one in message.calls] == [{"path": "second"}]
    assert "```\nx = 1\n```\n<tool_call>" in bodies[-1]["messages"][-1]["content"]


async def test_an_edit_too_long_to_write_out_stands_as_it_was():
    answers = calls("edit_file", '{"path": "first"}'), sse(delta("length", content="x ="), "[DONE]")
    message, _ = await exchange(step("read_file", "x = 2"), *answers)
    assert [json.loads(one.arguments) for one in message.calls] == [{"path": "first"}]


async def test_ivralos_own_words_are_not_said_again_as_the_task():
    _, [body] = await exchange([User("A report is ready.", note=True), *step("read_file", "text")], DONE)
    assert body["messages"][-2]["content"] == "The task: Go"


async def test_an_empty_answer_is_an_error():
    with pytest.RaisesGroup(pytest.RaisesExc(ModelError, match="empty"), allow_unwrapped=True, flatten_subgroups=True):
        await exchange([], calls("final_answer", '{"answer": ""}'))


async def test_a_tool_is_coached_by_its_hint_and_not_by_its_name():
    tools = [ToolSpec("change", "", {}, ToolHint("edit")), ToolSpec("view", "", {}, ToolHint("read", "View first."))]
    _, [body] = await exchange([], DONE, tools=[*tools, ToolSpec("edit_file", "", {})])
    assert [tool["function"]["name"] for tool in body["tools"]] == ["view", "edit_file", "final_answer"]
    assert "\n- View first.\n" in body["messages"][0]["content"]


async def test_a_sessions_requests_carry_hints_refusals_and_notes(workspace):
    steps = [
        call("read_file", path="README.md"),
        call("run_command", command="touch x"),
        Reply(Assistant("A"), cut=True),
        "Done.",
    ]
    async with scripted_session(workspace, {"Go": steps}, answers="n") as session:
        await session.turn("Go")
    request = session.model.requests("Go")[-1].request
    purposes = {tool.name: tool.hint.purpose for tool in request.tools if tool.hint}
    assert {"read_file": "read", "edit_file": "edit", "search_files": "search"}.items() <= purposes.items()
    assert [one.refused for one in request.messages if isinstance(one, Result)] == [False, True]
    assert [one.note for one in request.messages if isinstance(one, User)] == [False, True]
