"""The guidance of a small model, with a script in the engine's place."""

import json

import pytest
from attrs import Factory, define

from ivralo.actors.tools.catalog import built_in_tools
from ivralo.runtime.models.local.guided import GuidedModel
from ivralo.runtime.models.messages import Assistant, Call, ModelError, Reply, Request, Result, ToolHint, ToolSpec, User
from tests.support.repository import commit
from tests.support.scripted import call, scripted_session


@define
class Engine:
    """Each continuation is the next text, a character at a time. One that ends in … is cut."""

    texts: list
    asked: list = Factory(list)

    async def prompt(self, turns):
        return "".join(f"[{turn['role']}]{turn['content']}" for turn in turns) + "[assistant]"

    async def complete(self, prompt, options, on_text=None):
        self.asked.append({"prompt": prompt, **options})
        for character in (text := self.texts.pop(0)) * bool(on_text):
            on_text(character)
        return Reply(Assistant(text), cut=text.endswith("…"))

    def offered(self):
        shapes = [one["properties"] for one in self.asked[-1]["json_schema"]["oneOf"]]
        return {shape["name"]["const"]: list(shape["arguments"].get("properties", ())) for shape in shapes}


def spec(name, *keys):
    schema = {"properties": {key.rstrip("?"): {"type": "string"} for key in keys}, "required": keys}
    return ToolSpec(name, "", schema, built_in_tools()[name].hint)


def calls(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def step(name, result, refused=False):
    return [Assistant("", (Call("c", name, "{}"),)), Result("c", result, refused, refused=refused)]


TOOLS = [spec("search_files", "pattern", "path?"), spec("read_file", "path"), spec("edit_file", "path", "old", "new")]
TOOLS.append(spec("run_instance", "brief"))
DONE, EDIT = calls("final_answer", answer="Done."), calls("edit_file", path="a.py")[:-2] + ", "
READ = step("read_file", "1\tdef f():\n2\t    return 1")
SENT_BACK = [Assistant("Fixed."), User("The check fails.", note=True)]


async def exchange(history, *texts, tools=TOOLS, task="Go", shown=None):
    model = GuidedModel("local", engine := Engine(list(texts)))
    reply = await model.complete(Request("", [User(task), *history], tools), ([] if shown is None else shown).append)
    return reply.message, engine


async def offered(*history, **options):
    return (await exchange(history, DONE, DONE, **options))[1].offered()


@pytest.mark.parametrize("escaped", [True, False])
async def test_an_answer_streams_as_plain_text(escaped):
    text, shown = 'Say "é" in C:\\new\n🙂.', []
    written = json.dumps({"name": "final_answer", "arguments": {"answer": text}}, ensure_ascii=escaped)
    message, _ = await exchange([], written, shown=shown)
    assert ([*filter(None, shown)], message.text, message.calls) == (list(text), text, ())


async def test_only_delegation_fans_out_and_to_four_at_most():
    opens = calls("run_instance", brief="x")
    assert len((await exchange([], opens, "\n<", opens, ""))[0].calls) == 2
    assert len({one.id for one in (await exchange([], *[opens, "\n<"] * 9))[0].calls}) == 4
    assert len((await exchange([], calls("read_file", path="a"), "\n<"))[0].calls) == 1


async def test_earlier_answers_go_back_as_calls_only_where_there_are_tools():
    history = [Assistant("Done."), User("Bye")]
    assert f"[assistant]<tool_call>\n{DONE}" in (await exchange(history, DONE))[1].asked[0]["prompt"]
    assert "[assistant]Done.[user]Bye" in (await exchange(history, "Bye", tools=()))[1].asked[0]["prompt"]


@pytest.mark.parametrize("marker", ["<|im_end|>", "<|eot_id|>", "<end_of_turn>", "[/INST]"])
async def test_a_file_cannot_end_its_turn(marker):
    prompt = (await exchange(step("read_file", f"a <| b {marker}"), DONE))[1].asked[0]["prompt"]
    assert marker not in prompt and "a <| b" in prompt


async def test_optional_arguments_wait_for_a_result_and_an_edit_for_a_read():
    search = calls("search_files", pattern="a", path="guess")
    assert (await exchange([], search))[0].calls[0].parsed_arguments() == {"pattern": "a"}
    assert "guess" in (await exchange(step("search_files", "a.py"), "a.py`", search))[0].calls[0].arguments
    assert "edit_file" not in await offered()
    assert "edit_file" in await offered(*READ)
    assert "search_files" not in await offered(task="Fix jobs/nightly.py")


async def test_a_refused_or_repeated_tool_rests_for_one_reply():
    again = step("search_files", "a.py") * 2
    assert "search_files" not in await offered(*again)
    assert "search_files" in await offered(*again, *READ)
    assert "search_files" not in await offered(*step("search_files", "No.", refused=True))
    assert "search_files" in await offered(*step("search_files", "Refused: a line of a file"))


async def test_a_model_that_goes_in_circles_must_answer_and_one_that_is_sent_back_must_act():
    assert list(await offered(*READ * 3)) == ["final_answer"]
    assert len(await offered(*READ * 3, Assistant("Stuck."), User("Go on"))) == 5
    assert set(await offered(*READ * 3, *SENT_BACK)) == {tool.name for tool in TOOLS}
    assert "final_answer" in await offered(*READ, *SENT_BACK, *step("edit_file", "Changed."))


async def test_each_prompt_carries_on_from_the_last_so_that_the_cache_hits():
    history = step("search_files", "a.py")
    message, first = await exchange(history, "a.py`. It has the li", calls("read_file", path="a.py"))
    _, second = await exchange([*history, message, Result(message.calls[0].id, "text")], DONE)
    assert first.asked[-1]["prompt"].endswith("`a.py`.\n<tool_call>\n") and not message.text
    assert second.asked[0]["prompt"].startswith(first.asked[-1]["prompt"])
    assert second.asked[0]["prompt"].count("The task: Go") == 2


async def test_a_draft_that_changes_nothing_is_drawn_again():
    message, engine = await exchange(READ, EDIT, "py\ndef f():\n    return 1", "py\ndef f():\n    return 2")
    assert message.calls[0].parsed_arguments() == {"path": "a.py", "old": "", "new": "def f():\n    return 2"}
    assert engine.asked[1]["temperature"] < engine.asked[2]["temperature"]


async def test_after_a_failed_check_it_starts_over_and_forgets_the_failed_try():
    tried, _ = await exchange(READ, EDIT, "\ndef f():\n    return 'first'")
    history = [*READ, tried, Result(tried.calls[0].id, "Changed."), *SENT_BACK]
    again, engine = await exchange(history, EDIT, "\ndef f():\n    return 'first'", "\ndef f():\n    return 'second'")
    assert not any("first" in asked["prompt"].partition("[user]")[2] for asked in engine.asked)
    assert "second" in again.calls[0].arguments
    _, after = await exchange([*history, again, Result(again.calls[0].id, "Changed.")], DONE)
    assert after.asked[0]["prompt"].startswith(engine.asked[-1]["prompt"])


async def test_an_edit_that_is_too_long_or_did_not_fit_is_written_as_old_and_new():
    plain = calls("edit_file", path="a.py", old="1", new="2")
    unfit = [*READ, step("edit_file", "")[0], Result("c", "No such name.", failed=True)]
    for history, texts in (READ, [EDIT, "x =…", plain]), (unfit, [plain]):
        message, engine = await exchange(history, *texts)
        assert (message.calls[0].parsed_arguments()["old"], engine.offered()["edit_file"]) == (
            "1",
            ["path", "old", "new"],
        )


async def test_ivralos_own_words_are_not_said_again_as_the_task():
    _, engine = await exchange([User("A report is ready.", note=True), *READ], DONE)
    assert "The task: Go[assistant]" in engine.asked[0]["prompt"]


async def test_an_empty_answer_is_an_error():
    with pytest.raises(ModelError, match="empty"):
        await exchange([], calls("final_answer", answer=""))


async def test_a_tool_is_coached_by_its_hint_and_not_by_its_name():
    tools = [
        ToolSpec("change", "", {}, ToolHint("edit", after="read")),
        ToolSpec("view", "", {}, ToolHint("read", "View first.")),
    ]
    _, engine = await exchange([], DONE, tools=[*tools, ToolSpec("edit_file", "", {})])
    assert list(engine.offered()) == ["view", "edit_file", "final_answer"]
    assert "\n- View first.\n" in engine.asked[0]["prompt"]


SHAPES = (
    "class A:\r\n    def area(self):\r\n        return 1\r\n\r\n    def size(self):\r\n        return 2\r\nN = 1\r\n"
)


@pytest.mark.parametrize(
    ("before", "code", "after"),
    [
        (
            SHAPES,
            "def area(self, x):\n    return 3",
            SHAPES.replace("(self):\r\n        return 1", "(self, x):\r\n        return 3"),
        ),
        (SHAPES, "N = 2", SHAPES.replace("N = 1", "N = 2")),
        (
            "def f():\n  a\ndef g():\n  b\n",
            "import x\ndef g():\n  x\nprint(g())",
            "def f():\n  a\nimport x\ndef g():\n  x\n",
        ),
        ("function f() {\n  a\n}\nf()\n", "function f() {\n  b\n}", "function f() {\n  b\n}\nf()\n"),
        ("def f():\n  a\n", "def other():\n  b", None),
        ("def f():\n  a\ndef f():\n  b\n", "def f():\n  c", None),
        ("class A:\n" + "  x = 1\n" * 50, "class A:\n  y = 1", None),
    ],
)
async def test_a_small_models_definition_replaces_the_one_of_its_name(workspace, before, code, after):
    commit(workspace, {"a.py": before})
    script = {"Go": [call("edit_file", path="a.py", old="", new=code), "Done."]}
    async with scripted_session(workspace, script, allow=["edit_file"]) as session:
        session.model.window = 16_384
        await session.turn("Go")
    assert (workspace / "a.py").read_bytes().decode() == (after or before)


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


async def test_the_tools_for_instances_wait_for_an_instance():
    tools = [*TOOLS, spec("instance_report", "handle")]
    assert "instance_report" not in await offered(tools=tools)
    assert "instance_report" in await offered(*step("run_instance", "Opened 1"), tools=tools)


async def test_reading_lines_again_is_a_repeat_and_reading_on_is_not():
    first = step("read_file", "1\ta\n2\tb\n3\tc")
    assert "read_file" not in await offered(*first, *step("read_file", "1\ta\n2\tb\n[More follow.]"))
    assert "read_file" in await offered(*first, *step("read_file", "4\td\n5\te"))


async def test_every_call_has_a_longest_length():
    assert (await exchange([], DONE, tools=TOOLS[:2]))[1].asked[0]["max_tokens"] < 1000
