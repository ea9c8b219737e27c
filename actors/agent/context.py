"""Cutting an agent down to what a tool may reach."""

from collections.abc import Sequence

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import AgentPrograms
from ivralo.actors.events import FilesChanged
from ivralo.actors.tools.base import Context, Tool


def context_of(agent: Agent, call: str = "", batch: Sequence[Tool] = ()) -> Context:
    world = agent.world
    return Context(
        checkout=agent.checkout,
        workspace=world.checkout,
        settings=world.settings,
        skills=world.library.skills,
        max_chars=agent.max_chars,
        batch=batch,
        programs=AgentPrograms(agent),
        team=world.team_of(agent, call),
        resources=agent.resources,
        shared=world.resources,
        snapshots=lambda: world.snapshots,
        known_files=agent.known_files,
        record_edit=lambda change: agent.emit(FilesChanged(agent.run, (change,), agent.in_workspace)),
        stored_edits=agent.stored_edits,
        wait_on=agent.wait_on,
        absorb=agent.absorb,
    )
