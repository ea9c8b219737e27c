"""Checks: ivralo runs a command on a confined copy of what would land, so that nobody need take an agent's word."""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial, reduce
from pathlib import Path

import trio
from attrs import Factory, define, evolve, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.outputs import ending_words
from ivralo.actors.agent.programs import plan_of
from ivralo.actors.coding.workplace import ask_about_drivers, files_of, remark
from ivralo.actors.events import Checked, Notice, Proof, Verdict
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.actors.policy.network import HostGuard
from ivralo.actors.record.report import check_lines, proof_of
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import delete
from ivralo.runtime.files.scratch import open_scratch
from ivralo.runtime.git.claims import within
from ivralo.runtime.git.merging import merge
from ivralo.runtime.git.patches import PATCH_SECONDS, Patch
from ivralo.runtime.git.rewriting import Change
from ivralo.runtime.proof import runs
from ivralo.runtime.proof.comparing import has_regressed
from ivralo.runtime.proof.diff import Diff, diff_of_versions
from ivralo.runtime.proof.hunks import Hunks, untested_hunks
from ivralo.runtime.proof.judgement import Judgement, without_old_files
from ivralo.runtime.proof.judging import MOST_TRIES, Case
from ivralo.runtime.proof.results import unit_of
from ivralo.runtime.proof.runs import Maker, Run, Runs
from ivralo.runtime.proof.wording import details, failures, hunk_lines
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.text import encodable, listed, one_line
from ivralo.runtime.tracebacks import explain

MOST_RETURNS = 2
"""How often a failure goes back to the agent."""
MAY_LEAVE = "Fix the cause. You may leave a test failing and say why, but never skip, delete or weaken one."
_MOST_CHANGED = 200
_UNCONFINED = "Unconfined: the check ran with the user's own rights, on a copy without the files that git ignores."


@frozen
class Trial:
    """The checks of one change, on one state of the opener's files."""

    results: tuple[Checked, ...] = ()
    fixable: bool = True
    """False if a failure is not the agent's to mend: the check could not run, or the patch conflicts."""
    changes: frozenset[Change] | None = None
    """What was judged. None if nothing ran."""
    used: frozenset[Run] = frozenset()

    @property
    def verdicts(self) -> list[Verdict]:
        return [result.verdict for result in self.results]

    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.verdicts)

    @property
    def is_stale(self) -> bool:
        return any(verdict.stale for verdict in self.verdicts)

    @property
    def proof(self) -> Proof | None:
        return proof_of(self.verdicts)

    @property
    def findings(self) -> list[object]:
        """What a user weighs who takes a patch although its check failed."""
        return [(verdict.how, verdict.proof, verdict.details) for verdict in self.verdicts]

    def complaint(self) -> str:
        failed = [result for result in self.results if not result.verdict.passed]
        lines = (line for line, _ in check_lines([result.verdict for result in failed]))
        return "\n".join([*lines, *(result.output for result in failed)])


@define(eq=False)
class _Shared:
    """What the checks of one session have in common."""

    folder: Path
    nursery: trio.Nursery
    runs: Runs | None = None
    """Those on the workspace's files."""
    one_at_a_time: trio.Lock = Factory(trio.Lock)


@asynccontextmanager
async def _open_shared(home: Path) -> AsyncIterator[_Shared]:
    async with open_scratch(home) as folder, open_nursery() as nursery:
        yield _Shared(folder, nursery)


@define(eq=False)
class Checker:
    """Runs checks on a copy of one opener's files. The attempts under a handle share one."""

    opener: Agent
    given: str = ""
    """The opener's own check."""
    unnoticed: dict[str, list[str]] = Factory(dict)
    """By run: the lines on the hunks of its latest patch, once they have been tried."""
    shared_files: Sequence[str] = ()
    """Of the changed files, those that someone else has edited too."""
    saved_beside: Sequence[Change] = ()
    """What someone else changed during the turn. It counts as old, unless the old files fail because of it."""
    unsure_files: Sequence[str] = ()
    """Those of which nobody can tell who wrote them."""
    unjudged_files: Sequence[str] = ()
    """Those that an interrupted turn changed, and that count as old."""
    is_disturbed: bool = False
    """Whether others' edits came between the turns that are judged, so that the old files may never have existed."""
    since: float = math.inf
    """When the turn began whose changes it judges."""
    _trying: dict[str, trio.CancelScope] = Factory(dict)
    _broken: dict[tuple[str, float, str], set[str]] = Factory(dict)
    _own: Runs | None = None

    @property
    def commands(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.opener.world.users_check, self.given])))

    async def take_baselines(self, agent: Agent) -> None:
        """Run each command on the files as they are, and again if it fails. It is meant for the background."""
        with suppress(Problem, OSError):
            for command in self.commands if self.commands and await agent.world.gate.can_confine() else ():
                known = await self._runs()
                make = Maker(partial(_network, agent), await known.look())
                if not (await known.of(command, {}, 1, make))[-1].ok:
                    await known.of(command, {}, 2, make)

    async def check(self, agent: Agent, patch: Patch, anew: bool = False) -> Trial:
        """Judge the patch as it would land now. With `anew`, a run on the same bytes is not taken over."""

        async def merged() -> tuple[Sequence[Change], Sequence[str]]:
            if not patch.names:
                return (), ()
            await ask_about_drivers(agent, target := await files_of(self.opener))
            with within(PATCH_SECONDS, "merging"):
                found = await merge(patch, target, agent.world.snapshots, agent.world.home)
            order = await trio.to_thread.run_sync(patch.times)
            changes = sorted(found.changes, key=lambda one: order.get(os.path.relpath(one.place, target.folder), 0))
            return changes, list(map(patch.worktree.shown, found.conflicts))

        return await self.judge(agent, merged, patch.worktree.path, anew)

    async def judge(
        self,
        agent: Agent,
        find: Callable[[], Awaitable[tuple[Sequence[Change], Sequence[str]]]],
        origin: Path | None,
        anew: bool,
    ) -> Trial:
        """`find` gives the changes and their conflicts. They have been applied, unless they wait in `origin`.

        It starts again if the files change meanwhile.
        """
        if not self.commands:
            return Trial()
        self.stop_trying_hunks(agent)
        try:
            for command in self.commands:
                await _approve_unconfined(agent, command)
            for tries_left in reversed(range(MOST_TRIES)):
                folder = (await self._shared()).folder / os.urandom(8).hex()
                trial, cases = await self._try(agent, find, origin, anew, folder)
                is_stale = not await self._is_current(trial)
                for case, judgement in () if is_stale else cases:
                    self._broken_by(agent, case.command).update(judgement.broken)
                scope = self._trying[agent.run] = trio.CancelScope(deadline=-math.inf if is_stale else math.inf)
                (await self._shared()).nursery.start_soon(self._try_hunks, agent, cases, scope, folder)
                if not (is_stale and tries_left):
                    break
            trial = as_stale(trial) if is_stale else trial
        except (Problem, OSError) as error:
            how = f"not run: {one_line(explain(error), 400)}"
            verdicts = (Verdict(command, False, how, reason="the check did not run") for command in self.commands)
            trial = Trial(tuple(Checked(agent.run, verdict) for verdict in verdicts), fixable=False)
        for result in trial.results:
            agent.emit(result)
        return trial

    async def holds(self, trial: Trial, changes: Sequence[Change] | None = None) -> bool:
        """Whether the trial is true of the files as they are now, with these changes."""
        if [verdict.command for verdict in trial.verdicts] != self.commands:
            return False
        if trial.changes is None or trial.is_stale:
            return True
        return (changes is None or trial.changes == frozenset(changes)) and await self._is_current(trial)

    def stop_trying_hunks(self, agent: Agent) -> None:
        self.unnoticed.pop(agent.run, None)
        self._trying.pop(agent.run, trio.CancelScope()).cancel()

    def _broken_by(self, agent: Agent, command: str) -> set[str]:
        """The tests that have failed under this command with an earlier form of the agent's change."""
        task = self.since if agent is self.opener else agent.record.task.number
        return self._broken.setdefault((agent.run, task, command), set())

    async def _shared(self) -> _Shared:
        world = self.opener.world
        return await world.resources.get(_Shared, partial(_open_shared, world.home))

    async def _runs(self) -> Runs:
        shared, plan = await self._shared(), await plan_of(self.opener)
        plan = plan if await self.opener.world.gate.can_confine() else evolve(plan, network=None)
        if self.opener.in_workspace:
            self._own = shared.runs = shared.runs or Runs(plan)
        self._own = self._own or Runs(plan)
        return self._own

    async def _is_current(self, trial: Trial) -> bool:
        return await (await self._runs()).still_hold(trial.used)

    async def _try(
        self,
        agent: Agent,
        find: Callable[[], Awaitable[tuple[Sequence[Change], Sequence[str]]]],
        origin: Path | None,
        anew: bool,
        folder: Path,
    ) -> tuple[Trial, list[tuple[Case, Judgement]]]:
        async def diff_of(changes: Sequence[Change], folder: Path) -> Diff:
            diff = await trio.to_thread.run_sync(
                diff_of_versions, changes, known.top, folder, world.snapshots, not origin
            )
            diff.since, diff.origin = self.since, origin
            return diff

        world, known, cases = agent.world, await self._runs(), list[tuple[Case, Judgement]]()
        agent.wait_on("a free worker")
        async with world.workers:
            agent.wait_on("its check", "work")
            make = Maker(partial(_network, agent), await known.look())
            changes, conflicts = await find()
            diff = await diff_of(changes, folder)
            for command in self.commands:
                case, shared = Case(known, command, diff, make, is_a_turn=not origin), set(self.shared_files)
                judgement = await case.judge(anew)
                if self.saved_beside and case.hunks and not case.old.ok and judgement.proof != "weakened":
                    # Their edit may need the turn's, and then no files ever were like the old ones.
                    both = list({one.place: one for one in (*changes, *self.saved_beside)}.values())
                    whole = Case(known, command, await diff_of(both, folder / str(len(cases))), make, is_a_turn=True)
                    other = await whole.judge()
                    if whole.hunks and has_regressed(whole.old, case.old):
                        case, judgement = whole, other
                        shared |= {os.path.relpath(one.place, known.plan.workspace.root) for one in self.saved_beside}
                judgement = self._if_shared(judgement, sorted(shared))
                cases.append((case, judgement := await case.after(judgement, self._broken_by(agent, command))))
                remark(agent, *judgement.run.shortfalls, *([] if known.plan.network else [_UNCONFINED]))
        results = (Checked(agent.run, *verdict_of(case, judgement, conflicts)) for case, judgement in cases)
        used = frozenset(run for case, _ in cases for run in case.used)
        return Trial(tuple(results), not conflicts, frozenset(changes), used), cases

    def _if_shared(self, judgement: Judgement, files: Sequence[str]) -> Judgement:
        """A fix in a file that someone else has edited too may be theirs."""
        if self.is_disturbed and judgement.without is False:
            judgement = without_old_files(judgement, "files were changed after a turn was interrupted")
        caveats = [*judgement.caveats]
        if names := listed(self.unjudged_files):
            caveats.append(f"What an interrupted turn changed in {names} is not judged, as files were edited since")
            if idle := [one for one in judgement.run.results.having("skipped") if unit_of(one) in self.unjudged_files]:
                caveats.append(f"Skipped there: {listed(idle, 10)}")
        if names := listed(self.unsure_files):
            caveats.append(
                f"{names} changed while a command ran outside the sandbox, so someone else may have saved that"
            )
        if names := listed(files):
            shared = f"{names} also changed in another way during the turn"
            if judgement.proof == "proved" and judgement.passed:
                return evolve(
                    judgement, proof="untested", reason=f"nothing counts as proof, since {shared}", caveats=caveats
                )
            caveats.append(f"{shared}, and that is judged too")
        return evolve(judgement, caveats=caveats)

    async def _try_hunks(
        self, agent: Agent, cases: Sequence[tuple[Case, Judgement]], scope: trio.CancelScope, folder: Path
    ) -> None:
        """Name the hunks that no check notices, and then delete the trial's files."""
        world, network = agent.world, cases[0][0].runs.plan.network
        # A forwarded port may be the database that the user is about to test against.
        if self.opener.in_workspace and network and not network.forwards:
            with scope, suppress(Problem, OSError):
                async with (await self._shared()).one_at_a_time:
                    found = [await untested_hunks(*one) for one in cases]
                    self.unnoticed[agent.run] = hunk_lines(reduce(Hunks.common, found))
                for line in self.unnoticed[agent.run]:
                    world.emit(Notice(world.session, encodable(f"{agent.who.label}: {line}")))
        with suppress(OSError):
            await delete(folder)


def as_stale(trial: Trial) -> Trial:
    return evolve(trial, results=tuple(evolve(one, verdict=evolve(one.verdict, stale=True)) for one in trial.results))


def verdict_of(case: Case, judgement: Judgement, conflicts: Sequence[str] = ()) -> tuple[Verdict, str]:
    """The verdict, and the output to show with it."""
    run, project, root = judgement.run, case.runs.plan.project, case.runs.plan.workspace.root
    secrets = (name for name in project.hidden if os.path.isfile(project.top / name) and not name.endswith(".git"))
    lacking = listed(sorted(os.path.relpath(project.top / name, root) for name in secrets), 10)
    ended = ending_words(run.ending, f"timed out after {runs.CHECK_SECONDS} s")
    how = ("weakened" if run.ok else ended) + f", with conflict markers in {listed(conflicts)}" * bool(conflicts)
    parts = (entry.partition("::") for entry in judgement.changed[:_MOST_CHANGED])
    verdict = Verdict(
        *(case.command, judgement.passed, how * (not judgement.passed), judgement.without),
        lacking=lacking and f"these untracked secrets: {lacking}",
        caveats=tuple(judgement.caveats),
        proof=judgement.proof,
        reason=judgement.reason,
        details=tuple(details(judgement)),
        changed=tuple(os.path.relpath(project.top / name, root) + mark + test for name, mark, test in parts),
        failures=failures(judgement),
    )
    parts_of_output = [verdict.failures, run.output.removesuffix("\n"), *run.refused, f"[{ended.capitalize()}.]"]
    return verdict, "\n".join(filter(None, parts_of_output))


def _network(agent: Agent) -> HostGuard:
    return HostGuard(agent.world.gate, agent, asks=False)


async def _approve_unconfined(agent: Agent, command: str) -> None:
    """Ask the user before a check that cannot be confined."""
    if not await (gate := agent.world.gate).can_confine():
        warning = "It cannot be confined here, so it runs as you, on a copy with the agent's changes."
        await gate.approve(
            agent,
            ApprovalRequest("command", "run_command", "Run the check", command, "bash", command, warnings=(warning,)),
        )
