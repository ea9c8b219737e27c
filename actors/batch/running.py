"""Handing out a batch's tasks, within its cost, and taking in their results."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Protocol

import trio
from attrs import define, evolve, frozen

from ivralo.actors.batch.orders import BatchOrder, BatchResult, run_task, unrun
from ivralo.actors.batch.results import Results
from ivralo.actors.record.archive import Archive
from ivralo.actors.settings import find_home
from ivralo.runtime.models.messages import Json
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.store.transfer import import_session


class Runner(Protocol):
    @property
    def room(self) -> int:
        """How many tasks may be under way at once."""

    async def run(self, order: BatchOrder) -> BatchResult:
        """What it raises ends the whole batch."""


@frozen
class LocalRunner:
    room: int

    async def run(self, order: BatchOrder) -> BatchResult:
        """Once cancelled, the task ends with this process."""
        try:
            unlimited = trio.CapacityLimiter(1)
            return await trio.to_thread.run_sync(run_task, order, None, abandon_on_cancel=True, limiter=unlimited)
        except OSError as error:
            return unrun(str(error))


@define
class Batch:
    results: Results
    runner: Runner
    left: int
    """The tasks that have not been started."""
    max_cost: float | None
    task_cost: float
    """The most that the settings let one turn cost."""
    on_result: Callable[[Json], None]
    running: int = 0
    _promised: float = 0.0

    async def run(self, orders: Iterable[BatchOrder]) -> None:
        changed = trio.lowlevel.ParkingLot()

        async def run_one(order: BatchOrder, promised: float) -> None:
            result = await self.runner.run(order)
            if result.session:
                result = evolve(
                    result, fields=result.fields | {"session": import_session(archive.store, result.session)}
                )
            self.running -= 1
            self._promised -= promised
            self.on_result(self.results.add(order.task.id, result))
            changed.unpark_all()

        with closing(Archive(find_home())) as archive:
            async with open_nursery() as nursery:
                for order in orders:
                    while self.running >= self.runner.room or (self.running and self._share() <= 0):
                        await changed.park()
                    share, self.left = self._share(), self.left - 1
                    if share <= 0:
                        reason = f"it was not started: the batch has reached --max-cost {self.max_cost:g}"
                        self.on_result(self.results.add(order.task.id, unrun(reason, "limit")))
                        continue
                    if share < math.inf:
                        order = evolve(order, flags=order.flags | {"max_cost": share})
                    promised = share if share < math.inf else 0
                    self.running += 1
                    self._promised += promised
                    nursery.start_soon(run_one, order, promised)

    def _share(self) -> float:
        """The most that the next task may cost: a part of what is left, as tasks cannot see each other's spending."""
        if self.max_cost is None:
            return math.inf
        free = round(self.max_cost - self.results.dollars - self._promised, 9)
        return min(self.task_cost, free / max(1, min(self.left, self.runner.room - self.running)))
