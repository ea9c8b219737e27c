"""One step of an agent: read the mail, make room if need be, and get the model's reply."""

from attrs import evolve

from ivralo.actors.agent.agent import MOST_CHARS, Agent
from ivralo.actors.agent.compaction import compact, near_window, shrink
from ivralo.actors.agent.handles import labels
from ivralo.actors.agent.messages import Tell
from ivralo.actors.agent.prompt import opening_request
from ivralo.actors.agent.requests import send
from ivralo.actors.events import Delivered, Replied, Streamed
from ivralo.runtime.models.history import claim_id
from ivralo.runtime.models.messages import Call, Model, Overflow, Reply, Request
from ivralo.runtime.models.sizes import size

MOST_OVERFLOWS = 3


async def model_of(agent: Agent) -> Model:
    model = await agent.world.models.get(agent.specialist)
    # One character of a result for each token of the window: about a quarter of it.
    agent.max_chars = min(MOST_CHARS, agent.world.models.window(model) or MOST_CHARS)
    return model


def next_request(agent: Agent) -> Request:
    if agent.opening is None:
        agent.opening = opening_request(agent)
    return evolve(agent.opening, messages=tuple(agent.record.history))


async def model_step(agent: Agent, *, last: bool = False) -> Reply:
    """After a `last` request the agent calls nothing and reads no more mail."""
    overflows = 0
    while True:
        model = await model_of(agent)
        if near_window(agent, next_request(agent), agent.world.models.window(model)):
            await compact(agent, model, next_request(agent))
        try:
            return await _reply(agent, model, last)
        except Overflow as overflow:
            overflows += 1
            stated = overflow.window if overflows == 1 else None
            if overflows > MOST_OVERFLOWS or not await shrink(agent, model, next_request(agent), stated):
                raise


async def _reply(agent: Agent, model: Model, last: bool) -> Reply:
    record, tells = agent.record, 0

    def build() -> Request:
        # Called with the stream slot in hand, so that a tell that came during the wait is in this request.
        nonlocal tells
        agent.draft.clear()
        _read_mail(agent)
        agent.listening = agent.listening and not last
        agent.call_taint, tells = record.taint, len(record.task.unread)
        return evolve(next_request(agent), may_call=not last)

    def on_text(text: str) -> None:
        nonlocal tells
        if tells:
            agent.emit(Delivered(agent.run, tells))
            tells = 0
        if text:
            agent.draft.append(text)
            agent.world.emit(Streamed(agent.run, text))

    reply = await send(agent, model, build, on_text, sent_before=_sent_before(agent))
    on_text("")
    agent.draft.clear()
    if last or len({call.id for call in reply.message.calls}) < len(reply.message.calls):
        reply = evolve(reply, message=evolve(reply.message, calls=() if last else _told_apart(reply.message.calls)))
    agent.emit(Replied(agent.run, reply.message, reply.usage))
    return reply


def _told_apart(calls: tuple[Call, ...]) -> tuple[Call, ...]:
    """The built-in providers see to this, but a program's own `Model` may not."""
    taken: set[str] = set()
    return tuple(evolve(call, id=claim_id(call.id, taken)) for call in calls)


def _sent_before(agent: Agent) -> int:
    record = agent.record
    if record.usage or not record.measured:
        return record.usage.input if record.usage else 0
    return size(evolve(next_request(agent), messages=record.history[: record.measured - 1]))


def _read_mail(agent: Agent) -> None:
    agent.hear_notes()
    if ready := agent.handles.take_unannounced():
        agent.note(f"Report ready, for instance_report: {labels(ready)}.")
    for tell in agent.actor.mailbox.take(Tell):
        text = tell.text if agent.role.faces_user else f"Message from {tell.by}: {tell.text}"
        agent.hear(text, tell.origin, tell.taint)
