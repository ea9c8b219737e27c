"""Things that are opened on first use and closed with their owner."""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar, cast

import trio

from ivralo.runtime.errors import Problem, sole

T = TypeVar("T")


class _Held:
    def __init__(self) -> None:
        self.ready = trio.Event()
        self.closed = trio.Event()
        self.scope = trio.CancelScope()
        self.value: Any = None
        self.error: BaseException | None = None


class Resources:
    """Each resource lives in a task of its own, so the caller that first needs it can be cancelled without harm.

    A resource is closed by cancellation: its clean-up must shield itself.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._held: dict[Hashable, _Held] = {}

    async def get(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """The resource under `key`. One that failed, on opening or later, is opened anew."""
        if (held := self._held.get(key)) is None:
            held = self._held[key] = _Held()
            self._nursery.start_soon(self._hold, key, held, opener)
        if not held.ready.is_set():
            await held.ready.wait()
        if held.error:
            raise held.error
        return cast(T, held.value)

    def close(self, key: Hashable) -> None:
        """Begin to close the resource under `key`, if there is one. The next `get` opens it anew."""
        if held := self._held.pop(key, None):
            held.scope.cancel()

    async def close_and_wait(self, key: Hashable) -> None:
        if held := self._held.get(key):
            self.close(key)
            await held.closed.wait()

    async def _hold(self, key: Hashable, held: _Held, opener: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        try:
            with held.scope:
                async with opener() as held.value:
                    held.ready.set()
                    await trio.sleep_forever()
        except Exception as error:
            held.error = sole(error)
        finally:
            held.error = held.error or Problem("it was closed with its owner")
            if self._held.get(key) is held:
                del self._held[key]
            held.ready.set()
            held.closed.set()


@asynccontextmanager
async def open_resources() -> AsyncIterator[Resources]:
    async with open_nursery() as nursery:
        yield Resources(nursery)
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that raises a lone error as itself, so that `except Problem` works around it."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        error = sole(group)
    else:
        return
    raise error
