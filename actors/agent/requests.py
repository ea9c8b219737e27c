"""Sending a request: the shared backoff, a stream slot, and the charge to the turn."""

from collections.abc import Callable
from typing import Literal

import trio

from ivralo.actors.agent.agent import Agent
from ivralo.actors.events import UNKNOWN_COST, Notice, Reasoned, RequestEnded, RequestStarted, Retrying
from ivralo.actors.policy.budget import OverCost
from ivralo.runtime.models.messages import (
    Aside,
    Connection,
    Empty,
    Model,
    Omission,
    Reasoning,
    Reply,
    Request,
    Result,
    Transient,
    Usage,
    ignore,
)
from ivralo.runtime.models.sizes import message_size, size
from ivralo.runtime.promptly import promptly

Purpose = Literal["step", "summary"]


class Doubted(Exception):
    """A request has failed twice in a way that its length may explain."""


async def send(
    agent: Agent,
    model: Model,
    build: Callable[[], Request],
    on_text: Callable[[str], None] = ignore,
    sent_before: int = 0,
    purpose: Purpose = "step",
    doubts: bool = False,
) -> Reply:
    """Waits out passing failures, and asks once more after an empty reply. With `doubts`, it may raise `Doubted`."""
    world = agent.world
    backoff, failures = world.models.backoff(model), 0

    async def attempt() -> Reply:
        nonlocal failures
        try:
            return await request_once()
        except Transient as error:
            failures = failures + 1 if error.doubtful else 0
            if doubts and failures == 2:
                notify(str(error), 0)
                raise Doubted from None
            raise

    async def request_once() -> Reply:
        if not world.streams.available_tokens:
            agent.wait_on("a free stream")
        await world.wait_for_room()
        # The slot is held for the request alone, or parents that wait would starve their children.
        async with promptly(world.streams), world.models.connection(model) as connection:
            await backoff.wait(notify)
            if agent.budget.over_cost and agent.task and not agent.summing_up:
                raise OverCost
            agent.wait_on("the model", "model")
            reply = await _charged(agent, model, connection, request := build(), on_text, purpose)
        usage = reply.usage or _estimate(request, reply)
        agent.budget.tokens += usage.total - min(usage.input, sent_before)
        await trio.lowlevel.cancel_shielded_checkpoint()  # A program's own model may never yield.
        return reply

    def notify(reason: str, seconds: float) -> None:
        withdraw(agent, reason, seconds)

    try:
        return await backoff.persist(attempt, notify)
    except Empty:
        notify(f"{model.name}: the reply was empty", 0)
    try:
        return await backoff.persist(attempt, notify)
    except Empty as empty:
        if empty.reply and purpose == "step" and isinstance(agent.record.history[-1], Result):
            return empty.reply
        raise


def withdraw(agent: Agent, reason: str, seconds: float = 0) -> None:
    """What has streamed does not count, and the request will be sent again."""
    agent.draft.clear()
    agent.world.emit(Retrying(agent.run, reason, seconds))


async def _charged(
    agent: Agent,
    model: Model,
    connection: Connection,
    request: Request,
    on_text: Callable[[str], None],
    purpose: Purpose,
) -> Reply:
    """One attempt. However it ends, what the server reported is paid for."""
    world, tariffs, began = agent.world, agent.world.models.tariffs, trio.current_time()
    usage: Usage | None = None
    reply: Reply | None = None
    status: Literal["ok", "error", "stopped"] = "stopped"

    def show(text: str) -> None:
        if not text:
            tariffs.prefetch(model.name)
        on_text(text)

    def note(aside: Aside) -> None:
        nonlocal usage
        match aside:
            case Usage():
                usage = aside
            case Reasoning() if purpose == "step" and aside.text:
                world.emit(Reasoned(agent.run, aside.text))
            case Omission():
                world.emit(Notice(agent.run, aside.text))

    world.emit(RequestStarted(agent.run, model.name, purpose))
    try:
        reply = await connection.complete(request, show, note)
        status, usage = "ok", reply.usage
        return reply
    except Exception:
        status = "error"
        raise
    finally:
        cost = tariffs.cost(model.name, usage or (_estimate(request, reply) if reply else Usage()))
        agent.budget.dollars += cost.dollars
        shown = UNKNOWN_COST if cost.dollars and not usage else cost
        agent.emit(RequestEnded(agent.run, model.name, purpose, status, trio.current_time() - began, usage, shown))


def _estimate(request: Request, reply: Reply) -> Usage:
    """A server that reports no usage is charged this, so that the limits still end a runaway."""
    return Usage(size(request), message_size(reply.message))
