"""Opening, collecting, telling and closing instances."""

from functools import partial
from typing import ClassVar

from attrs import frozen

from ivralo.actors.agent.agent import Agent, Tell
from ivralo.actors.agent.calls import current_step
from ivralo.actors.agent.handles import Handle, labels
from ivralo.actors.agent.instance import Work, needs_worktree, open_instance
from ivralo.actors.events import Kind, Reported
from ivralo.actors.policy.grants import ACCOUNT_READS, Grants, narrow
from ivralo.actors.record.report import fit_report
from ivralo.actors.specialist import Specialist
from ivralo.actors.tools.base import Effect, Intent, Later, Outcome, Tool, argument
from ivralo.actors.tools.schema import with_choices
from ivralo.runtime.actor import Stop
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.models.messages import ToolHint, ToolSpec

MOST_PATHS = 64


class _InstanceTool(Tool):
    __slots__ = ()

    effect = Effect.NONE
    depth_limited = True
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"main", "member", "instance", "coder"})


@frozen
class RunInstance(_InstanceTool):
    """Open a fresh specialist for one job and get its report."""

    name = "run_instance"
    hint = ToolHint(
        "delegate",
        "If the user says instance or names a specialist, do not do the work yourself. Call run_instance for each "
        'job: run_instance {"specialist": "incident-investigator", "brief": "Find ... in ..."}',
    )
    effect = Effect.OPEN

    specialist: str = argument()
    brief: str = argument("The whole job")
    paths: tuple[str, ...] = argument("Files to show it", ())
    wait: bool = argument("false: get a handle at once", True)

    @classmethod
    def spec(cls, agent: Agent) -> ToolSpec:
        specialists = agent.world.library.specialists.values()
        return with_choices(super().spec(agent), "specialist", [one.id for one in specialists if _can_open(agent, one)])

    @classmethod
    def offered(cls, agent: Agent) -> bool:
        return any(_can_open(agent, specialist) for specialist in agent.world.library.specialists.values())

    def subject(self) -> str:
        return f"{self.specialist}: {self.brief}"

    async def intent(self, agent: Agent) -> Intent:
        specialist = agent.world.library.specialist(self.specialist)
        held = narrow(specialist, agent.grants, liftable(agent, specialist))
        require_text(self.brief, "brief")
        if len(self.paths) > MOST_PATHS:
            raise Problem(f"paths takes at most {MOST_PATHS} entries; name their folders instead")
        return Intent(self.brief, lift=held.lifted, opens_instance=True)

    async def run(self, agent: Agent) -> Outcome | Later:
        step, specialist, plan = current_step.get(), agent.world.library.specialist(self.specialist), None
        held = narrow(specialist, agent.grants, liftable(agent, specialist))
        if needs_worktree(agent, held):
            from ivralo.actors.coding.coder import plan_worktree

            plan = await plan_worktree(agent, "instance")
        handle = open_instance(
            agent, specialist, held, Work(self.brief, step.call.id, agent.call_taint, self.paths, plan)
        )
        if self.wait:
            return _collect(agent, handle, wait=True)
        text = f"Opened {handle.who.label}. Its handle is {handle.number}. {plan.note if plan else ''}"
        return Outcome(text.rstrip(), f"opened instance {handle.number}")


@frozen
class InstanceReport(_InstanceTool):
    """Collect the report of an instance opened with wait=false."""

    name = "instance_report"

    handle: int | str = argument('Its number, or "any"')
    wait: bool = argument(default=True)

    def subject(self) -> str:
        return str(self.handle)

    async def run(self, agent: Agent) -> Outcome | Later:
        if str(self.handle).strip().lower() == "any":
            return partial(self._next_to_finish, agent)
        return _collect(agent, agent.handles.find(self.handle), self.wait)

    async def _next_to_finish(self, agent: Agent) -> Outcome:
        handles = agent.handles
        if self.wait:
            agent.wait_on("any instance")
            with agent.actor.mailbox.until(Tell):
                await handles.wait_for_any()
        if ready := handles.first_ready():
            return _take(agent, ready)
        if handles.uncollected:
            return _still_working(*handles.uncollected.values())
        return Outcome("None is left: every report has been collected.", "none left")


@frozen
class TellInstance(_InstanceTool):
    """Send a message to a running instance."""

    name = "tell_instance"

    handle: int | str = argument()
    text: str = argument()

    def subject(self) -> str:
        return f"{self.handle}: {self.text}"

    async def run(self, agent: Agent) -> Outcome:
        handle = agent.handles.find(self.handle)
        require_text(self.text, "text")
        child = agent.children.get(handle.who.run)
        if child and child.tell(Tell(self.text, agent.name, agent.call_taint)):
            return Outcome(f"{handle.who.label} will read it at its next step.", "posted")
        return Outcome(f"{handle.who.label} has already finished and did not get it.", "already finished")


@frozen
class CloseInstance(_InstanceTool):
    """Stop an instance and get its report so far."""

    name = "close_instance"

    handle: int | str = argument()

    def subject(self) -> str:
        return str(self.handle)

    async def run(self, agent: Agent) -> Later:
        handle = agent.handles.find(self.handle)
        if handle.task:
            handle.task.stop(Stop(agent.name))

        async def once_stopped() -> Outcome:
            await handle.wait()
            return _take(agent, handle, f"closed by {agent.name}")

        return once_stopped


def liftable(opener: Agent, specialist: Specialist) -> Grants:
    """The account reads for which this opener may ask the user."""
    return specialist.grants & ACCOUNT_READS if opener.kind == "main" else frozenset()


def require_text(text: str, name: str) -> None:
    if not text.strip():
        raise Problem(f"{name} is empty")


def as_outcome(agent: Agent, report: Reported, label: str) -> Outcome:
    text, summary = fit_report(report, agent.max_chars), f"{label} {report.status}"
    return Outcome(text, summary, taint=report.taint, source=report.run, source_task=report.task)


def _can_open(agent: Agent, specialist: Specialist) -> bool:
    try:
        narrow(specialist, agent.grants, liftable(agent, specialist))
    except Refusal:
        return False
    return True


def _collect(agent: Agent, handle: Handle, wait: bool) -> Outcome | Later:
    def as_it_stands() -> Outcome:
        return _still_working(handle) if handle.task else _take(agent, handle)

    async def once_reported() -> Outcome:
        agent.wait_on(f"instance {handle.number}")
        with agent.actor.mailbox.until(Tell):
            await handle.wait()
        return as_it_stands()

    return once_reported if wait and handle.task else as_it_stands()


def _still_working(*handles: Handle) -> Outcome:
    text = f"{labels(handles)}: still working. instance_report waits for a report."
    return Outcome(text, "still working", pending=True)


def _take(agent: Agent, handle: Handle, fate: str = "collected") -> Outcome:
    report = handle.report or agent.world.archive.events(handle.who.run, Reported)[-1]
    assert isinstance(report, Reported)
    agent.handles.collected(handle)
    handle.close(fate, agent.world.emit)
    return as_outcome(agent, report, f"instance {handle.number}")
