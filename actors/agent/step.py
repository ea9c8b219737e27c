"""One step of an agent: read the mail, make room if need be, and get the model's reply."""

from contextlib import suppress

from attrs import evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.compaction import LARGE_REQUEST, compact, learn_window, near_window, window_used
from ivralo.actors.agent.expansion import admit_message
from ivralo.actors.agent.handles import labels
from ivralo.actors.agent.messages import Tell
from ivralo.actors.agent.prompt import fit_to_model, model_of, next_request, opening_request
from ivralo.actors.agent.requests import Doubted, send, withdraw
from ivralo.actors.events import Delivered, Notice, Replied, Streamed
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.models.history import claim_id
from ivralo.runtime.models.messages import Call, Model, ModelError, Overflow, Reply, Request, Unexplained
from ivralo.runtime.models.sizes import message_size, size

MOST_OVERFLOWS = 3
SHORT_REPLY = 1000
"""Tokens. No server's limit on output is this low, so it was the window that cut a shorter reply."""


async def model_step(agent: Agent, *, last: bool = False) -> Reply:
    """Get the model's next reply, compacting the history whenever it does not fit.

    After a `last` request the agent calls nothing and reads no more mail.
    """
    models, overflows, guessed = agent.world.models, 0, False
    while True:
        model = await model_of(agent)
        if agent.role.faces_user:
            await _hear_user(agent)
        if not (models.window(model) or models.tariffs.has_read(model.name)) and _is_large(agent, LARGE_REQUEST // 2):
            await in_thread(models.tariffs.read_table, model.name)
            if models.window(model):
                agent.opening = None
                continue
        if near_window(agent, next_request(agent), models.window(model)):
            await compact(agent, model, next_request(agent))
        try:
            reply = await _reply(agent, model, last, doubts=not guessed)
        except Doubted:
            await _shrink_on_a_guess(agent, model)
            guessed = True
        except Overflow as overflow:
            overflows += 1
            if overflows > MOST_OVERFLOWS or not await _shrink(
                agent, model, overflow.window if overflows == 1 else None
            ):
                raise
        except Unexplained:
            if guessed or not await _shrink_on_a_guess(agent, model):
                raise
            guessed = True
        else:
            full = _filled_window(reply, models.window(model))
            if full and (overflows := overflows + 1) <= MOST_OVERFLOWS and await _shrink(agent, model, None):
                withdraw(agent, "the window filled up during the reply")
            elif _looks_cut_by_window(reply) and not guessed and await _shrink_on_a_guess(agent, model):
                guessed = True
                withdraw(agent, "the reply was cut short")
            else:
                agent.draft.clear()
                agent.emit(Replied(agent.run, reply.message, reply.usage))
                return reply


def _is_large(agent: Agent, tokens: int) -> bool:
    return window_used(agent, request := next_request(agent)) > tokens or size(request) > tokens


def _filled_window(reply: Reply, window: int | None) -> bool:
    usage = reply.usage
    at_its_end = usage and window and usage.total >= window * 0.95 and usage.input > usage.output
    return reply.window_full or bool(reply.cut and at_its_end)


def _looks_cut_by_window(reply: Reply) -> bool:
    return reply.cut and (reply.usage.output if reply.usage else message_size(reply.message)) < SHORT_REPLY


async def _shrink(agent: Agent, model: Model, stated: int | None) -> bool:
    """Make the next request smaller. The lists in the system prompt shrink with the window, as does the history."""
    refused = next_request(agent)
    window = learn_window(agent, model, refused, stated)
    before = agent.opening
    await fit_to_model(agent)
    agent.opening = opening_request(agent, agent.world.models.window(model))
    return await compact(agent, model, next_request(agent), window) or agent.opening != before


async def _shrink_on_a_guess(agent: Agent, model: Model) -> bool:
    """Compact a large request whose failure its length may explain. As that is a guess, no window is learnt."""
    if not _is_large(agent, LARGE_REQUEST):
        return False
    request = next_request(agent)
    with suppress(ModelError):  # The first refusal is the one to tell.
        return await compact(agent, model, request, size(request) * 3 // 4)
    return False


async def _reply(agent: Agent, model: Model, last: bool, doubts: bool) -> Reply:
    record, tells = agent.record, 0

    def build() -> Request:
        # Called with the stream slot in hand, so that a tell that came during the wait is in this request.
        nonlocal tells
        agent.draft.clear()
        _read_mail(agent)
        agent.listening = agent.listening and not last
        agent.call_taint, tells = record.taint, len(record.task.unread) - agent.actor.mailbox.count(Tell)
        return evolve(next_request(agent), may_call=not last)

    def on_text(text: str) -> None:
        nonlocal tells
        if tells:
            agent.emit(Delivered(agent.run, tells))
            tells = 0
        if text:
            agent.draft.append(text)
            agent.world.emit(Streamed(agent.run, text))

    reply = await send(agent, model, build, on_text, sent_before=_sent_before(agent), doubts=doubts)
    on_text("")
    if last or len({call.id for call in reply.message.calls}) < len(reply.message.calls):
        reply = evolve(
            reply, message=evolve(reply.message, calls=() if last else _with_unique_ids(reply.message.calls))
        )
    return reply


def _with_unique_ids(calls: tuple[Call, ...]) -> tuple[Call, ...]:
    """Give each call an id of its own. The built-in providers do, but a program's own `Model` may not."""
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
    for tell in () if agent.role.faces_user else agent.actor.mailbox.take(Tell):
        agent.hear(f"Message from {tell.by}: {tell.text}", tell.origin, tell.taint, images=tell.images)


async def _hear_user(main: Agent) -> None:
    """Read what the user typed during the turn. It is apart from other mail, as hooks and attachments take time."""
    while main.actor.mailbox.holds(Tell):
        main.hear_notes()
        tell = await main.actor.mailbox.receive(Tell)
        main.hear(tell.text, tell.origin, tell.taint, images=tell.images)
        if objection := await admit_message(main, tell.text, tell.wording):
            main.world.emit(Notice(main.run, objection))
            main.note("A hook blocked a message from the user.")
