"""Several coders on one brief, under one handle. The instance that holds the handle has no model: it only judges."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio
from attrs import Factory, define, evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.instance import Work, start
from ivralo.actors.agent.lifecycle import child_nursery, create_agent
from ivralo.actors.agent.messages import Tell
from ivralo.actors.coding.checks import Trial
from ivralo.actors.coding.coder import Coding
from ivralo.actors.coding.workplace import remark, retire
from ivralo.actors.events import Attempted, Delivered, Reported
from ivralo.actors.policy.grants import Narrowed
from ivralo.actors.record.report import Ending
from ivralo.runtime.actor import Stop
from ivralo.runtime.git import worktrees
from ivralo.runtime.git.patches import Patch
from ivralo.runtime.text import listed


@define(eq=False)
class Contest:
    """Runs the attempts side by side. The first whose patch is proved wins, and the others are stopped."""

    codings: Sequence[Coding]
    held: Narrowed
    _winner: Agent | None = None
    _working: list[Agent] = Factory(list)
    _second_best: dict[Agent, tuple[bool, bool]] = Factory(dict)
    """Those that passed, and whether each lacks a proof and changes existing tests. The best wins if no other does."""
    _decided: trio.Event = Factory(trio.Event)
    _reports: list[Reported] = Factory(list)

    async def __call__(self, judge: Agent, work: Work) -> Ending:
        judge.absorb(work.taint)
        desk = judge.world.handles[judge.who.handle or 0].desk
        try:
            async with child_nursery(judge):
                for number, coding in enumerate(self.codings, 1):
                    coding.desk, coding.wins = desk, self._wins
                    attempt = create_agent(
                        judge, judge.specialist, self.held, "attempt", f"{judge.who.label} attempt {number}"
                    )
                    self._working.append(attempt)
                    start(attempt, evolve(work, call="", workplace=coding), partial(self._reported, judge, attempt))
                judge.wait_on("its attempts", "work")
                while self._working:
                    with judge.actor.mailbox.until(Tell):
                        await self._working[0].actor.collect()
                    self._pass_on_tells(judge)
            await self._drop_the_losers(judge)
        finally:
            if kept := [one.kept for one in self._reports if one.kept and Path(one.kept).exists()]:
                remark(judge, f"Worktrees kept: {listed(kept)}")
        return Ending("done")

    async def _wins(self, attempt: Agent, patch: Patch, trial: Trial) -> bool:
        if self._winner is None and trial.passed and patch.names:
            if any(flaws := (trial.proof != "proved", bool(attempt.record.task.tests_changed))):
                self._second_best[attempt] = flaws
                self._fall_back_to_second_best()
                attempt.wait_on("the other attempts")
                await self._decided.wait()
            else:
                self._declare_winner(attempt)
        return self._winner is attempt

    def _declare_winner(self, winner: Agent) -> None:
        self._winner = winner
        self._decided.set()
        for other in self._working:
            if other is not winner:
                other.actor.stop(Stop(f"the win of {winner.name}"))

    def _fall_back_to_second_best(self) -> None:
        waiting = [one for one in self._second_best if one in self._working]
        if self._winner is None and waiting and len(waiting) == len(self._working):
            self._declare_winner(min(waiting, key=self._second_best.__getitem__))

    def _reported(self, judge: Agent, attempt: Agent, report: Reported) -> None:
        self._working.remove(attempt)
        self._reports.append(report)
        if attempt is self._winner or self._winner is None:  # Its words may be the ones in the report.
            judge.absorb(report.taint)
        judge.emit(Attempted(judge.run, report, attempt is self._winner))
        self._fall_back_to_second_best()

    def _pass_on_tells(self, judge: Agent) -> None:
        for tell in judge.actor.mailbox.take(Tell):
            heard = [attempt.tell(tell) for attempt in self._working]
            judge.emit(Delivered(judge.run, 1))
            if not any(heard):
                remark(judge, f"Undelivered: {tell.text}")

    async def _drop_the_losers(self, judge: Agent) -> None:
        """Remove the losers' worktrees if the winner's patch has landed."""
        home, winner = judge.world.home, self._winner
        if not (winner and winner.record.task.landed):
            return
        for report in self._reports:
            kept = worktrees.find_worktree(Path(report.kept), home) if report.kept else None
            if kept and report.run != winner.run and await retire(judge, kept):
                remark(judge, f"The files of {report.label} are at {kept.ref}")
