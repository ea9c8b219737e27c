"""The two levels of the system prompt and the tools."""

import json
import time

import pytest

from tests.support.commands import command
from tests.support.repository import git, write_files
from tests.support.scripted import ScriptedModel, last_result, scripted_session


async def first_request(workspace, window=None, steps=("Done.",), **options):
    async with scripted_session(workspace, ScriptedModel({"": list(steps)}, window), **options) as session:
        await session.turn("Go")
    return session.model.seen[-1].request


async def test_the_full_prompt_gives_the_surroundings_and_stays_under_12_kb(workspace):
    write_files(workspace, {"draft.txt": ""})
    request = await first_request(workspace, answers="y")
    assert all(fact in request.system for fact in (time.strftime("%Y-%m-"), "bash", "was main", "?? draft.txt"))
    tools = [{"type": "function", "function": vars_of(tool)} for tool in request.tools]
    assert len(json.dumps([request.system, tools]).encode()) < 12_000 and "ask_user" in json.dumps(tools)


def vars_of(tool):
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


@pytest.mark.parametrize(("window", "full"), [(32_767, False), (32_768, True)])
async def test_a_small_model_gets_the_short_forms(workspace, window, full):
    request = await first_request(workspace, window)
    tools = {tool.name: tool.parameters["properties"] for tool in request.tools}
    assert ["How to work" in request.system, "move_file" in tools, "replace_all" in tools["edit_file"]] == [full] * 3


async def test_a_resumed_session_keeps_its_prompt_and_is_told_of_another_branch(workspace):
    before = await first_request(workspace)
    git(workspace, "switch", "-qc", "topic")
    after = await first_request(workspace, resume="latest")
    assert before.system == after.system and any("The branch is topic" in one.text for one in after.messages)


async def test_unattended_the_prompt_and_a_refusal_say_what_is_allowed(workspace):
    request = await first_request(workspace, steps=[command("make"), last_result], allow=["run_command(pytest *)"])
    assert "allows run_command(pytest *)" in request.system and "run_command(pytest *)" in request.messages[-1].text
    assert "ask_user" not in [tool.name for tool in request.tools]
