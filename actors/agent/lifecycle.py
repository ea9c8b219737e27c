"""How any agent begins and ends."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.messages import Tell
from ivralo.actors.events import Kind, Replied, Reported, RunStarted
from ivralo.actors.policy.grants import Narrowed
from ivralo.actors.record.report import Ending, uncollected_line, write_report
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Actor, Crash, Stop
from ivralo.runtime.models.messages import Assistant
from ivralo.runtime.resources import Resources, open_nursery
from ivralo.runtime.tracebacks import explain


def create_agent(
    parent: Agent, specialist: Specialist, held: Narrowed, kind: Kind, label: str, handle: int | None = None
) -> Agent:
    """A new run, stored and announced."""
    world = parent.world
    grants, without, lifted = (tuple(sorted(part)) for part in (held.grants, held.without, held.lifted))
    who = RunStarted(
        world.archive.new_run(world.session), kind, specialist.id, label, parent.run, handle, grants, without, lifted
    )
    agent = register_agent(parent, specialist, who)
    agent.emit(who)
    return agent


def register_agent(parent: Agent, specialist: Specialist, who: RunStarted) -> Agent:
    world, grants = parent.world, frozenset(who.grants)
    agent = Agent(world, who, specialist, grants, parent, parent.checkout, parent.budget, Actor(parent.actor))
    parent.children[who.run] = world.agents[who.run] = agent
    return agent


def forget(agent: Agent) -> None:
    del agent.world.agents[agent.run]
    if agent.parent:
        del agent.parent.children[agent.run]


@asynccontextmanager
async def child_nursery(agent: Agent) -> AsyncIterator[None]:
    """The nursery of its children and processes. When the block is left, all of them have ended."""
    try:
        async with open_nursery() as agent.nursery:
            agent.resources = Resources(agent.nursery)
            agent.ready.set()
            try:
                yield
            finally:
                agent.listening = False
                for child in agent.children.values():
                    child.actor.stop(Stop(f"the end of {agent.name}"))
                agent.nursery.cancel_scope.cancel()
    finally:
        for handle in agent.handles.uncollected.values():
            handle.close("ended with " + (agent.name if agent.parent else "the session"), agent.world.emit)


def conclude(agent: Agent, how: Ending | Stop | Crash, began: float, *, ends: bool) -> Reported:
    """End the agent's task with its report, whatever fails. `ends` says that its instances ended with it."""
    agent.task, agent.listening = None, False
    agent.actor.mailbox.take(Tell)
    seconds = trio.current_time() - began
    try:
        report = _full_report(agent, how, seconds, ends)
    except Exception as error:
        report = _bare_report(agent, f"its report could not be written: {explain(error)}", seconds)
    agent.emit(report)
    return report


def _full_report(agent: Agent, how: Ending | Stop | Crash, seconds: float, ends: bool) -> Reported:
    if draft := "".join(agent.draft).strip():
        agent.emit(Replied(agent.run, Assistant(draft)))
    agent.draft.clear()
    if isinstance(how, Crash):
        how = Ending("failed", explain(how.error))
    elif isinstance(how, Stop):
        how = Ending("failed", how.failure) if how.failure else Ending("stopped", f"stopped by {how.by}")
    left = [uncollected_line(one.who.label, one.kept) for one in agent.handles.uncollected.values() if ends]
    return write_report(agent.who, agent.record, how, seconds, agent.checkout.workspace, left)


def _bare_report(agent: Agent, reason: str, seconds: float) -> Reported:
    """What must not be lost with a report: the taint, unread messages and a kept worktree."""
    agent.draft.clear()
    task = agent.record.task
    kept = task.settled.kept if task.settled else task.worktree
    lines = [
        f"{agent.who.label} · run {agent.run} · failed",
        f"Calls: `ivralo show {agent.run}` lists them",
        *([f"Worktree kept: {kept}"] if kept else []),
        f"Ended: {reason}",
    ]
    counts = len(task.calls), sum(call.status == "refused" for call in task.calls), task.tokens, seconds
    text, unread = "\n".join(lines), tuple(task.unread)
    return Reported(
        agent.run,
        "failed",
        reason,
        task.answer,
        text,
        *counts,
        unread,
        agent.record.taint,
        kept,
        label=agent.who.label,
        cost=task.cost,
    )
