"""What the tools that open, steer and collect other agents really do."""

from collections.abc import Mapping
from functools import partial

import trio
from attrs import evolve, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.handles import Handle, labels
from ivralo.actors.agent.instance import Work, open_instance, start
from ivralo.actors.agent.lifecycle import create_agent
from ivralo.actors.agent.messages import Assignment, Tell
from ivralo.actors.agent.resident import member_of
from ivralo.actors.events import Reported
from ivralo.actors.policy.grants import ACCOUNT_READS, CODING, Grants, Narrowed, narrow
from ivralo.actors.record.report import fit_report
from ivralo.actors.specialist import Specialist
from ivralo.actors.tools.context import Job, Later, Outcome
from ivralo.runtime.actor import Stop, Task
from ivralo.runtime.errors import Problem

_OWN_FILES = ("head", "workspace")


@frozen
class AgentTeam:
    """The `Team` of a tool's context, for one call of one agent."""

    _agent: Agent
    _call: str

    @property
    def specialists(self) -> Mapping[str, Specialist]:
        return self._agent.world.library.specialists

    def find(self, name: str) -> Specialist:
        return self._agent.world.library.specialist(name)

    def liftable(self, specialist: Specialist) -> Grants:
        return specialist.grants & ACCOUNT_READS if self._agent.role.faces_user else frozenset()

    def narrow(self, specialist: Specialist) -> Narrowed:
        return narrow(specialist, self._agent.grants, self.liftable(specialist))

    def validate(self, job: Job) -> None:
        agent = self._agent
        if job.base not in _OWN_FILES:
            agent.handles.coder(job.base)
        if (job.check or job.attempts != 1) and not job.held.grants & CODING:
            raise Problem(
                f"check and attempts are for coders, and this {job.specialist.name} only reads: leave them out"
            )
        if job.attempts < 1:
            raise Problem(f"attempts must be from 1 to {agent.budget.limits.max_instances - agent.budget.instances}")
        if job.attempts > 1 and not (job.check or agent.world.users_check):
            raise Problem("attempts needs a check to pick the winner: give a command as check, or leave attempts at 1")

    async def open(self, job: Job, wait: bool) -> Outcome | Later:
        agent, note = self._agent, ""
        earlier = None if job.base in _OWN_FILES else agent.handles.coder(job.base)
        work = Work(job.brief, self._call, agent.call_taint, job.paths, base=earlier.number if earlier else None)
        contest = None
        # Unattended, an instance only reads, whatever it holds.
        if agent.world.attended and job.held.grants & CODING:
            from ivralo.actors.coding.attempts import Contest
            from ivralo.actors.coding.coder import plan_codings

            codings = await plan_codings(agent, "instance", job, earlier)
            note = codings[0].plan.note if codings[0].plan else ""
            if len(codings) > 1:
                contest = Contest(codings, job.held)
            else:
                work = evolve(work, workplace=codings[0])
        elif earlier:
            from ivralo.actors.coding.predecessor import Reviewing

            work = evolve(work, workplace=Reviewing(earlier))
        agent.budget.charge_instances(job.attempts if contest else 1)
        handle = open_instance(agent, job.specialist, job.held, work, contest)
        if wait:
            return self.collect(handle.number, wait)
        text = f"Opened {handle.who.label}. Its handle is {handle.number}. {note}"
        return Outcome(text.rstrip(), f"opened instance {handle.number}")

    def collect(self, handle: int | str, wait: bool) -> Outcome | Later:
        agent, found = self._agent, self._agent.handles.find(handle)

        def as_it_stands() -> Outcome:
            return _still_working(found) if found.task else self._take(found)

        async def once_reported() -> Outcome:
            with agent.waiting_on(f"instance {found.number}"), agent.actor.mailbox.until(Tell):
                await found.wait()
            return as_it_stands()

        return once_reported if wait and found.task else as_it_stands()

    async def collect_any(self, wait: bool) -> Outcome:
        agent, handles = self._agent, self._agent.handles
        if wait:
            agent.wait_on("any instance")
            with agent.actor.mailbox.until(Tell):
                await handles.wait_for_any()
        if ready := handles.first_ready():
            return self._take(ready)
        if handles.uncollected:
            return _still_working(*handles.uncollected.values())
        return Outcome("None is left: every report has been collected.", "none left")

    def tell(self, handle: int | str, text: str) -> Outcome:
        agent, who = self._agent, self._agent.handles.find(handle).who
        child = agent.children.get(who.run)
        if child and child.tell(Tell(text, agent.name, agent.call_taint)):
            return Outcome(f"{who.label} will read it at its next step.", "posted")
        return Outcome(f"{who.label} has already finished and did not get it.", "already finished")

    def close(self, handle: int | str) -> Later:
        found = self._agent.handles.find(handle)
        if found.task:
            found.task.stop(Stop(self._agent.name))

        async def once_stopped() -> Outcome:
            await found.wait()
            return self._take(found, closed=True)

        return once_stopped

    async def delegate(self, specialist: Specialist, task: str) -> Later:
        agent, member = self._agent, member_of(self._agent, specialist)
        work: Task[Reported] = Task(member.actor)
        member.actor.mailbox.post(Assignment(work, task, agent.budget, self._call, agent.call_taint))
        return partial(self._await_report, member, work)

    async def open_coder(self, specialist: Specialist, held: Narrowed, task: str) -> Later:
        from ivralo.actors.coding.coder import plan_codings

        agent = self._agent
        (coding,) = await plan_codings(agent, "coder", Job(specialist, held, task, base="workspace"), None)
        agent.budget.charge_instances()
        agent.world.coders += 1
        coder = create_agent(agent, specialist, held, "coder", f"{specialist.name} coder {agent.world.coders}")
        start(coder, Work(task, self._call, agent.call_taint, workplace=coding))
        return partial(self._await_report, coder, coder.actor)

    async def ask(self, specialist: Specialist, held: Narrowed, question: str) -> Later:
        colleague = create_agent(self._agent, specialist, held, "colleague", specialist.name)
        start(colleague, Work(question, self._call, self._agent.call_taint))
        return partial(self._await_report, colleague, colleague.actor)

    async def _await_report(self, worker: Agent, task: Task[Reported]) -> Outcome:
        """The work has no handle, so it belongs to the call and stops with it."""
        agent = self._agent
        try:
            with agent.waiting_on(worker.name):
                report = await task.collect()
        except BaseException:
            task.stop((agent.task and agent.task.stopped) or Stop(agent.name))
            with trio.CancelScope(shield=True):
                if kept := (await task.collect()).kept:
                    agent.post_note(f"{worker.who.label} was stopped. Its worktree is kept: {kept}")
            raise
        return self._outcome(report, worker.who.label)

    def _take(self, handle: Handle, closed: bool = False) -> Outcome:
        agent = self._agent
        report = handle.report or agent.world.archive.events(handle.who.run, Reported)[-1]
        agent.handles.collected(handle)
        handle.close(f"closed by {agent.name}" if closed else "collected", agent.world.emit, collected=not closed)
        return self._outcome(report, f"instance {handle.number}")

    def _outcome(self, report: Reported, label: str) -> Outcome:
        return Outcome(fit_report(report, self._agent.max_chars), f"{label} {report.status}", report=report)


def _still_working(*handles: Handle) -> Outcome:
    text = f"{labels(handles)}: still working. instance_report waits for a report."
    return Outcome(text, "still working", pending=True)
