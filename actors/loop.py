"""The one agent loop."""

from ivralo.actors.agent import Agent, Tell
from ivralo.actors.calls import run_calls
from ivralo.actors.handles import labels
from ivralo.actors.report import Ending
from ivralo.actors.thinking import think
from ivralo.runtime.models.messages import ModelError

MOST_CUT_REPLIES = 3


async def converse(agent: Agent, *, ends: bool) -> Ending:
    """Work until there is an answer. `ends` says that the agent's instances will end with this task."""
    remind, cuts = ends, 0
    while not (limit := _limit_reached(agent)):
        reply = await think(agent)
        cuts = cuts + 1 if reply.cut else 0
        if reply.message.calls:
            await run_calls(agent, reply.message.calls)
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
        await think(agent, last=True)
    except ModelError as error:
        # The limit is what ended it, and a coder's patch is still worth offering.
        return Ending("limit", f"{limit}, and its summing up failed: {error}")
    return Ending("limit", limit)


def _limit_reached(agent: Agent) -> str:
    if (most := agent.preset.call_limit) is not None and len(agent.record.task.calls) >= most:
        return f"the call_limit of {most} is reached"
    return agent.budget.spent
