"""Agents with one job: instances, parallel coders and colleagues. Each is an actor in its opener's nursery."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Protocol

import trio
from attrs import frozen

from ivralo.actors.agent.agent import NOTE, Agent
from ivralo.actors.agent.expansion import Draft
from ivralo.actors.agent.handles import Desk, Handle
from ivralo.actors.agent.hooks.moments import task_starts
from ivralo.actors.agent.lifecycle import child_nursery, conclude, create_agent, forget
from ivralo.actors.agent.loop import converse
from ivralo.actors.agent.prompt import model_of
from ivralo.actors.events import Reported, Status, Taint, TaskStarted
from ivralo.actors.policy.grants import Narrowed
from ivralo.actors.record.report import Ending
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Crash, Stop


class Workplace(Protocol):
    """Files other than its opener's: a worktree of its own, or a coder's to review."""

    def bind(self, agent: Agent, desk: Desk) -> None:
        """Called as the agent is made. `desk` is that of its own handle."""

    def enter(self, agent: Agent) -> AbstractAsyncContextManager[str]:
        """Gives a note for the agent's first message."""

    async def hand_back(self, agent: Agent, status: Status) -> bool:
        """True if the agent has been given more to do."""


@frozen
class Work:
    brief: str
    call: str
    taint: Taint
    """The opener's, when it wrote the brief."""
    paths: Sequence[str] = ()
    workplace: Workplace | None = None
    base: int | None = None


Runner = Callable[[Agent, Work], Awaitable[Ending]]
"""What an agent runs in place of the model's loop, as the judge of several attempts does."""


def open_instance(
    opener: Agent, specialist: Specialist, held: Narrowed, work: Work, runner: Runner | None = None
) -> Handle:
    """Create and start an instance. There is no checkpoint here, so it never exists without its handle."""
    world = opener.world
    number = next(reversed(world.handles), 0) + 1
    agent = create_agent(opener, specialist, held, "instance", f"{specialist.name} instance {number}", number)
    handle = world.handles[number] = Handle(number, agent.who, agent.actor)
    opener.handles.add(handle)
    if work.workplace:
        work.workplace.bind(agent, handle.desk)
    start(agent, work, lambda report: opener.handles.reported(handle, report), runner)
    return handle


def start(
    agent: Agent, work: Work, on_report: Callable[[Reported], None] = lambda _: None, runner: Runner | None = None
) -> None:
    assert agent.parent
    began = trio.current_time()
    agent.task, agent.listening = agent.actor, True
    agent.emit(TaskStarted(agent.run, work.brief, work.call, work.base))

    def report(how: Ending | Stop | Crash) -> Reported:
        reported = conclude(agent, how, began, ends=True)
        forget(agent)
        on_report(reported)
        return reported

    agent.actor.spawn(agent.parent.nursery, lambda: (runner or _run)(agent, work), report)


async def _run(agent: Agent, work: Work) -> Ending:
    agent.absorb(work.taint)
    async with work.workplace.enter(agent) if work.workplace else nullcontext("") as about_workplace:
        while True:
            async with child_nursery(agent):
                if not agent.record.history:
                    await _hear_brief(agent, work, about_workplace)
                ending = await converse(agent, ends=True)
            if not (work.workplace and await work.workplace.hand_back(agent, ending.status)):
                return ending


async def _hear_brief(agent: Agent, work: Work, about_worktree: str) -> None:
    draft = Draft(agent, work.brief)
    if work.paths:
        await model_of(agent)
        await draft.attach_files(dict.fromkeys(work.paths, False))
    if agent.who.without:
        lacks = f"You are without {', '.join(agent.who.without)}. If the job needs that, say so."
        draft.attach("remark", "", f"\n\n{NOTE}", lacks)
    if about_worktree:
        draft.attach("remark", "", f"\n\n{NOTE}", about_worktree)
    agent.hear(draft.text, "brief", attachments=draft.attachments, images=draft.images)
    await task_starts(agent)
