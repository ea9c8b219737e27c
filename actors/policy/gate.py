"""The one gate between a call and its effect: grant, taint, limits, approval, in that order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ivralo.actors.events import QuestionKind
from ivralo.actors.policy.approvals import ApprovalRequest, Asker, approval_name, covered
from ivralo.actors.policy.taint import check_taint, could_leak
from ivralo.actors.tools.base import Effect, Intent, Tool
from ivralo.runtime.errors import Refusal
from ivralo.runtime.text import one_line

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent

_CHANGES: dict[Effect, QuestionKind] = {
    Effect.EDIT: "edit",
    Effect.RUN: "command",
    Effect.GIT: "git",
    Effect.MCP: "mcp",
    Effect.SEND: "send",
}


class Unattended(Refusal):
    """Refused only because nobody was there to ask."""

    def __init__(self, message: str, would_change: str) -> None:
        super().__init__(message)
        self.would_change = would_change


def why_not_held(agent: Agent, tool: type[Tool]) -> str:
    """Empty if the agent holds the tool. This decides both what is offered and what is carried out."""
    if missing := tool.grants - agent.grants:
        return "no " + ", ".join(sorted(missing))
    if agent.kind not in tool.agent_kinds:
        return f"{tool.name} is not given to {'the main agent' if agent.kind == 'main' else agent.kind + 's'}"
    if tool.depth_limited and agent.depth >= (most := agent.world.settings.limits.max_depth):
        return f"you are at depth {agent.depth}, and limits.max_depth = {most}"
    for above in agent.lineage():
        if above.specialist.withholds(tool.name, tool.grants):
            return f"the {above.specialist.name}'s file rules out {tool.name}"
    return ""


async def admit(agent: Agent, tool: Tool) -> None:
    """Return only if the call may be carried out."""
    if reason := why_not_held(agent, type(tool)):
        raise Refusal(reason)
    if agent.call_taint:
        check_taint(tool.effect, agent.call_taint, agent.kind, _assumed_web(agent))
    if tool.effect is Effect.OPEN and agent.budget.spent:
        raise Refusal(agent.budget.spent)
    intent = await tool.intent(agent)
    if intent.opens_instance:
        agent.budget.check_instance()
    if intent.private and agent.kind != "main":
        raise Refusal(intent.private)
    if (need := _need(agent, tool, intent)) and await approve(agent, need) and intent.on_yes:
        intent.on_yes()


async def approve(agent: Agent, need: ApprovalRequest) -> bool:
    """Return True once the user allows it, or False once a standing approval does; raise `Refusal` otherwise."""
    world = agent.world
    # A patch is judged by all that its coder has read; a call, by what was known when the model wrote it.
    taint = agent.record.taint if need.kind == "patch" else agent.call_taint
    asker = Asker(agent.run, tuple(one.run for one in agent.lineage()), "web" in taint)
    may_use_standing = world.attended or agent.kind in ("main", "member", "coder")
    if may_use_standing and covered(need, asker, world.dialogs.rules):
        return False
    if not world.attended:
        raise _unattended(need, asker, may_use_standing, _assumed_web(agent))
    agent.wait_on("your answer")
    answer = await world.dialogs.ask(need, asker, agent.heading(), agent.record.task.brief)
    if not answer.yes:
        raise Refusal("the user said no" + (f": {answer.reason}" if answer.reason else ""))
    return not answer.standing


def _need(agent: Agent, tool: Tool, intent: Intent) -> ApprovalRequest | None:
    title = one_line(f"{tool.name} {tool.subject()}", 200)
    if intent.lift:
        return ApprovalRequest(
            "lift", None, f"Lend {', '.join(sorted(intent.lift))} to {tool.subject().partition(':')[0]}", intent.detail
        )
    if kind := _CHANGES.get(tool.effect):
        in_worktree = not agent.in_workspace
        confined = in_worktree and (kind == "edit" or (tool.confinable and agent.world.settings.confine))
        loose = in_worktree and tool.confinable and not confined
        warnings: tuple[str, ...] = ("Runs unconfined, because the settings say confine = false.",) if loose else ()
        warnings += intent.warnings
        name = None if kind == "send" or intent.always_asks else approval_name(tool.name)
        return ApprovalRequest(
            kind, name, title, intent.detail, intent.syntax, intent.command, confined, warnings=warnings
        )
    if intent.private:
        return ApprovalRequest("read", tool.name, title, intent.private)
    if could_leak(tool.effect, intent, agent.call_taint, agent.world.known_addresses):
        warning = "The model wrote this after reading outside text, and it could carry private data out."
        return ApprovalRequest("fetch", tool.name, title, intent.address or intent.detail, warnings=(warning,))
    return None


def _assumed_web(agent: Agent) -> str:
    """Sentences on the tools that count as the web only because nothing says otherwise."""
    reasons = dict.fromkeys(tool.why_reads for tool in agent.world.library.tools.values() if tool.why_reads)
    return "".join(f". {reason}" for reason in reasons)


def _unattended(need: ApprovalRequest, asker: Asker, may_use_standing: bool, assumed: str) -> Unattended:
    if need.tool is None:
        why = "this always needs the user's yes, and nobody is here to give it"
    elif not may_use_standing:
        why = "nobody is here to approve it, so you only read. Do not retry: the report shows what you would change"
    elif asker.read_web:
        why = f"nobody is here to approve it, and --allow lapsed when this run read the web{assumed}"
    else:
        why = f"nobody is here to approve it; the user can pass --allow {need.tool}"
    if need.kind in _CHANGES.values():
        return Unattended(". ".join(filter(None, (why, " ".join(need.warnings)))), need.detail or need.title)
    return Unattended(f"{need.detail if need.kind == 'read' else need.title}: {why}", "")
