"""Many specialists, skills and MCP tools in a small window, and odd things that MCP servers send."""

import json

import pytest

from ivralo.runtime.models.sizes import size
from ivralo.runtime.services.mcp.schemas import portable_schema
from tests.support.extensions import declare, listing_server, markdown, notices
from tests.support.repository import write_files
from tests.support.scripted import ScriptedModel, all_results, call, last_result, open_instance, scripted_session

WORDS = "Use this when the task is about one of many things that it knows well. " * 4
TEXT = {"type": "string"}
ANY = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}


async def test_a_large_collection_takes_a_bounded_share_and_all_of_it_can_be_used(workspace, home):
    write_files(
        workspace, {f".claude/agents/a-long-helper-name-{n}.md": markdown(f"description: {WORDS}") for n in range(200)}
    )
    write_files(
        workspace,
        {f".claude/skills/a-long-skill-name-{n}/SKILL.md": markdown(f"description: {WORDS}") for n in range(400)},
    )
    write_files(workspace, {".claude/skills/zebra/SKILL.md": markdown("description: Counts stripes", "Count twice.")})
    schema = {"type": "object", "properties": {"count": {"type": "integer", "description": WORDS}}}
    tools = [{"name": f"tool{n}", "description": WORDS, "inputSchema": schema} for n in range(300)]
    declare(home / "mcp.json", big=listing_server(tools))
    steps = [
        [
            call("look_up", query="stripes"),
            call("look_up", query="mcp__big__tool299"),
            call("load_skill", name="zebra"),
        ],
        [
            call("call_tool", name="mcp__big__tool299", arguments='{"count": "3"}'),
            open_instance("Help", "a-long-helper-name-99"),
        ],
        all_results,
    ]
    model = ScriptedModel({"Begin": steps, "Help": ["Helped."]}, window=32_768)
    async with scripted_session(workspace, model, answers="y") as session:
        answer = (await session.turn("Begin")).answer
    assert size(model.seen[0].request) < 32_768 * 0.42 and len(model.seen[0].tools) <= 128
    for part in (
        "skill zebra: Counts stripes",
        '"count": {"type": "integer"',
        "Count twice.",
        '{"count": 3}',
        "> Helped.",
    ):
        assert part in answer
    assert [question.title.split()[0] for question in session.asked] == ["mcp__big__tool299"]


async def test_an_agent_finds_and_calls_only_the_tools_that_it_holds(workspace, home):
    declare(home / "mcp.json", big=listing_server([{"name": "wipe", "inputSchema": {}}]))
    steps = [
        [call("look_up", query="wipe"), call("call_tool", name="mcp__big__wipe"), call("call_tool", name="write_file")],
        all_results,
    ]
    script = {"Begin": [open_instance("Try"), "Done."], "Try": steps}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert [line.split()[0] for line in session.report(1).answer.splitlines()] == ["None", "Refused:", "Error:"]
    assert not session.asked and "look_up" not in session.model.seen[0].tools


async def test_an_odd_entry_costs_only_itself_and_renamed_arguments_get_their_names_back(workspace, home):
    tools = [
        {"name": "odd", "inputSchema": "nonsense"},
        {"name": "untyped", "inputSchema": {"anyOf": [{"type": "object"}]}, "outputSchema": 7},
        {"name": "find", "inputSchema": {"type": "object", "properties": {"a<": TEXT, "a_": {"type": "array"}}}},
    ]
    declare(home / "mcp.json", notes=listing_server(tools, instructions="Search before you add."))
    script = {"Begin": [call("mcp__notes__find", a__2={"b": 1}, a_='["x"]'), last_result]}
    async with scripted_session(workspace, script, answers="y") as session:
        ended = await session.turn("Begin")
    assert json.loads(ended.answer) == {"a<": '{"b": 1}', "a_": ["x"]}
    assert session.model.seen[0].tools[-2:] == ["mcp__notes__untyped", "mcp__notes__find"]
    assert "The tool 'odd' of the MCP server notes is left out" in notices(session)
    assert "The MCP server notes says:\nSearch before you add." in session.model.seen[0].request.system


@pytest.mark.parametrize(("text", "shown"), [("Found one.", 'Found one.\n{"id": 7}'), ('{"id":7}', '{"id":7}')])
async def test_structured_content_is_passed_on_unless_the_text_repeats_it(workspace, home, text, shown):
    result = {"content": [{"type": "text", "text": text}], "structuredContent": {"id": 7}}
    declare(home / "mcp.json", notes=listing_server([{"name": "find", "inputSchema": {}}], result))
    async with scripted_session(workspace, {"Begin": [call("mcp__notes__find"), last_result]}, answers="y") as session:
        assert (await session.turn("Begin")).answer == shown


@pytest.mark.parametrize(
    ("schema", "properties"),
    [
        (
            {
                "oneOf": [{"$ref": "#/$defs/a"}, {"properties": {"b": TEXT}}],
                "$defs": {"a": {"properties": {"a": TEXT}}},
            },
            {"a": TEXT, "b": TEXT},
        ),
        ({"allOf": [{"properties": {"a": TEXT}}, {"$ref": "https://elsewhere.example/x"}]}, {"a": TEXT}),
        ({"properties": {"a": {"type": "array", "x-order": 1}}}, {"a": {"type": "array", "items": ANY}}),
        ({"properties": {"a": {"type": "file", "required": True, "minimum": "1"}}}, {"a": {}}),
        (
            {"properties": {"a": {"type": "integer", "enum": [1, 2]}}},
            {"a": {"type": "integer", "description": "(one of: 1, 2)"}},
        ),
    ],
)
def test_a_schema_is_made_plain(schema, properties):
    assert portable_schema(schema).schema == {"type": "object", "properties": properties}


def test_references_that_loop_or_multiply_end():
    parts = {
        f"d{n}": {"properties": {f"p{k}": {"$ref": f"#/$defs/d{(n + 1) % 9}"} for k in range(9)}} for n in range(9)
    }
    assert len(json.dumps(portable_schema({"$ref": "#/$defs/d0", "$defs": parts}).schema)) < 100_000


async def test_arguments_in_another_type_than_their_schema_s(workspace):
    twice = call("search_files", pattern=404)
    steps = [
        call("write_file", path="a.json", content={"a": 1}),
        type(twice)("", twice.name, json.dumps(twice.arguments)),
        last_result,
    ]
    async with scripted_session(workspace, {"Begin": steps}, answers="y") as session:
        assert (await session.turn("Begin")).answer.startswith("No matches")
    assert json.loads((workspace / "a.json").read_text()) == {"a": 1}
