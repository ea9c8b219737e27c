"""Questions that the main agent puts to the user: its own, and whether to accept its plan."""

from collections.abc import Sequence

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.messages import USER, Tell
from ivralo.actors.events import Planning
from ivralo.actors.policy.approvals import ApprovalRequest, Asker
from ivralo.actors.policy.dialogs import Answer
from ivralo.actors.record.report import Ending

PLAN_ON = (
    "Plan mode is on: every edit, command, commit and send is refused, for all agents. Read what you need, and then "
    "give your plan as your answer. The user is asked whether to accept it."
)
PLAN_OFF = "Plan mode is off, so changes are possible again."


async def ask_user(agent: Agent, call: str, question: str, options: Sequence[str]) -> str:
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    keys = (*numbered.items(), ("y", "write an answer"), ("n", "give none"))
    answer = await _ask(agent, ApprovalRequest("ask", None, question, call=call, choices=keys))
    if answer.key is None:
        return "The user sent a message instead."
    if answer.key == "n":
        return f"The user gave no answer. {answer.reason}".rstrip()
    return f"The user answered: {numbered.get(answer.key) or answer.reason or 'yes'}"


def set_planning(main: Agent, on: bool) -> None:
    if on != main.world.gate.planning:
        main.world.gate.planning = on
        main.emit(Planning(main.run, on))
        main.post_note(PLAN_ON if on else PLAN_OFF)
        if on:
            main.world.dialogs.refuse_changes()


async def offer_plan(main: Agent, ending: Ending) -> Ending | None:
    """In plan mode, an answer is a plan. None if the agent is to go on: with the work, or with a better plan."""
    if not (main.world.gate.planning and main.world.attended and ending.status == "done"):
        return ending
    keys = ("y", "accept it and begin"), ("n", "keep planning")
    main.listening = True
    answer = await _ask(main, ApprovalRequest("plan", None, "Accept the plan above?", choices=keys))
    if answer.yes:
        set_planning(main, False)
        main.post_note("The user accepted your plan. Carry it out.")
    elif answer.reason:
        main.tell(Tell(answer.reason, USER, origin="user"))
    main.listening = answer.yes or main.actor.mailbox.holds(Tell)
    return None if main.listening else ending


async def _ask(agent: Agent, request: ApprovalRequest) -> Answer:
    """Put a question to the user. If a message from them comes first, it is withdrawn and the answer has no key."""
    agent.wait_on("your answer", "user")
    with agent.actor.mailbox.until(Tell):
        asker = Asker(agent.run, (agent.run,), "web" in agent.record.taint)
        return await agent.world.dialogs.ask(request, asker, agent.heading(), "")
    return Answer(None)
