"""Opening, collecting, telling and closing instances."""

from functools import partial
from typing import ClassVar

from attrs import frozen

from ivralo.actors.events import Kind
from ivralo.actors.specialist import Specialist
from ivralo.actors.tools.base import (
    Context,
    Effect,
    Evidence,
    Intent,
    Later,
    Outcome,
    Plan,
    Tool,
    argument,
    with_choices,
)
from ivralo.actors.tools.context import Job
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.models.messages import ToolHint, ToolSpec

MOST_PATHS = 64


class _InstanceTool(Tool):
    hint = ToolHint("supervise", after="delegate")
    effect = Effect.NONE
    depth_limited = True
    evidence: ClassVar[Evidence] = "none"
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"main", "member", "instance", "coder", "attempt"})


@frozen
class RunInstance(_InstanceTool):
    """Open a fresh specialist for one job and get its report. One that edits is a coder: it works in a worktree of
    its own, and its patch comes back checked."""

    name = "run_instance"
    hint = ToolHint(
        "delegate",
        "If the user says instance or names a specialist, do not do the work yourself. Call run_instance for each "
        'job: run_instance {"specialist": "NAME", "brief": "THE JOB"}',
    )
    effect = Effect.OPEN

    specialist: str = argument()
    brief: str = argument("The whole job")
    paths: tuple[str, ...] = argument("Files to show it", ())
    wait: bool = argument("false: get a handle at once", True)
    base: int | str = argument(
        'What a coder starts from: "head" (default; no uncommitted changes) or "workspace" (your present files). '
        'Or a coder\'s handle, or "last" for your latest coder, even from this reply: a reader then reviews that patch '
        "before it lands, and a coder carries that work on",
        "head",
    )
    check: str = argument("A command that must pass on a coder's patch, such as the tests. ivralo runs it", "")
    attempts: int = argument("Coders to race. The first proved patch wins", 1)

    @classmethod
    def spec(cls, context: Context) -> ToolSpec:
        return with_choices(super().spec(context), "specialist", _openable(context))

    @classmethod
    def offered(cls, context: Context) -> bool:
        return bool(_openable(context))

    def named_paths(self) -> tuple[str, ...]:
        return self.paths

    async def prepare(self, context: Context) -> Plan:
        specialist = context.team.find(self.specialist)
        held = context.team.narrow(specialist)
        require_text(self.brief, "brief")
        if len(self.paths) > MOST_PATHS:
            raise Problem(f"paths takes at most {MOST_PATHS} entries; name their folders instead")
        base = str(self.base).strip().lower() or "head"
        job = Job(specialist, held, self.brief, self.paths, base, self.check.strip(), self.attempts)
        context.team.validate(job)
        intent = Intent(self.brief, lift=held.lifted, borrower=specialist.id, instances=job.attempts, check=job.check)
        return Plan(partial(context.team.open, job, self.wait), intent)


@frozen
class InstanceReport(_InstanceTool):
    """Collect the report of an instance opened with wait=false."""

    name = "instance_report"

    handle: int | str = argument('Its number, or "any"')
    wait: bool = argument(default=True)

    async def run(self, context: Context) -> Outcome | Later:
        if str(self.handle).strip().lower() == "any":
            return partial(context.team.collect_any, self.wait)
        return context.team.collect(self.handle, self.wait)


@frozen
class TellInstance(_InstanceTool):
    """Send a message to a running instance."""

    name = "tell_instance"

    handle: int | str = argument()
    text: str = argument()

    async def run(self, context: Context) -> Outcome:
        require_text(self.text, "text")
        return context.team.tell(self.handle, self.text)


@frozen
class CloseInstance(_InstanceTool):
    """Stop an instance and get its report so far."""

    name = "close_instance"

    handle: int | str = argument()

    async def run(self, context: Context) -> Later:
        return context.team.close(self.handle)


def require_text(text: str, name: str) -> None:
    if not text.strip():
        raise Problem(f"{name} is empty")


def _openable(context: Context) -> list[str]:
    def can_open(specialist: Specialist) -> bool:
        try:
            context.team.narrow(specialist)
        except Refusal:
            return False
        return True

    return [specialist.id for specialist in context.team.specialists.values() if can_open(specialist)]
