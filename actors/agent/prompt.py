"""The system prompt and the tool list. Both stay the same through a run, so that prompt caches hit."""

from ivralo.actors.agent.agent import Agent
from ivralo.actors.policy.gate import why_not_held
from ivralo.actors.tools.base import Tool


def offered_tools(agent: Agent) -> list[type[Tool]]:
    tools = agent.world.library.tools.values()
    return [tool for tool in tools if not why_not_held(agent, tool) and tool.offered(agent)]


def system_prompt(agent: Agent, tools: list[type[Tool]]) -> str:
    library = agent.world.library
    parts = [agent.specialist.prompt, f"The workspace is {agent.checkout.workspace}. Give paths relative to it."]
    if any(tool.name in ("run_instance", "delegate", "ask_member") for tool in tools):
        parts.append("Specialists:\n" + "\n".join(f"- {one.id}: {one.purpose}" for one in library.specialists.values()))
    parts.append(library.shelf)
    if library.instructions:
        parts.append(f"The repository's instructions:\n{library.instructions}")
    return "\n\n".join(part for part in parts if part)
