"""The hooks around a session, a message and a task. Each function returns at once where no hook is declared."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import trio

from ivralo.actors.agent.agent import Agent
from ivralo.actors.events import Asked, Event, Notice, Remarked, TaskStarted, TurnEnded

if TYPE_CHECKING:
    from ivralo.actors.extensions.hooks.files import Moment
    from ivralo.actors.extensions.hooks.replies import Reply

MOST_RETURNS = 8
IDLE_SECONDS = 60
ENDING_SECONDS = 3


async def session_starts(main: Agent, source: str) -> None:
    add_context(main, await _fire(main, "SessionStart", [source], source=source))


async def session_ends(main: Agent) -> None:
    with trio.move_on_after(ENDING_SECONDS, shield=True) as scope:
        await _fire(main, "SessionEnd", ["other"], may_ask=False, reason="other")
    if scope.cancelled_caught:
        main.world.emit(Notice(main.run, f"The SessionEnd hooks were ended after {ENDING_SECONDS} s."))


async def objection_to(main: Agent, prompt: str) -> str:
    """Why a hook keeps the user's message from the model. Empty if none does."""
    replies = await _fire(main, "UserPromptSubmit", prompt=prompt)
    for reply in (one for one in replies if one.decision == "deny"):
        return f"the {reply.hook.moment} hook blocked the message" + f": {reply.reason}" * bool(reply.reason)
    add_context(main, replies)
    return ""


async def task_starts(agent: Agent) -> None:
    add_context(agent, await _fire(agent, "SubagentStart", [agent.specialist.id]))


async def sent_back(agent: Agent, returns: int) -> bool:
    """Whether a hook keeps the agent from ending with its answer, as hooks have done `returns` times."""
    moment: Moment = "SubagentStop" if agent.parent else "Stop"
    names, answer = [agent.specialist.id] * bool(agent.parent), agent.record.task.answer
    replies = await _fire(agent, moment, names, stop_hook_active=returns > 0, last_assistant_message=answer)
    blocking = [one for one in replies if one.decision == "deny"] * (not any(one.halts for one in replies))
    for reply in blocking:
        if returns < MOST_RETURNS:
            agent.world.emit(Notice(agent.run, f"The {reply.hook.name} sends {agent.name} back to work."))
            agent.note(f"You are not done. The {reply.hook.moment} hook says:\n{reply.reason}")
        else:
            agent.emit(Remarked(agent.run, f"The {reply.hook.moment} hook still objects after {MOST_RETURNS} tries"))
    return bool(blocking) and returns < MOST_RETURNS


async def compaction_starts(agent: Agent) -> None:
    trigger = "auto" if agent.task else "manual"
    await _fire(agent, "PreCompact", [trigger], trigger=trigger, custom_instructions="")


class Notifier:
    """Follows the session's events, and tells hooks when the user is needed."""

    def __init__(self, main: Agent) -> None:
        self._main, self._idle = main, trio.CancelScope()

    def __call__(self, event: Event) -> None:
        if self._main.actor.stopped or self._main.actor.finished:
            return
        if isinstance(event, Asked) and event.question.kind != "trust":
            message = f"ivralo needs your answer: {event.question.title}"
            self._main.nursery.start_soon(self._notify, "permission_prompt", message)
        elif isinstance(event, TaskStarted | TurnEnded) and event.run == self._main.run:
            self._idle.cancel()
            if isinstance(event, TurnEnded):
                self._idle = trio.CancelScope()
                self._main.nursery.start_soon(self._notify_when_idle, self._idle)

    async def _notify_when_idle(self, scope: trio.CancelScope) -> None:
        with scope:
            await trio.sleep(IDLE_SECONDS)
            await self._notify("idle_prompt", "ivralo is waiting for your input")

    async def _notify(self, kind: str, message: str) -> None:
        given = {"notification_type": kind, "message": message, "title": "ivralo"}
        await _fire(self._main, "Notification", [kind], False, **given)


async def _fire(
    agent: Agent, moment: Moment, names: Sequence[str] = (), may_ask: bool = True, **given: object
) -> list[Reply]:
    active = agent.world.library.hooks
    if not (hooks := [hook for hook in active.declared(moment) if hook.matches(names)] if active else []):
        return []
    from ivralo.actors.agent.hooks.running import fire, on_record

    if agent.task and may_ask:
        agent.wait_on(f"the {moment} hooks")
    calls = agent.record.task.calls if moment in ("Stop", "SubagentStop") else ()
    async with on_record(agent, (call.effect for call in calls)):
        return [one.reply for one in await fire(agent, hooks, lambda *_: [given], may_ask=may_ask)]


def add_context(agent: Agent, replies: Iterable[Reply]) -> None:
    """Pass on to the agent what the hooks added for it."""
    for reply in (one for one in replies if one.context):
        agent.post_note(f"The {reply.hook.moment} hook adds:\n{reply.context}")
