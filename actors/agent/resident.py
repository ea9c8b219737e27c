"""Agents that keep their conversation through the session: the main agent and members.

Each assignment is a cancel scope inside the actor. Its instances are in the actor's nursery, so they outlive it.
"""

import functools
from collections import Counter
from typing import NoReturn

import trio
from attrs import evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.consulting import offer_plan
from ivralo.actors.agent.expansion import admit_message
from ivralo.actors.agent.handles import labels
from ivralo.actors.agent.hooks.moments import Notifier, session_starts, task_starts
from ivralo.actors.agent.lifecycle import child_nursery, conclude, create_agent, forget, register_agent
from ivralo.actors.agent.loop import converse
from ivralo.actors.agent.messages import Assignment, Errand, Order
from ivralo.actors.agent.programs import AgentPrograms
from ivralo.actors.agent.resume import recall
from ivralo.actors.events import Notice, Retracted, RunStarted, TaskStarted
from ivralo.actors.extensions.discovery import find_places
from ivralo.actors.extensions.host import Host
from ivralo.actors.extensions.library import load_library
from ivralo.actors.policy import grants
from ivralo.actors.policy.grants import ROLES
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
        # Someone waits for each order that it did not get to.
        for order in agent.actor.mailbox.take(Order):
            if isinstance(order, Assignment):
                _begin(agent, order)
                order.task.reply(conclude(agent, how, trio.current_time(), ends=False))
            else:
                order.task.reply(how)
        forget(agent)

    agent.actor.spawn(nursery, functools.partial(_serve, agent), retire)


def member_of(main: Agent, specialist: Specialist) -> Agent:
    for child in main.children.values():
        if child.role.resident and child.specialist.id == specialist.id:
            return child
    held = grants.Narrowed(specialist.grants, frozenset(), specialist.grants & grants.ACCOUNT_READS)
    member = create_agent(main, specialist, held, "member", specialist.name)
    spawn_resident(member, main.nursery)
    return member


async def load_extensions(main: Agent) -> None:
    """Load the library, once. It waits for the first need, because trusting an MCP file takes a dialog."""
    world = main.world
    if not world.library.tools:
        dialogs = world.dialogs if world.attended else None
        host = Host(world.session, world.checkout.workspace, world.home, world.resources, dialogs, world.emit)
        world.library = await load_library(host, world.mcp_servers)
        reasons = dict.fromkeys(tool.why_reads for tool in world.library.tools.values() if tool.why_reads)
        world.gate.assumed_web = "".join(f". {reason}" for reason in reasons)
        main.grants = grants.MAIN | world.library.mcp_grants
        main.who = evolve(main.who, grants=tuple(sorted(main.grants)))
        if reason := await world.gate.drop_unusable_rules():
            world.emit(Notice(world.session, f"confined approves nothing here, because {reason}."))
        if news := await world.surroundings.news():
            main.post_note(news)
        if world.resumed:
            _restore_members(main)
        if world.library.hooks:
            world.followers = [*world.followers, *[Notifier(main)] * world.attended]
            await session_starts(main, "resume" if world.resumed else "startup")


def _restore_members(main: Agent) -> None:
    """Start a resumed session's members again. Each gets the grants that its specialist has today."""
    world = main.world
    for who in world.archive.session_events(world.session, RunStarted):
        if who.parent and ROLES[who.kind].resident and (specialist := world.library.specialists.get(who.specialist)):
            member = register_agent(main, specialist, evolve(who, grants=tuple(sorted(specialist.grants))))
            recall(member)
            spawn_resident(member, main.nursery)


async def _serve(agent: Agent) -> NoReturn:
    async with child_nursery(agent):
        while True:
            match await agent.actor.mailbox.receive(Order):
                case Assignment() as assignment:
                    await _carry_out(agent, assignment)
                case Errand(task=task, work=work):
                    await task.run(work, lambda result: result)


async def _carry_out(agent: Agent, assignment: Assignment) -> None:
    _begin(agent, assignment)
    ending = functools.partial(conclude, agent, began=trio.current_time(), ends=False)
    await assignment.task.run(functools.partial(_work, agent, assignment), ending)
    if agent.handles.uncollected and (await assignment.task.collect()).status == "stopped":
        waiting = labels(agent.handles.uncollected.values())
        agent.post_note(f"Your last task was interrupted. instance_report still works for: {waiting}.")


def _begin(agent: Agent, assignment: Assignment) -> None:
    agent.task, agent.budget, agent.listening = assignment.task, assignment.budget, True
    agent.emit(TaskStarted(agent.run, assignment.brief, assignment.call))
    agent.hear_notes()
    agent.hear(
        assignment.brief, "user" if agent.role.faces_user else "brief", assignment.taint, images=assignment.images
    )


async def _work(agent: Agent, assignment: Assignment) -> Ending:
    try:
        if agent.parent:
            await task_starts(agent)
        elif objection := await _admit(agent, assignment):
            return Ending("failed", objection)
        for prepare in agent.world.before_turn if agent.role.faces_user else ():
            await prepare(agent)
        returns = Counter[int]()
        while (ending := await _check_ending(agent, await converse(agent, ends=assignment.last), returns)) is None:
            agent.listening = True
        return ending
    finally:
        with trio.CancelScope(shield=True):
            await AgentPrograms(agent).end_task()


async def _admit(main: Agent, assignment: Assignment) -> str:
    try:
        await load_extensions(main)
    except trio.Cancelled:
        if find_places(main.checkout.root, main.world.home).hooks:
            main.emit(Retracted(main.run, assignment.brief))  # A later turn would send it unjudged.
        raise
    return await admit_message(main, assignment.brief, assignment.wording)


async def _check_ending(agent: Agent, ending: Ending, returns: Counter[int]) -> Ending | None:
    """The ending once the session's checks and plan mode have had their say. None if the agent is to go on."""
    if not agent.role.faces_user:
        return ending
    for index, check in enumerate(agent.world.end_checks):
        if (judged := await check(agent, ending, returns[index])) is None:
            returns[index] += 1
            return None
        ending = judged
    return await offer_plan(agent, ending)
