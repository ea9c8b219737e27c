"""Cutting an agent down to what a tool may reach."""

from collections.abc import Sequence
from functools import partial

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.consulting import ask_user
from ivralo.actors.agent.programs import AgentPrograms
from ivralo.actors.events import FilesChanged
from ivralo.actors.tools.base import Context, Effect, Tool
from ivralo.actors.tools.context import Entry
from ivralo.actors.tools.shelf import LoadSkill


def context_of(agent: Agent, call: str = "", batch: Sequence[Tool] = ()) -> Context:
    world = agent.world
    return Context(
        checkout=agent.checkout,
        workspace=world.checkout,
        settings=world.settings,
        skills=world.library.skills,
        shelf=partial(_shelf, agent),
        max_chars=agent.max_chars,
        small=agent.small,
        batch=batch,
        programs=AgentPrograms(agent),
        team=world.team_of(agent, call),
        resources=agent.resources,
        shared=world.resources,
        snapshots=lambda: world.snapshots,
        known_files=agent.known_files,
        record_edits=lambda changes: agent.emit(FilesChanged(agent.run, tuple(changes), agent.in_workspace)),
        stored_edits=agent.stored_edits,
        wait_on=agent.wait_on,
        absorb=agent.absorb,
        ask_user=partial(ask_user, agent, call) if world.attended else None,
    )


def held_tools(agent: Agent, context: Context) -> list[type[Tool]]:
    """Those that it may call, and that are of use to it."""
    world = agent.world
    held = (tool for tool in world.library.tools.values() if not world.gate.why_not_held(agent, tool))
    return [tool for tool in held if tool.offered(context)]


def _shelf(agent: Agent, context: Context) -> list[Entry]:
    library, tools = agent.world.library, held_tools(agent, context)
    specialists = library.specialists.values() if any(tool.effect is Effect.OPEN for tool in tools) else ()
    skills = library.skills.values() if LoadSkill in tools else ()
    specs = (tool.spec(context) for tool in tools if tool.shelved)
    return [
        *(Entry("specialist", one.id, one.purpose) for one in specialists),
        *(Entry("skill", one.name, one.description) for one in skills if one.for_model),
        *(Entry("tool", one.name, one.description, one.parameters) for one in specs),
        *dict.fromkeys(Entry("advice", " ".join(tool.grants), tool.advice) for tool in tools if tool.advice),
    ]
