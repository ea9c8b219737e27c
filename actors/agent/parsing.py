"""From a call as the model wrote it to a tool."""

import json
import math
from contextlib import suppress

from attrs import evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.context import context_of
from ivralo.actors.tools.base import Tool
from ivralo.actors.tools.shelf import CallTool
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.models.messages import Call, Json, parse_arguments

_DEEPEST = 32


def unwrapped(agent: Agent, call: Call) -> Call:
    """The call that a `call_tool` stands for."""
    if call.name != CallTool.name:
        return call
    given = call.parsed_arguments()
    if not ((tool := agent.world.library.tools.get(str(given.get("name")))) and tool.shelved):
        return call
    inner = given.get("arguments") or {}
    return evolve(call, name=tool.name, arguments=inner if isinstance(inner, str) else json.dumps(inner))


def parse_call(agent: Agent, call: Call) -> Tool | Problem:
    if (tool := agent.world.library.tools.get(call.name)) is None:
        offered = [spec.name for spec in agent.opening.tools] if agent.opening else []
        return Problem(f"no tool is called {call.name!r:.70}. Use one of: {', '.join(offered)}")
    try:
        return tool.parse(_arguments(call))
    except Problem as problem:
        if reason := agent.world.gate.why_not_held(agent, tool):
            return Refusal(reason)
        names = tool.spec(context_of(agent)).parameters.get("properties", ())
        return Problem(f"{problem}. Call {call.name}({', '.join(names)})")


def arguments_as_data(call: Call) -> Json:
    """Empty unless they are an object that any JSON reader can take."""
    with suppress(Problem):
        if _is_plain(arguments := _arguments(call), _DEEPEST):
            return arguments
    return {}


def _is_plain(value: object, depth: int) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


def _arguments(call: Call) -> Json:
    try:
        arguments = parse_arguments(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise Problem(f"the arguments are not valid JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise Problem("the arguments must be a JSON object")
    return arguments
