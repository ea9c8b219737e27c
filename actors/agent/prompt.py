"""The system prompt and the tool list. Both stay the same through a run, so that prompt caches hit."""

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.context import context_of
from ivralo.actors.tools.base import Effect, Tool
from ivralo.runtime.models.messages import Request


def opening_request(agent: Agent) -> Request:
    """It has no messages."""
    world, context = agent.world, context_of(agent)
    held = (tool for tool in world.library.tools.values() if not world.gate.why_not_held(agent, tool))
    tools = [tool for tool in held if tool.offered(context)]
    return Request(_system_prompt(agent, tools), (), tuple(tool.spec(context) for tool in tools))


def _system_prompt(agent: Agent, tools: list[type[Tool]]) -> str:
    library = agent.world.library
    parts = [agent.specialist.prompt, f"The workspace is {agent.checkout.workspace}. Give paths relative to it."]
    if any(tool.effect is Effect.OPEN for tool in tools):
        parts.append("Specialists:\n" + "\n".join(f"- {one.id}: {one.purpose}" for one in library.specialists.values()))
    parts.append(library.shelf)
    if library.instructions:
        parts.append(f"The repository's instructions:\n{library.instructions}")
    return "\n\n".join(part for part in parts if part)
