"""Agents that keep their conversation through the session: the main agent and members.

Each assignment is a cancel scope inside the actor. Its instances are in the actor's nursery, so they outlive it.
"""

import functools
from typing import NoReturn

import trio
from attrs import evolve

from ivralo.actors.agent.agent import Agent, Assignment
from ivralo.actors.agent.handles import labels
from ivralo.actors.agent.lifecycle import child_nursery, conclude, create_agent, forget
from ivralo.actors.agent.loop import converse
from ivralo.actors.events import TaskStarted
from ivralo.actors.extensions.library import load_library
from ivralo.actors.policy import grants
from ivralo.actors.record.report import Ending
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Crash, Stop

MAIN = Specialist(
    "main",
    "main agent",
    "",
    grants.MAIN,
    frozenset(),
    None,
    "You are ivralo, a coding agent in the user's repository. Use your tools to look before you answer, and say only "
    "what they showed. Do most work yourself. Open an instance when the user asks for one, or for long research, a "
    "review, or several jobs at once; it sees only your brief.",
)


def spawn_resident(agent: Agent, nursery: trio.Nursery) -> None:
    def retire(how: Stop | Crash) -> None:
        # Someone waits for each assignment that it did not get to.
        for assignment in agent.actor.mailbox.take(Assignment):
            _begin(agent, assignment)
            assignment.task.reply(conclude(agent, how, trio.current_time(), ends=False))
        forget(agent)

    agent.actor.spawn(nursery, functools.partial(_serve, agent), retire)


def member_of(main: Agent, specialist: Specialist) -> Agent:
    for child in main.children.values():
        if child.kind == "member" and child.specialist.id == specialist.id:
            return child
    held = grants.Narrowed(specialist.grants, frozenset(), specialist.grants & grants.ACCOUNT_READS)
    member = create_agent(main, specialist, held, "member", specialist.name)
    spawn_resident(member, main.nursery)
    return member


async def load_extensions(main: Agent) -> None:
    """Done at the first need rather than at launch, because trusting an MCP file takes a dialog."""
    world = main.world
    if not world.library.tools:
        world.library = await load_library(main)
        main.grants = grants.MAIN | world.library.mcp_grants
        main.who = evolve(main.who, grants=tuple(sorted(main.grants)))
        if world.resumed:
            from ivralo.actors.agent.resume import restore_members

            restore_members(main)


async def _serve(agent: Agent) -> NoReturn:
    async with child_nursery(agent):
        while True:
            assignment = await agent.actor.mailbox.receive(Assignment)
            _begin(agent, assignment)
            ending = functools.partial(conclude, agent, began=trio.current_time(), ends=False)
            await assignment.task.run(functools.partial(_work, agent, assignment), ending)
            if agent.handles.uncollected and (await assignment.task.collect()).status == "stopped":
                waiting = labels(agent.handles.uncollected.values())
                agent.notes.append(f"Your last task was interrupted. instance_report still works for: {waiting}.")


def assign(agent: Agent, assignment: Assignment) -> None:
    """An idle agent is at work from this moment, so that a tell which follows at once is read."""
    mailbox = agent.actor.mailbox
    if agent.task is None and not mailbox.holds(Assignment):
        _begin(agent, assignment)
    mailbox.post(assignment)


def _begin(agent: Agent, assignment: Assignment) -> None:
    if agent.task is assignment.task:
        return
    agent.task, agent.budget, agent.listening = assignment.task, assignment.budget, True
    agent.emit(TaskStarted(agent.run, assignment.brief, assignment.call))
    agent.hear_notes()
    agent.hear(assignment.brief, "user" if agent.kind == "main" else "brief", assignment.taint)


async def _work(agent: Agent, assignment: Assignment) -> Ending:
    if agent.kind == "main":
        await load_extensions(agent)
    return await converse(agent, ends=assignment.last)
