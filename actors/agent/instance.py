"""Agents with one job: instances, parallel coders and colleagues. Each is an actor in its opener's nursery."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Literal, Protocol

import trio
from attrs import frozen

from ivralo.actors.agent.agent import NOTE, Agent
from ivralo.actors.agent.calls import carry_out
from ivralo.actors.agent.desk import Desk
from ivralo.actors.agent.handles import Handle
from ivralo.actors.agent.lifecycle import child_nursery, conclude, create_agent, forget
from ivralo.actors.agent.loop import converse
from ivralo.actors.agent.step import model_of
from ivralo.actors.events import Attachment, Reported, Status, Taint, TaskStarted
from ivralo.actors.policy.grants import Narrowed
from ivralo.actors.record.report import Ending
from ivralo.actors.specialist import Specialist
from ivralo.actors.tools.files import ListFiles, ReadFile
from ivralo.runtime.actor import Crash, Stop
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Image
from ivralo.runtime.tracebacks import explain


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


Life = Callable[[Agent, Work], Awaitable[Ending]]


def open_instance(
    opener: Agent, specialist: Specialist, held: Narrowed, work: Work, life: Life | None = None
) -> Handle:
    """Has no checkpoint: an instance never exists without its handle."""
    world = opener.world
    number = next(reversed(world.handles), 0) + 1
    agent = create_agent(opener, specialist, held, "instance", f"{specialist.name} instance {number}", number)
    handle = world.handles[number] = Handle(number, agent.who, agent.actor)
    opener.handles.add(handle)
    if work.workplace:
        work.workplace.bind(agent, handle.desk)
    start(agent, work, lambda report: opener.handles.reported(handle, report), life)
    return handle


def start(
    agent: Agent, work: Work, on_report: Callable[[Reported], None] = lambda _: None, life: Life | None = None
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

    agent.actor.spawn(agent.parent.nursery, lambda: (life or _live)(agent, work), report)


async def _live(agent: Agent, work: Work) -> Ending:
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
    text, attachments, images = work.brief, [], list[Image]()

    def attach(kind: Literal["file", "remark"], name: str, heading: str, content: str) -> None:
        nonlocal text
        text += f"\n\n{heading}{content}"
        attachments.append(Attachment(kind, name, len(text) - len(content), len(text)))

    if work.paths:
        await model_of(agent)
        agent.max_chars = max(500, min(agent.max_chars, agent.max_chars * 3 // 2 // len(work.paths)))
    for path in work.paths:
        try:
            tool = ListFiles(path=path) if agent.checkout.resolve(path).is_dir() else ReadFile(path=path)
            attach("file", path, f"--- {path} ---\n", (outcome := await carry_out(agent, tool)).text)
            images += outcome.images
        except (Problem, OSError, ValueError) as error:
            text += "\n\n" + f"{NOTE}Could not read {path}: {explain(error)}".replace("\n", " ")
    if agent.who.without:
        attach("remark", "", NOTE, f"You are without {', '.join(agent.who.without)}. If the job needs that, say so.")
    if about_worktree:
        attach("remark", "", NOTE, about_worktree)
    agent.hear(text, "brief", attachments=attachments, images=images)
