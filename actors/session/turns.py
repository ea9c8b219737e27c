"""Giving the main agent its work, one turn or errand at a time, and summing up each turn."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import trio
from attrs import evolve

from ivralo.actors import events as e
from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.messages import USER, Assignment, Errand, Wording
from ivralo.actors.policy.budget import Budget
from ivralo.actors.record.report import changed_files, proof_of
from ivralo.actors.record.summary import Tally
from ivralo.runtime.actor import Crash, Stop, Task
from ivralo.runtime.errors import Problem, sole
from ivralo.runtime.models.messages import Image

T = TypeVar("T")


class Turns:
    """Posts a session's turns and errands to the main agent. One that comes while another runs is refused."""

    def __init__(self, main: Agent, announced: bool) -> None:
        self.main, self.world = main, main.world
        self.busy = False
        self.latest_failed = False
        self._announced = announced
        self._tally = Tally(lambda run: self.world.agents[run].who)
        self.world.followers.append(self._tally)

    async def run(self, prompt: str, images: Sequence[Image], last: bool, wording: Wording) -> e.TurnEnded:
        """Run one turn. `TurnEnded` is emitted even if the caller is cancelled."""
        with self._alone():
            began, task = trio.current_time(), Task[e.Reported](self.main.actor)
            self.world.archive.touch(self.main.run, self.main.checkout.workspace, prompt)
            budget = Budget(self.world.settings.limits)
            self.main.actor.mailbox.post(Assignment(task, prompt, budget, last=last, images=images, wording=wording))
            try:
                await task.collect()
            finally:
                task.stop(Stop(USER))
                with trio.CancelScope(shield=True):
                    report = await task.collect()
                    if last:
                        await self._end_all(task.stopped if report.status == "stopped" else None)
                for text in report.undelivered:
                    self._retract(text)
                summary = self._with_own_check(self._summary(began))
                ended = e.TurnEnded(
                    self.main.run, report.status, report.reason, report.answer, summary, report.undelivered
                )
                self.main.emit(ended := self._with_failure(ended))
                self.latest_failed = ended.status == "failed"
            return self._with_failure(ended)

    async def errand(self, work: Callable[[], Awaitable[T]]) -> T:
        """Have the main agent do `work` between turns. Cancelling stops it."""
        with self._alone():
            task = Task[T | Stop | Crash](self.main.actor)
            self.main.actor.mailbox.post(Errand(task, work))
            try:
                result = await task.collect()
            finally:
                task.stop(Stop(USER))
                with trio.CancelScope(shield=True):
                    await task.collect()
        if isinstance(result, Crash):
            raise sole(result.error)
        if isinstance(result, Stop):
            raise Problem("this session has ended")
        return result

    def retract(self, text: str) -> bool:
        with self._alone():
            return self._retract(text)

    async def end(self) -> e.Summary:
        began = trio.current_time()
        await self._end_all(None)
        return self._summary(began)

    def announce(self) -> None:
        """Store the start of the main agent's run, once. A session that does nothing stores none."""
        if not self._announced:
            self._announced = True
            self.main.emit(self.main.who)

    def _with_own_check(self, summary: e.Summary) -> e.Summary:
        verdicts = list(self.main.record.task.checks.values())
        if not self.world.check or (self.world.attended and not verdicts):
            return summary
        caveats = tuple(caveat for one in verdicts for caveat in one.caveats)
        caveats += ("Files kept changing while the check ran",) * any(one.stale for one in verdicts)
        summary = evolve(summary, check="failed", tests_changed=changed_files(verdicts), caveats=caveats)
        if not verdicts or any(one.stale for one in verdicts):
            return summary
        return evolve(
            summary, check="passed" if all(one.passed for one in verdicts) else "failed", proof=proof_of(verdicts)
        )

    def _summary(self, began: float) -> e.Summary:
        every = (handle.view() for handle in self.world.handles.values())
        return self._tally.take(
            trio.current_time() - began, every, [handle.view() for handle in self.world.open_handles()]
        )

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Reserve the main agent for the block, or raise `Problem` if it cannot take work."""
        if self.busy:
            raise Problem("a turn is running: wait for it, steer it or interrupt it")
        if self.main.actor.stopped or self.main.actor.finished:
            raise Problem("this session has ended")
        self.world.writer.flush()
        if self.world.writer.fault:
            raise self.world.writer.fault
        self.world.early_notices, self.world.failure = None, ""
        self.announce()
        self.busy = True
        try:
            yield
        finally:
            self.busy = False
            self.world.models.step_ended(self.main.run)

    def _with_failure(self, ended: e.TurnEnded) -> e.TurnEnded:
        """Mark the turn as failed if one of its last events met an error, which came too late to stop it."""
        failed = self.world.failure and ended.status != "failed"
        return evolve(ended, status="failed", reason=self.world.failure) if failed else ended

    def _retract(self, text: str) -> bool:
        if found := self.main.record.awaiting_reply(text) is not None:
            self.main.emit(e.Retracted(self.main.run, text))
        return found

    async def _end_all(self, stop: Stop | None) -> None:
        self.main.actor.stop(stop or Stop("the end of the session"))
        await self.main.actor.collect()
