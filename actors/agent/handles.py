"""Handles: all that an opener keeps of its instances. They outlive the agents, whose histories are let go.

Each has a desk, where a coder's finished work waits for its reviewers, and they for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import trio
from attrs import Factory, define, frozen

from ivralo.actors.events import Closed, Event, Instance, Reported, RunStarted, Status
from ivralo.actors.policy.grants import CODING
from ivralo.runtime.actor import Task
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.text import listed


@frozen
class Submission:
    run: str
    """The coder's, or that of the winning attempt."""
    checkout: Checkout
    tree: str


@define(eq=False)
class Review:
    task: Task[Reported]
    tree: str | None = None
    """What it was given to read. None until it starts."""


@define(eq=False)
class Desk:
    """A coder's submitted work and the reviews of it."""

    submission: Submission | None = None
    """Set while the coder's files stay as they are."""
    reviews: list[Review] = Factory(list)
    closed: bool = False
    on_close: list[Callable[[], None]] = Factory(list)
    _waiting: trio.lowlevel.ParkingLot = Factory(trio.lowlevel.ParkingLot)
    _asking: trio.CancelScope | None = None

    @property
    def under_review(self) -> list[Review]:
        return [review for review in self.reviews if not review.task.finished]

    def join(self, review: Review) -> None:
        self.reviews.append(review)
        if self._asking:
            self._asking.cancel()

    def submit(self, submission: Submission) -> None:
        self.submission = submission
        self._waiting.unpark_all()

    def close(self) -> None:
        self.submission, self.closed = None, True
        for callback in self.on_close:
            callback()
        self.on_close, self.reviews = [], []
        self._waiting.unpark_all()

    async def submitted(self) -> Submission | None:
        """Wait for the coder to submit its work. None once it has reported."""
        while not (self.submission or self.closed):
            await self._waiting.park()
        return self.submission

    @contextmanager
    def until_reviewed_anew(self) -> Iterator[None]:
        """A block that is left as soon as a review is under way."""
        with trio.CancelScope() as self._asking:
            if self.under_review:
                self._asking.cancel()
            yield


@define(eq=False)
class Handle:
    number: int
    who: RunStarted
    task: Task[Any] | None
    """None once it has reported."""
    status: Status | None = None
    kept: str | None = None
    report: Reported | None = None
    """None again once it is collected: the store has it."""
    fate: str | None = None
    """How it was closed, for people. None while it is open."""
    was_collected: bool = False
    stands_for: str | None = None
    desk: Desk = Factory(Desk)

    @property
    def is_coder(self) -> bool:
        return bool(CODING.intersection(self.who.grants))

    def view(self) -> Instance:
        fate = self.fate or ("report ready" if self.status else "working")
        who = self.who
        return Instance(self.number, who.run, who.specialist, who.label, self.status or "working", fate, self.kept)

    def close(self, fate: str, emit: Callable[[Event], None], *, collected: bool = False) -> None:
        """Record how it was closed. Only the first call counts."""
        if self.fate is None:
            self.fate, self.was_collected = fate, collected
            emit(Closed(self.who.run, fate, collected))

    async def wait(self) -> None:
        if self.task:
            await self.task.collect()


def labels(handles: Iterable[Handle]) -> str:
    return listed([handle.who.label for handle in handles])


class Handles:
    """The handles that one opener holds, and which of their reports are ready or collected."""

    def __init__(self) -> None:
        self.all: dict[int, Handle] = {}
        self.uncollected: dict[int, Handle] = {}
        self._ready: dict[int, Handle] = {}
        self._unannounced: dict[int, Handle] = {}
        self._waiters = trio.lowlevel.ParkingLot()
        """They are calls of one reply, and leave together or not at all, so waking one for each report is enough."""

    def add(self, handle: Handle) -> None:
        self.all[handle.number] = self.uncollected[handle.number] = handle

    def find(self, name: int | str) -> Handle:
        digits = str(name).lower().rpartition("instance")[2].strip(" #")
        if digits.isdecimal() and len(digits) < 10 and (handle := self.all.get(int(digits))):
            return handle
        yours = ", ".join(map(str, self.uncollected or list(self.all)[-20:]))
        raise Problem(f"you hold no handle {name!r:.40}. " + (f"Yours: {yours}" if yours else "You opened no instance"))

    def coder(self, name: str) -> Handle:
        """The one that a `base` names."""
        coders = [str(handle.number) for handle in self.all.values() if handle.is_coder]
        with suppress(Problem):
            if (handle := self.find(coders[-1] if name == "last" and coders else name)).is_coder:
                return handle
        yours = (
            f'"last" or the handle of one of your coders: {listed(coders[-20:])}'
            if coders
            else "a coder's handle, once you have one"
        )
        raise Problem(f'base is {name!r:.40}, and must be "head", "workspace" or {yours}')

    def reported(self, handle: Handle, report: Reported) -> None:
        handle.task, handle.status, handle.kept, handle.report = None, report.status, report.kept, report
        handle.stands_for = report.stands_for
        handle.desk.close()
        self.mark_ready(handle)

    def mark_ready(self, handle: Handle) -> None:
        self._ready[handle.number] = self._unannounced[handle.number] = handle
        self._waiters.unpark()

    def collected(self, handle: Handle) -> None:
        handle.report = None
        for waiting in (self.uncollected, self._ready, self._unannounced):
            waiting.pop(handle.number, None)
        if not self.uncollected:
            self._waiters.unpark_all()

    def first_ready(self) -> Handle | None:
        return next(iter(self._ready.values()), None)

    async def wait_for_any(self) -> None:
        while self.uncollected and not self._ready:
            await self._waiters.park()

    def take_unannounced(self) -> list[Handle]:
        taken, self._unannounced = list(self._unannounced.values()), {}
        return taken
