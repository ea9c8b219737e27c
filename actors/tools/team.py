"""Delegating to members, and asking colleagues."""

from contextlib import suppress
from functools import partial
from typing import ClassVar

import trio
from attrs import frozen

from ivralo.actors.agent.agent import Agent, Assignment
from ivralo.actors.agent.calls import current_step
from ivralo.actors.agent.instance import Work, start
from ivralo.actors.agent.lifecycle import create_agent
from ivralo.actors.agent.resident import assign, member_of
from ivralo.actors.events import Kind, Reported
from ivralo.actors.policy.grants import ACCOUNT_READS, Narrowed, colleague_grants, narrow
from ivralo.actors.tools.base import Effect, Intent, Later, Outcome, Tool, argument
from ivralo.actors.tools.instances import as_outcome, liftable, require_text
from ivralo.actors.tools.schema import with_choices
from ivralo.runtime.actor import Stop, Task
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import ToolSpec


class _TeamTool(Tool):
    __slots__ = ()

    effect = Effect.OPEN

    @classmethod
    def spec(cls, agent: Agent) -> ToolSpec:
        return with_choices(super().spec(agent), "member", list(agent.world.library.specialists))


@frozen
class Delegate(_TeamTool):
    """Give a task to a team member, who remembers its earlier ones. Several at once to code-engineer run in
    parallel."""

    name = "delegate"
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"main"})

    member: str = argument()
    task: str = argument()

    def subject(self) -> str:
        return f"{self.member}: {self.task}"

    async def intent(self, agent: Agent) -> Intent:
        specialist = agent.world.library.specialist(self.member)
        require_text(self.task, "task")
        return Intent(self.task, lift=liftable(agent, specialist), opens_instance=self._is_parallel(agent))

    async def run(self, agent: Agent) -> Later:
        step, specialist, world = current_step.get(), agent.world.library.specialist(self.member), agent.world
        if self._is_parallel(agent):
            from ivralo.actors.coding.coder import plan_worktree

            plan = await plan_worktree(agent, "coder")
            agent.budget.charge_instance()
            world.coders += 1
            held = narrow(specialist, agent.grants, liftable(agent, specialist))
            worker = create_agent(agent, specialist, held, "coder", f"{specialist.name} coder {world.coders}")
            start(worker, Work(self.task, step.call.id, agent.call_taint, plan=plan))
            return partial(_await_report, agent, worker, worker.actor)
        worker = member_of(agent, specialist)
        task: Task[Reported] = Task(worker.actor)
        assign(worker, Assignment(self.task, agent.budget, task, step.call.id, agent.call_taint))
        return partial(_await_report, agent, worker, task)

    def _is_parallel(self, agent: Agent) -> bool:
        others = (step.tool for step in current_step.get().batch if step.tool is not self)
        coding = (isinstance(tool, Delegate) and tool._is_for_a_coder(agent) for tool in others)
        return self._is_for_a_coder(agent) and any(coding)

    def _is_for_a_coder(self, agent: Agent) -> bool:
        with suppress(Problem):
            return agent.world.library.specialist(self.member).id == "code-engineer"
        return False


@frozen
class AskMember(_TeamTool):
    """Ask a colleague one question."""

    name = "ask_member"
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"member"})

    member: str = argument()
    question: str = argument()

    def subject(self) -> str:
        return f"{self.member}: {self.question}"

    async def intent(self, agent: Agent) -> Intent:
        specialist = agent.world.library.specialist(self.member)
        require_text(self.question, "question")
        return Intent(self.question, lift=specialist.grants & ACCOUNT_READS)

    async def run(self, agent: Agent) -> Later:
        specialist = agent.world.library.specialist(self.member)
        grants = colleague_grants(specialist)
        held = Narrowed(grants, specialist.grants - grants, grants & ACCOUNT_READS)
        colleague = create_agent(agent, specialist, held, "colleague", specialist.name)
        start(colleague, Work(self.question, current_step.get().call.id, agent.call_taint))
        return partial(_await_report, agent, colleague, colleague.actor)


async def _await_report(agent: Agent, worker: Agent, task: Task[Reported]) -> Outcome:
    """The work has no handle, so it belongs to the call and stops with it."""
    agent.wait_on(worker.name)
    try:
        report = await task.collect()
    except BaseException:
        task.stop((agent.task and agent.task.stopped) or Stop(agent.name))
        with trio.CancelScope(shield=True):
            if kept := (await task.collect()).kept:
                agent.notes.append(f"{worker.who.label} was stopped. Its worktree is kept: {kept}")
        raise
    return as_outcome(agent, report, worker.who.label)
