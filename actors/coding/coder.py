"""A coder, from its worktree to its patch: checked, reviewed, offered, and landed or sent back.

Instances, nested coders, parallel coders and attempts all go this way.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Literal

from attrs import Factory, define

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.handles import Desk, Handle, Submission
from ivralo.actors.agent.messages import USER, Tell
from ivralo.actors.agent.programs import network_of
from ivralo.actors.coding.checks import MAY_LEAVE, MOST_RETURNS, Checker, Trial, as_stale
from ivralo.actors.coding.landing import Landing, Switched, Unchecked, branch_switch, land, uncarried
from ivralo.actors.coding.offer import bare_request, doubts_about, for_a_person
from ivralo.actors.coding.predecessor import Inherited, carry_on, hear_from, still_marked
from ivralo.actors.coding.workplace import (
    Outcome,
    WorktreePlan,
    ask_about_drivers,
    files_of,
    in_worktree,
    plan_worktree,
    remark,
    retire,
)
from ivralo.actors.events import FilesChanged, Landed, Status, Submitted, WorktreeSettled
from ivralo.actors.policy.dialogs import Answer
from ivralo.actors.policy.gate import said_no
from ivralo.actors.record.report import changed_files
from ivralo.actors.tools.context import Job
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.patches import Patch, gather
from ivralo.runtime.proof.judging import MOST_TRIES
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.text import clip, encodable, listed
from ivralo.runtime.tracebacks import explain

_STORED_DIFF = 200_000
_AFRESH = "Your worktree is as you left it, but your programs have ended, and nothing is staged any more."


@define(eq=False)
class Coding:
    """The `Workplace` of one coder."""

    checker: Checker
    plan: WorktreePlan | None
    """None for a coder that follows another, until that one has reported."""
    follows: Handle | None = None
    desk: Desk = Factory(Desk)
    wins: Callable[[Agent, Patch, Trial], Awaitable[bool]] | None = None
    """For an attempt: whether its patch is the one to offer."""
    _outcome: Outcome = Factory(Outcome)
    _returns: int = 0
    _sent_back: str = ""
    """The tree of the patch that a check last sent back."""
    _answers: list[str] = Factory(list)
    _inherited: Inherited = Factory(Inherited)

    @property
    def opener(self) -> Agent:
        return self.checker.opener

    def bind(self, agent: Agent, desk: Desk) -> None:
        self.desk = desk

    @asynccontextmanager
    async def enter(self, agent: Agent) -> AsyncIterator[str]:
        earlier = await hear_from(agent, self.follows) if self.follows else None
        self.plan = self.plan or await plan_worktree(self.opener, "instance", present=True)
        async with in_worktree(agent, self.plan, self._outcome) as worktree:
            parts = [self._introduction(agent, self.plan)]
            if earlier:
                self._inherited = await carry_on(agent, worktree, earlier)
                self._outcome.refused |= set(earlier.refused if self._inherited.source else ())
                parts.append(self._inherited.note)
            async with open_nursery() as nursery:
                nursery.start_soon(self.checker.take_baselines, agent)
                yield "\n\n".join(parts)
                nursery.cancel_scope.cancel()
            remark(agent, *self.checker.unnoticed.get(agent.run, ()))
            if not self._outcome.settled:
                self.checker.stop_trying_hunks(agent)
            source, settled = self._inherited.source, self._outcome.settled
            if source and settled and not settled.kept and not self._inherited.missing:
                await retire(agent, source)

    async def hand_back(self, agent: Agent, status: Status) -> bool:
        """Check and offer the patch. True if the coder was sent back. A failure here is only a remark in its report."""
        worktree = agent.worktree
        assert worktree
        if status not in ("done", "limit") or not worktree.is_whole:
            return False
        try:
            await ask_about_drivers(agent, worktree.git)
            patch = await gather(worktree)
            remark(agent, *uncarried(patch))
            trial = await self.checker.check(agent, patch, anew=patch.tree == self._sent_back)
            self._answers.append(agent.record.task.answer)
            if self._send_back(agent, patch, status, trial):
                return True
            if patch.names:
                target = await files_of(self.opener)
                tests = changed_files(trial.verdicts) if trial.changes else await patch.altered_tests()
                agent.emit(Submitted(agent.run, clip(await patch.diff(target), _STORED_DIFF), tests))
            if (self.wins and not await self.wins(agent, patch, trial)) or not patch.names:
                return False
            return await self._offer(agent, patch, target, status, trial)
        except (Problem, OSError) as error:
            remark(agent, f"Patch not applied: {explain(error)}")
            return False

    def _send_back(self, agent: Agent, patch: Patch, status: Status, trial: Trial) -> bool:
        """Send the coder back to mend a failed check, if it can and has tries left. True if it was sent."""
        if trial.passed or not trial.fixable or status != "done" or self._returns == MOST_RETURNS:
            return False
        if patch.tree == self._sent_back:  # It has seen a failure, and stands by its patch.
            return False
        self._returns, self._sent_back = self._returns + 1, patch.tree
        ran = "ivralo ran this on your patch, merged with your opener's present files."
        self._resume(agent, f"The check failed. {ran} {MAY_LEAVE} {_AFRESH}\n{trial.complaint()}")
        return True

    def _resume(self, agent: Agent, note: str) -> None:
        agent.listening, self.desk.submission = True, None
        agent.note(note)
        if any(review.tree for review in self.desk.reviews):
            remark(agent, "It went on working after a review, which is therefore stale")

    async def _offer(self, agent: Agent, patch: Patch, target: Git, status: Status, trial: Trial) -> bool:
        """Offer the patch, and land it after a yes. True if the coder was sent back instead."""
        worktree, opener, unchosen = patch.worktree, self.opener, set[str]()
        while True:
            if not patch.whole and self._send_back(agent, patch, status, trial):
                return True
            switch = await branch_switch(worktree, target) if opener.in_workspace else None
            if (answer := await self._answer(agent, patch, target, status, trial, switch)) is None:
                trial = trial if await self.checker.holds(trial) else await self.checker.check(agent, patch)
                continue
            if answer.key == "r":
                self.checker.stop_trying_hunks(agent)
                agent.calls_forgiven, self._returns, self._sent_back = len(agent.record.task.calls), 0, ""
                self._outcome.returned = set(patch.files)
                self._resume(agent, f"The user read your patch and sent it back. {_AFRESH}")
                return agent.tell(Tell(answer.reason, USER, origin="user"))
            if not answer.yes:
                self._outcome.refused |= set(patch.files)
                raise Refusal(said_no(answer))
            if answer.key == "f":
                unchosen |= set(patch.files)
                patch = await patch.only(answer.files, target)
            self._outcome.refused, self._outcome.returned = unchosen - set(patch.files), set()
            await ask_about_drivers(agent, worktree.git, target)
            agent.wait_on("its turn to merge", "work")
            # No other patch comes between the last check and the landing.
            async with opener.landing:
                approved = trial
                # A yes was for one verdict and one branch, so after a change the question is put again.
                with suppress(Switched):
                    for tries_left in reversed(range(MOST_TRIES)):
                        with suppress(Unchecked):
                            await self._land(agent, patch, target, switch, trial)
                            return False
                        trial = await self.checker.check(agent, patch) if tries_left else _outdated(agent, trial)
                        if trial.is_stale or (not trial.passed and trial.findings != approved.findings):
                            break

    async def _answer(
        self, agent: Agent, patch: Patch, target: Git, status: Status, trial: Trial, switch: str | None
    ) -> Answer | None:
        """Decide whether the patch may land, asking the user if need be. None if a review had to come first."""
        gate, desk = agent.world.gate, self.desk
        desk.submit(Submission(agent.run, agent.checkout, patch.whole or patch.tree))
        for review in desk.under_review[:1]:
            agent.wait_on("its review", "work")
            report = await review.task.collect()
            remark(agent, f"Reviewed by {report.label}: {report.status}")
            return None
        answer = None
        with desk.until_reviewed_anew():
            if switch is None:
                if not trial.passed or trial.is_stale:
                    raise Refusal("files kept changing under its check" if trial.passed else "its check failed")
                answer = Answer("y")
            else:
                doubts = await doubts_about(agent, patch, status, trial, self._outcome) + [switch] * bool(switch)
                if marked := still_marked(agent.checkout, self._inherited.conflicts):
                    doubts.append(f"It holds conflict markers, in {listed(marked)}.")
                doubts += self._inherited.missing
                remark(agent, *filter(None, [switch]))
                request = bare_request(patch, doubts)
                if not gate.covering(agent, request):
                    request = await for_a_person(request, agent, patch, target, trial, desk, self._answers)
                answer = await gate.decide(agent, request)
        if answer:
            desk.submission = None
        return answer

    async def _land(self, agent: Agent, patch: Patch, target: Git, switch: str | None, trial: Trial) -> None:
        world, opener = agent.world, self.opener
        world.gate.require_no_plan()

        def written(landing: Landing) -> None:
            landed = tuple(change.path for change in landing.changes)
            if not opener.in_workspace:  # Its own patch now holds this one, whether or not it reads the report.
                opener.absorb(agent.record.taint)
            if landed:
                opener.emit(FilesChanged(opener.run, landing.changes, opener.in_workspace))
            agent.emit(Landed(agent.run, landed, landing.conflicts))
            remark(agent, *landing.remarks, *uncarried(patch))
            if patch.whole:
                remark(
                    agent,
                    f"The user chose only some files. Still in its worktree: {listed(sorted(self._outcome.refused))}",
                )
            kept = str(patch.worktree.path) if landing.remarks or patch.uncarried or patch.whole else None
            self._outcome.settled = WorktreeSettled(agent.run, landed, landing.conflicts, kept)
            self._outcome.part = patch if patch.whole and not landing.remarks else None

        async with opener.checkout.lock:
            patch = await patch.rechecked()
            await land(patch, target, world.snapshots, world.home, switch, written, partial(self.checker.holds, trial))

    def _introduction(self, agent: Agent, plan: WorktreePlan) -> str:
        source = "your opener's present files" if plan.present else "HEAD"
        parts = [
            f"You work in a worktree of your own, cut from {source}. Your changes go back as one patch: do not commit.",
            "Files that git ignores do not go back.",
        ]
        if plan.lacking:
            parts.append(f"It lacks {plan.lacking}.")
        elif not plan.present:
            parts.append("Uncommitted changes are not in it; there are none now.")
        if (plan.worktree.path / ".gitmodules").exists():
            parts.append("Submodules are there if the user has them, and no patch can change them.")
        if agent.world.settings.confine and "code.run" in agent.grants:
            parts.append(network_of(agent).rules())
        for command in self.checker.commands:
            parts.append(f"When you have answered, ivralo checks your patch with: {command}")
        return encodable(" ".join(parts))


def _outdated(agent: Agent, trial: Trial) -> Trial:
    for result in (trial := as_stale(trial)).results:
        agent.emit(result)
    return trial


async def plan_codings(
    opener: Agent, kind: Literal["instance", "coder"], job: Job, follows: Handle | None
) -> list[Coding]:
    """One for each attempt at the job."""
    if opener.world.changeset_open:
        raise Refusal(
            "a changeset is open, so no coder is opened. Make the edits yourself, or ask the user to close it with "
            "/changeset accept or /changeset discard"
        )
    checker, present = Checker(opener, job.check), job.base == "workspace"
    plans = [None if follows else await plan_worktree(opener, kind, present) for _ in range(job.attempts)]
    return [Coding(checker, plan, follows) for plan in plans]
