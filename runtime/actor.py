"""Actors on Trio: a mailbox, a cancel scope and exactly one final reply.

An actor started in a nursery that another actor opened is stopped with it, so stopping cascades by construction.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import trio
from attrs import frozen

M = TypeVar("M")
K = TypeVar("K")
R = TypeVar("R")
T = TypeVar("T")


@frozen
class Stop:
    by: str
    failure: str = ""
    """What went wrong, if the work is stopped for that."""


@frozen
class Crash:
    error: Exception


class Mailbox(Generic[M]):
    """Messages in the order of posting, read by kind."""

    def __init__(self) -> None:
        self._messages: list[M] = []
        self._watchers: dict[trio.CancelScope, type] = {}
        self.closed = False

    def post(self, message: M) -> bool:
        """False if the mailbox is closed: a message is either kept or refused."""
        if self.closed:
            return False
        self._messages.append(message)
        for scope, kind in self._watchers.items():
            if isinstance(message, kind):
                scope.cancel()
        return True

    def holds(self, kind: type) -> bool:
        return any(isinstance(message, kind) for message in self._messages)

    def count(self, kind: type) -> int:
        return sum(isinstance(message, kind) for message in self._messages)

    def first(self, kind: type[K]) -> K | None:
        return next((message for message in self._messages if isinstance(message, kind)), None)

    def take(self, kind: type[K]) -> list[K]:
        taken = [message for message in self._messages if isinstance(message, kind)]
        self._messages = [message for message in self._messages if not isinstance(message, kind)]
        return list(taken)

    @contextmanager
    def until(self, kind: type) -> Iterator[trio.CancelScope]:
        """A block that is left as soon as a message of this kind is there."""
        with trio.CancelScope() as scope:
            if self.holds(kind):
                scope.cancel()
            self._watchers[scope] = kind
            try:
                yield scope
            finally:
                del self._watchers[scope]

    async def receive(self, kind: type[K]) -> K:
        while True:
            for index, message in enumerate(self._messages):
                if isinstance(message, kind):
                    del self._messages[index]
                    return message
            with self.until(kind):
                await trio.sleep_forever()


class Task(Generic[R]):
    """Work that can be stopped, even before it starts, and that gives one reply however it ends."""

    def __init__(self, within: Task[Any] | None = None) -> None:
        self._within = within
        self._scope = trio.CancelScope()
        self._stop: Stop | None = None
        self._replied = trio.Event()
        self._reply: R
        self._error: Exception | None = None

    @property
    def stopped(self) -> Stop | None:
        """The stop that reached it, directly or through what it runs within."""
        return self._stop or (self._within.stopped if self._within else None)

    @property
    def finished(self) -> bool:
        return self._replied.is_set()

    def stop(self, stop: Stop) -> None:
        self._stop = self.stopped or stop
        self._scope.cancel()

    async def run(self, body: Callable[[], Awaitable[T]], conclude: Callable[[T | Stop | Crash], R]) -> None:
        """A failure of `body` goes to `conclude` and no further, so it never touches a sibling.

        A failure of `conclude` takes the place of the reply: `collect` raises it.
        """
        endings: list[T | Crash] = []
        try:
            with self._scope:
                try:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    endings.append(await body())
                except* Exception as errors:
                    endings.append(Crash(errors))
        finally:
            # Synchronous, so that no cancellation can come between the end and the reply.
            try:
                self._reply = conclude(endings[0] if endings else self.stopped or Stop("the end of the session"))
            except Exception as error:
                self._error = error
            finally:
                self._replied.set()

    def reply(self, reply: R) -> None:
        """End it. Only work that will never run needs this from outside."""
        self._reply = reply
        self._replied.set()

    async def collect(self) -> R:
        """The reply is latched: a caller that is cancelled here loses nothing, and may ask again."""
        if not self.finished:
            await self._replied.wait()
        if self._error:
            raise self._error
        return self._reply


class Actor(Task[R], Generic[M, R]):
    def __init__(self, within: Task[Any] | None = None) -> None:
        super().__init__(within)
        self.mailbox: Mailbox[M] = Mailbox()

    def stop(self, stop: Stop) -> None:
        self.mailbox.closed = True
        super().stop(stop)

    def spawn(
        self, nursery: trio.Nursery, body: Callable[[], Awaitable[T]], conclude: Callable[[T | Stop | Crash], R]
    ) -> None:
        """Has no checkpoint, so the caller can register the actor in the same breath."""

        def close_and_conclude(ending: T | Stop | Crash) -> R:
            self.mailbox.closed = True
            return conclude(ending)

        nursery.start_soon(self.run, body, close_and_conclude)
