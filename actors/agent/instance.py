"""Agents with one job: instances, parallel coders and colleagues. Each is an actor in its opener's nursery."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.calls import carry_out
from ivralo.actors.agent.handles import Handle
from ivralo.actors.agent.lifecycle import child_nursery, conclude, create_agent, forget
from ivralo.actors.agent.loop import converse
from ivralo.actors.agent.step import model_of
from ivralo.actors.events import Reported, Status, Taint, TaskStarted
from ivralo.actors.policy.grants import CODING, Narrowed
from ivralo.actors.record.citations import UNREAD
from ivralo.actors.record.report import Ending
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Crash, Stop
from ivralo.runtime.errors import Problem
from ivralo.runtime.tracebacks import explain

if TYPE_CHECKING:
    from ivralo.actors.coding.coder import WorktreePlan


@frozen
class Work:
    brief: str
    call: str
    taint: Taint
    """The opener's, when it wrote the brief."""
    paths: Sequence[str] = ()
    plan: WorktreePlan | None = None
    """Where its worktree will be cut from, if it gets one."""


def needs_worktree(opener: Agent, held: Narrowed) -> bool:
    """Unattended, an instance only reads, whatever it holds."""
    return opener.world.attended and bool(held.grants & CODING)


def open_instance(opener: Agent, specialist: Specialist, held: Narrowed, job: Work) -> Handle:
    """Has no checkpoint: an instance never exists without its handle."""
    world = opener.world
    opener.budget.charge_instance()
    number = next(reversed(world.handles), 0) + 1
    agent = create_agent(opener, specialist, held, "instance", f"{specialist.name} instance {number}", number)
    handle = world.handles[number] = Handle(number, agent.who, agent.actor)
    opener.handles.add(handle)
    start(agent, job, lambda report: opener.handles.reported(handle, report))
    return handle


def start(agent: Agent, job: Work, on_report: Callable[[Reported], None] = lambda _: None) -> None:
    assert agent.parent
    began = trio.current_time()
    agent.task, agent.listening = agent.actor, True
    agent.emit(TaskStarted(agent.run, job.brief, job.call))

    def report(how: Ending | Stop | Crash) -> Reported:
        reported = conclude(agent, how, began, ends=True)
        forget(agent)
        on_report(reported)
        return reported

    agent.actor.spawn(agent.parent.nursery, lambda: _live(agent, job), report)


async def _live(agent: Agent, job: Work) -> Ending:
    async with _place(agent, job) as about_worktree:
        async with child_nursery(agent):
            agent.hear(await _first_message(agent, job, about_worktree), "brief", job.taint)
            ending = await converse(agent, ends=True)
        if job.plan:
            await _hand_back(agent, job.plan, ending.status)
    return ending


def _place(agent: Agent, job: Work) -> AbstractAsyncContextManager[str]:
    if job.plan is None:
        return nullcontext("")
    from ivralo.actors.coding.coder import in_worktree

    return in_worktree(agent, job.plan)


async def _hand_back(agent: Agent, plan: WorktreePlan, status: Status) -> None:
    from ivralo.actors.coding.coder import hand_back

    await hand_back(agent, plan, status)


async def _first_message(agent: Agent, job: Work, about_worktree: str) -> str:
    parts = [job.brief]
    if job.paths:
        await model_of(agent)
        agent.max_chars = max(500, min(agent.max_chars, agent.max_chars * 3 // 2 // len(job.paths)))
        parts += [await _attachment(agent, path) for path in job.paths]
    if agent.who.without:
        parts.append(f"[ivralo] You are without {', '.join(agent.who.without)}. If the job needs that, say so.")
    if about_worktree:
        parts.append(f"[ivralo] {about_worktree}")
    return "\n\n".join(parts)


async def _attachment(agent: Agent, path: str) -> str:
    from ivralo.actors.tools.files import ListFiles, ReadFile

    try:
        tool = ListFiles(path=path) if agent.checkout.resolve(path).is_dir() else ReadFile(path=path)
        return f"--- {path} ---\n{(await carry_out(agent, tool)).text}"
    except (Problem, OSError, ValueError) as error:
        return f"{UNREAD} {path}: {explain(error)}".replace("\n", " ")
