"""The system prompt and the tool list. Both stay the same while the model does, so that prompt caches hit."""

from collections.abc import Sequence

from ivralo.actors.agent import habits
from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.context import context_of, held_tools
from ivralo.actors.agent.excerpts import fair_share, within
from ivralo.actors.tools.context import Entry
from ivralo.actors.tools.shelf import CallTool, LookUp
from ivralo.runtime.models.messages import Request, ToolSpec
from ivralo.runtime.models.sizes import text_size, tool_size
from ivralo.runtime.text import listed

ASSUMED_WINDOW = 100_000
LARGEST_SHARED = 200_000
"""A larger window gives no larger shares: every request pays for them."""
SHARES = {"specialist": 0.06, "skill": 0.1, "schemas": 0.12, "tool": 0.04, "advice": 0.03}
"""Of the window."""
LEAST_ADVICE = 40
MOST_SCHEMAS = 90
"""With ivralo's own, under the 128 tools that providers take."""
_HEADINGS = {
    "specialist": "Specialists:",
    "skill": "Skills. When one fits the job, call load_skill first:",
    "tool": "More MCP tools. look_up gives the arguments of each, and call_tool calls it:",
}


def opening_request(agent: Agent, window: int | None) -> Request:
    """A request with the agent's system prompt and tool list, sized for the window, and no messages."""
    tools = held_tools(agent, context := context_of(agent))
    room = {kind: int(share * min(window or ASSUMED_WINDOW, LARGEST_SHARED)) for kind, share in SHARES.items()}
    specs = [tool.spec(context) for tool in tools if not tool.shelved]
    served = _within([tool.spec(context) for tool in tools if tool.shelved], room["schemas"])
    shown = {spec.name for spec in served}
    entries = [one for one in context.shelf(context) if one.kind != "tool" or one.name not in shown]
    lists = [_shelf([one for one in entries if one.kind == kind], room[kind]) for kind in _HEADINGS]
    has_more_tools = any(one.kind == "tool" for one in entries)
    said = [one.description for one in entries if one.kind == "advice"]
    share = fair_share([text_size(text) for text in said], room["advice"])
    advice = [within(text, share, "look_up gives the rest.") for text in said] if share >= LEAST_ADVICE else []
    if has_more_tools or advice != said or not all(whole for _, whole in lists):
        specs += [LookUp.spec(context), *[CallTool.spec(context)] * has_more_tools]
    parts = [
        agent.specialist.prompt,
        # A small model's prompt is the same in every project, so that its engine need read it only once.
        *(["Give paths relative to the workspace."] if agent.small else _full_parts(agent)),
        *(text for text, _ in lists),
        *advice,
        agent.world.library.instructions,
    ]
    return Request("\n\n".join(filter(None, parts)), (), (*specs, *served), memo={})


def _full_parts(agent: Agent) -> list[str]:
    world, added = agent.world, listed(list(map(str, agent.checkout.added)))
    return [
        f"The workspace is {agent.checkout.workspace}. Give paths relative to it.",
        world.surroundings.describe(agent.in_workspace),
        added and f"The user also opened these folders to you: {added}",
        habits.WORKING,
        habits.LEADING * agent.role.faces_user,
        "" if world.attended else f"Nobody is here to answer or approve. {world.gate.allowed(agent)}",
    ]


def _within(specs: Sequence[ToolSpec], max_tokens: int) -> list[ToolSpec]:
    """The specs that fit, in order. One that is too large is skipped, and later ones may still fit."""
    kept: list[ToolSpec] = []
    for spec in specs:
        if len(kept) < MOST_SCHEMAS and (size := tool_size(spec)) <= max_tokens:
            kept.append(spec)
            max_tokens -= size
    return kept


def _shelf(entries: Sequence[Entry], max_tokens: int) -> tuple[str, bool]:
    """The entries with their descriptions, and True; else as many of their names as fit, and False."""
    if not entries:
        return "", True
    heading = _HEADINGS[entries[0].kind]
    if text_size(whole := "".join(f"\n- {one.name}: {one.description}" for one in entries)) <= max_tokens:
        return heading + whole, True
    names = _first([f"{one.name}, " for one in entries], max_tokens)
    rest = f"and {len(entries) - len(names):,} more. " if len(names) < len(entries) else ""
    return f"{heading} {''.join(names)}{rest}(look_up searches them all, and says what each is for.)", False


def _first(texts: Sequence[str], max_tokens: int) -> list[str]:
    kept = []
    for text in texts:
        if (max_tokens := max_tokens - text_size(text) - 1) < 0:
            break
        kept.append(text)
    return kept
