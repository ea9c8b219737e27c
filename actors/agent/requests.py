"""Sending a request: the shared backoff, a stream slot, and the charge to the turn."""

from collections.abc import Callable
from typing import Literal

import trio

from ivralo.actors.agent.agent import Agent
from ivralo.actors.events import RequestEnded, RequestStarted, Retrying
from ivralo.runtime.models.messages import Model, Reply, Request, Usage
from ivralo.runtime.models.sizes import message_size, size


async def send(
    agent: Agent,
    model: Model,
    build: Callable[[], Request],
    on_text: Callable[[str], None] = lambda _: None,
    sent_before: int = 0,
    purpose: Literal["step", "summary"] = "step",
) -> Reply:
    world = agent.world
    backoff = world.models.backoff(model)

    async def attempt() -> Reply:
        if not world.streams.available_tokens:
            agent.wait_on("a free stream")
        await world.wait_for_room()
        # The slot is held for the request alone, or parents that wait would starve their children.
        async with world.streams, world.models.connection(model) as connection:
            await backoff.wait(notify)
            agent.wait_on("the model")
            request = build()
            began, usage = trio.current_time(), None
            status: Literal["ok", "error", "stopped"] = "stopped"
            world.emit(RequestStarted(agent.run, model.name, purpose))
            try:
                reply = await connection.complete(request, on_text)
                status, usage = "ok", reply.usage
            except Exception:
                status = "error"
                raise
            finally:
                world.emit(RequestEnded(agent.run, model.name, purpose, status, trio.current_time() - began, usage))
        # A server that reports no usage is charged an estimate, so that the limit still ends a runaway.
        usage = reply.usage or Usage(size(request), message_size(reply.message))
        agent.budget.tokens += usage.total - min(usage.input, sent_before)
        return reply

    def notify(reason: str, seconds: float) -> None:
        agent.draft.clear()
        world.emit(Retrying(agent.run, reason, seconds))

    return await backoff.persist(attempt, notify)
