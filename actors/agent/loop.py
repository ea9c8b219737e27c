"""The one agent loop."""

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.calls import run_calls
from ivralo.actors.agent.handles import labels
from ivralo.actors.agent.messages import Tell
from ivralo.actors.agent.repeats import Repeats
from ivralo.actors.agent.step import model_step
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.actors.policy.gate import Unattended
from ivralo.actors.record.report import Ending
from ivralo.runtime.errors import Refusal
from ivralo.runtime.models.messages import ModelError
from ivralo.runtime.text import count

MOST_CUT_REPLIES = 3


async def converse(agent: Agent, *, ends: bool) -> Ending:
    """Work until there is an answer. `ends` says that the agent's instances will end with this task."""
    remind, cuts, steps, repeats = ends, 0, 0, Repeats(agent)
    while not (limit := repeats.stuck or _limit_reached(agent) or await _out_of_steps(agent, steps)):
        reply = await model_step(agent)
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
        else:
            # No checkpoint since the mailbox was found empty, so a tell is either read or refused.
            agent.listening = False
            return Ending("done")
    return await _sum_up(agent, limit)


async def _sum_up(agent: Agent, limit: str) -> Ending:
    agent.note(f"Stop here: {limit}. Call no tool. Sum up what you found and what is left to do.")
    try:
        await model_step(agent, last=True)
    except ModelError as error:
        # The limit is what ended it, and a coder's patch is still worth offering.
        return Ending("limit", f"{limit}, and its summing up failed: {error}")
    return Ending("limit", limit)


def _limit_reached(agent: Agent) -> str:
    if (most := agent.specialist.call_limit) is not None and len(agent.record.task.calls) >= most:
        return f"the call_limit of {most} is reached"
    return agent.budget.spent


async def _out_of_steps(agent: Agent, steps: int) -> str:
    """Why the turn must end after this many requests; empty if it may go on. Each `max_steps` more take a yes."""
    most = agent.budget.limits.max_steps
    if not agent.role.faces_user or not steps or steps % most:
        return ""
    limit = f"this turn has reached limits.max_steps = {most}"
    title = f"Go on for up to {most:,} more? This turn has made {count(steps, 'model request')} (limits.max_steps)."
    try:
        await agent.world.gate.approve(agent, ApprovalRequest("steps", None, title))
    except Unattended:
        return limit
    except Refusal as refusal:
        return f"{limit}, and {refusal}"
    # Its instances went on spending while the question waited.
    return agent.budget.spent
