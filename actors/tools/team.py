"""Delegating to members, and asking colleagues."""

from contextlib import suppress
from functools import partial
from typing import ClassVar

from attrs import frozen

from ivralo.actors.events import Kind
from ivralo.actors.policy.grants import ACCOUNT_READS, Narrowed, colleague_grants
from ivralo.actors.tools.base import Context, Effect, Evidence, Intent, Plan, Tool, argument, with_choices
from ivralo.actors.tools.instances import require_text
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import ToolSpec


class _TeamTool(Tool):
    effect = Effect.OPEN
    evidence: ClassVar[Evidence] = "none"

    @classmethod
    def spec(cls, context: Context) -> ToolSpec:
        return with_choices(super().spec(context), "member", list(context.team.specialists))


@frozen
class Delegate(_TeamTool):
    """Give a task to a team member, who remembers its earlier ones and works in the workspace itself. Several tasks at
    once for members that edit run in parallel instead, each in a copy of your present files."""

    name = "delegate"
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"main"})

    member: str = argument()
    task: str = argument()

    async def prepare(self, context: Context) -> Plan:
        team, specialist = context.team, context.team.find(self.member)
        require_text(self.task, "task")
        coders = sum(isinstance(tool, Delegate) and tool._is_for_a_coder(context) for tool in context.batch)
        parallel = coders > 1 and self._is_for_a_coder(context)
        intent = Intent(self.task, lift=team.liftable(specialist), borrower=specialist.id, instances=int(parallel))
        if parallel:
            return Plan(partial(team.open_coder, specialist, team.narrow(specialist), self.task), intent)
        return Plan(partial(team.delegate, specialist, self.task), intent)

    def _is_for_a_coder(self, context: Context) -> bool:
        with suppress(Problem):
            return "code.edit" in context.team.find(self.member).grants
        return False


@frozen
class AskMember(_TeamTool):
    """Ask a colleague one question."""

    name = "ask_member"
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"member"})

    member: str = argument()
    question: str = argument()

    async def prepare(self, context: Context) -> Plan:
        specialist = context.team.find(self.member)
        require_text(self.question, "question")
        grants = colleague_grants(specialist)
        held = Narrowed(grants, specialist.grants - grants, grants & ACCOUNT_READS)
        intent = Intent(self.question, lift=held.lifted, borrower=specialist.id)
        return Plan(partial(context.team.ask, specialist, held, self.question), intent)
