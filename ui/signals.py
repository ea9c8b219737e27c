"""The signals that end a command which runs unattended."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import trio

from ivralo.runtime.resources import open_nursery

T = TypeVar("T")


def ending_signals() -> AbstractContextManager[AsyncIterator[int]]:
    # A signal that the caller ignores, as nohup does, stays ignored.
    caught = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) is not signal.SIG_IGN]
    return trio.open_signal_receiver(signal.SIGINT, *caught)


async def until_signalled(work: Callable[[], Awaitable[T]]) -> T | None:
    """None if a signal cancelled it."""
    with ending_signals() as signals:
        async with open_nursery() as nursery:

            async def end_on_signal() -> None:
                await anext(signals)
                nursery.cancel_scope.cancel()

            nursery.start_soon(end_on_signal)
            result = await work()
            nursery.cancel_scope.cancel()
            return result
    return None
