"""Where a coder's finished work waits for its reviewers, and they for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio
from attrs import Factory, define, frozen

from ivralo.actors.events import Reported
from ivralo.runtime.actor import Task
from ivralo.runtime.git.checkout import Checkout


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
    """A coder's submitted work and the reviews of it. Each handle has one."""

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
