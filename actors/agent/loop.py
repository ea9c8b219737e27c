"""The one agent loop."""

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.calls import run_calls
from ivralo.actors.agent.handles import labels
from ivralo.actors.agent.hooks.moments import sent_back
from ivralo.actors.agent.messages import Tell
from ivralo.actors.agent.repeats import Repeats
from ivralo.actors.agent.step import model_step
from ivralo.actors.events import Cost, QuestionKind
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.actors.policy.budget import OverCost
from ivralo.actors.policy.gate import Unattended
from ivralo.actors.record.report import Ending
from ivralo.runtime.errors import Refusal
from ivralo.runtime.models.messages import ModelError
from ivralo.runtime.text import count

MOST_CUT_REPLIES = 3


async def converse(agent: Agent, *, ends: bool) -> Ending:
    """Work until there is an answer. `ends` says that the agent's instances will end with this task."""
    remind, cuts, steps, asked, returns, repeats = ends, 0, 0, 0, 0, Repeats(agent)
    while not (limit := repeats.stuck or _limit_reached(agent) or await _budget_reached(agent, steps, asked)):
        asked = steps
        try:
            reply = await model_step(agent)
        except OverCost:
            continue
        steps += 1
        cuts = cuts + 1 if reply.cut else 0
        if reply.message.calls:
            await run_calls(agent, reply.message.calls, repeats)
            repeats.warn()
        if cuts >= MOST_CUT_REPLIES:
            return Ending("limit", "its replies kept hitting the model's output limit")
        if reply.cut:
            agent.note("Your reply was cut at the output limit, and an unfinished call dropped. Redo it in less space.")
        elif reply.message.calls or agent.actor.mailbox.holds(Tell):
            continue
        elif remind and agent.handles.uncollected:
            remind = False
            waiting = labels(agent.handles.uncollected.values())
            agent.note(
                f"You have not collected: {waiting}. Call instance_report, or give your answer again and they end."
            )
        elif await sent_back(agent, returns):
            returns += 1
        elif not agent.actor.mailbox.holds(Tell):
            # No checkpoint since the mailbox was found empty, so a tell is either read or refused.
            agent.listening = False
            return Ending("done")
    # With no step made there is nothing to sum up, and a whole queue of agents would each pay for saying so.
    return Ending("limit", limit) if agent.budget.refusal and not steps else await _sum_up(agent, limit)


async def _sum_up(agent: Agent, limit: str) -> Ending:
    agent.note(f"Stop here: {limit}. Call no tool. Sum up what you found and what is left to do.")
    agent.summing_up = True
    try:
        await model_step(agent, last=True)
    except ModelError as error:
        # The limit is what ended it, and a coder's patch is still worth offering.
        return Ending("limit", f"{limit}, and its summing up failed: {error}")
    finally:
        agent.summing_up = False
    return Ending("limit", limit)


def _limit_reached(agent: Agent) -> str:
    if (most := agent.specialist.call_limit) is not None and agent.calls_made >= most:
        return f"the call_limit of {most} is reached"
    return agent.budget.spent


async def _budget_reached(agent: Agent, steps: int, asked: int) -> str:
    """Why the turn must end after this many requests; empty if it may go on. Each `max_steps` more take a yes."""
    budget, most = agent.budget, agent.budget.limits.max_steps
    if agent.role.faces_user and steps > asked and steps % most == 0:
        title = f"Go on for up to {most:,} more? This turn has made {count(steps, 'model request')} (limits.max_steps)."
        if refusal := await _refusal(agent, "steps", title, f"limits.max_steps = {most}"):
            return refusal
    if budget.over_cost:
        agent.wait_on("your answer", "user")
        async with budget.asking:
            if budget.over_cost and not budget.refusal:
                more, spent = Cost(budget.limits.max_cost), Cost(budget.dollars)
                title = f"Go on for up to {more} more? This turn has cost {spent} (limits.max_cost)."
                budget.refusal = await _refusal(agent, "cost", title, f"limits.max_cost = {budget.limits.max_cost:g}")
                budget.approved_at = budget.approved_at if budget.refusal else budget.dollars
    # Other agents went on spending while a question waited.
    return budget.spent


async def _refusal(agent: Agent, kind: QuestionKind, title: str, limit: str) -> str:
    """Ask the user whether to go on past a limit. Empty for a yes."""
    try:
        await agent.world.gate.approve(agent, ApprovalRequest(kind, None, title))
    except Unattended:
        return f"this turn has reached {limit}"
    except Refusal as refusal:
        return f"this turn has reached {limit}, and {refusal}"
    return ""
