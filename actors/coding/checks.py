"""Checks: ivralo runs a command on a confined copy of what would land, so that nobody need take an agent's word."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import Factory, define, evolve, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import network_of, outcome_of, plan_of
from ivralo.actors.coding.workplace import ask_about_drivers, files_of, remark
from ivralo.actors.events import CallEnded, Checked, Effect, TaskStarted, Verdict
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.actors.record.report import Ending
from ivralo.actors.tools.context import Outcome
from ivralo.runtime.copying import copy_to
from ivralo.runtime.errors import Problem
from ivralo.runtime.files import tree
from ivralo.runtime.files.fingerprint import fingerprint
from ivralo.runtime.files.scratch import open_scratch
from ivralo.runtime.files.tests import is_test
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.claims import within
from ivralo.runtime.git.listing import find_files
from ivralo.runtime.git.merging import merge
from ivralo.runtime.git.patches import PATCH_SECONDS, Patch
from ivralo.runtime.git.rewriting import Change
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.programs import repository_top, shell_program
from ivralo.runtime.sandbox.credentials import is_in_package
from ivralo.runtime.text import clip, listed, one_line
from ivralo.runtime.tracebacks import explain
from ivralo.runtime.worker.sandbox import Plan, open_sandbox

CHECK_SECONDS = 600
MOST_RETURNS = 2
"""How often a failure goes back to the agent."""
MOST_SMALL_RETURNS = 8
"""For a small model as the main agent, whose tries are short and mostly wrong."""
_SHOWN_OUTPUT = 12_000
_MOST_RUNS = 3
_UNCONFINED = "Unconfined: the check ran with the user's own rights, on a copy without the files that git ignores."


def changed_tests(patch: Patch) -> tuple[str, ...]:
    """The existing tests that it changes or deletes, going by their paths."""
    return tuple(patch.worktree.shown(name) for name in patch.names if name in patch.altered and is_test(name))


@frozen
class Trial:
    """The checks of one patch on one state of the opener's files."""

    state: str | None
    """None if nothing ran."""
    results: tuple[Checked, ...] = ()
    fixable: bool = True
    """False if a failure is not the agent's to mend: the check could not run, or the patch conflicts."""

    @property
    def passed(self) -> bool:
        return all(result.verdict.passed for result in self.results)

    def complaint(self) -> str:
        return "\n\n".join(f"{one.verdict}\n{one.output}" for one in self.results if not one.verdict.passed)


@define(eq=False)
class Checker:
    """Runs checks on a copy of one opener's files. The attempts under a handle share one."""

    opener: Agent
    given: str = ""
    """The opener's own check."""
    _baselines: dict[tuple[str, str], bool] = Factory(dict)
    """By command and state."""
    _disturbed: int = 0
    """How many runs saw an edit, which outdates them even if it is taken back."""
    _lock: trio.Lock = Factory(trio.Lock)
    _since: float = Factory(lambda: time.time() - tree.TICK_NS / 1e9)

    @property
    def commands(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.opener.world.users_check, self.given])))

    async def state(self) -> str:
        """What tells the opener's present files from any others. Those that git ignores do not count."""
        checkout, worktree = self.opener.checkout, self.opener.worktree
        top = worktree.path if worktree else repository_top(checkout.root) or checkout.root
        if (files := await find_files(evolve(checkout, root=top), top)).cut:
            return os.urandom(16).hex()  # With too many to list, no two states can be known to be the same.
        # A sandbox changes the times of a worktree's files, so there only their content tells.
        return f"{self._disturbed} {await in_thread(fingerprint, top, files.tracked, 0 if worktree else self._since)}"

    async def check(self, agent: Agent, patch: Patch | None) -> Trial:
        """Run each command with the patch, and without it. With no patch there is only one run."""
        results, fixable, state = [], True, None
        for command in self.commands:
            try:
                await _approve_unconfined(agent, command)
                now = await self.state() if patch else ""
                verdict, output, has_conflicts = await self._run(agent, command, patch)
                if patch:
                    without = await self._baseline(agent, command, now) if patch.names else verdict.passed
                    verdict = evolve(verdict, without=without)
                results.append(Checked(agent.run, verdict, clip(output, _SHOWN_OUTPUT)))
                # The first state, so that a change between two commands outdates the trial.
                fixable, state = fixable and not has_conflicts, state or now
            except (Problem, OSError) as error:
                results.append(Checked(agent.run, Verdict(command, False, f"not run: {one_line(explain(error), 400)}")))
                fixable = False
            agent.emit(results[-1])
        return Trial(state, tuple(results), fixable)

    async def _baseline(self, agent: Agent, command: str, state: str) -> bool | None:
        """Whether the command passes without the patch. None if it could not be run."""
        async with self._lock:
            if (command, state) not in self._baselines:
                with suppress(Problem, OSError):
                    verdict, _, _ = await self._run(agent, command, None)
                    self._baselines[command, state] = verdict.passed
        return self._baselines.get((command, state))

    async def _run(self, agent: Agent, command: str, patch: Patch | None) -> tuple[Verdict, str, bool]:
        """Gives the verdict, the command's output, and whether the patch conflicts."""
        world, plan = agent.world, await plan_of(self.opener)
        project, network = plan.project, network_of(agent)
        async with open_scratch(world.home) as scratch:
            files, conflicts = dict[str, Path | None](), tuple[str, ...]()
            if patch and patch.names:
                await ask_about_drivers(agent, target := await files_of(self.opener))
                with within(PATCH_SECONDS, "merging"):
                    merged = await merge(patch, target, world.snapshots, world.home)
                files = await trio.to_thread.run_sync(_written, merged.changes, target.folder, scratch, world.snapshots)
                conflicts = tuple(map(patch.worktree.shown, merged.conflicts))
            confined = await world.gate.can_confine()
            plan = evolve(plan, network=network if confined else None, lands=False, record=None)
            agent.wait_on("a free worker")
            async with world.workers:
                agent.wait_on("its check", "work")
                outcome, is_stale, was_edited = await _run_undisturbed(agent, plan, command, patch, files, scratch)
                self._disturbed += was_edited
        secrets = (name for name in project.hidden if os.path.isfile(project.top / name) and not name.endswith(".git"))
        lacking = listed(sorted(os.path.relpath(project.top / name, world.checkout.root) for name in secrets), 10)
        lacking = lacking and f"these untracked secrets: {lacking}"
        how = outcome.summary + f", with conflict markers in {listed(conflicts)}" * bool(conflicts)
        verdict = Verdict(command, not outcome.failed, how * outcome.failed, None, is_stale, lacking)
        return verdict, outcome.text, bool(conflicts)


def _written(changes: Sequence[Change], top: Path, folder: Path, snapshots: Snapshots) -> dict[str, Path | None]:
    """Each file as it would land. None stands for one that would go, and for a folder that would be left empty."""
    files = {one.place: folder / str(number) if one.after else None for number, one in enumerate(changes)}
    snapshots.stage([(new, new, one.after) for one in changes if one.after and (new := files[one.place])])
    needed = {parent for place, new in files.items() if new for parent in place.parents}
    emptied = {parent for place, new in files.items() if not new for parent in place.parents} - needed - files.keys()
    for parent in sorted(emptied, reverse=True):
        if top in parent.parents and all(one in files for one in parent.iterdir()):
            files[parent] = None
    return {str(place.relative_to(top)): new for place, new in files.items() if place not in needed}


async def _run_undisturbed(
    agent: Agent, plan: Plan, command: str, patch: Patch | None, files: dict[str, Path | None], scratch: Path
) -> tuple[Outcome, bool, bool]:
    """Run it, and say whether a build disturbed it all the same, and whether the workspace was edited meanwhile.

    A build of the user's meanwhile would leave output that is newer than the patch and lacks it. So the command then
    runs again, with copies of the ignored files that changed.
    """
    project, pinned = plan.project, dict[str, Path | None]()
    for _ in range(_MOST_RUNS):
        async with project.lock:
            await project.refresh(lambda folder: not is_in_package(folder))
            since, ignored = len(project.tree.log), await project.ignored()
        for new in filter(None, files.values()):
            os.utime(new, follow_symlinks=False)
        if patch:
            patch.renew({name: new for name, new in files.items() if new})
        # Unconfined, an environment would lead the tests to the user's own files.
        fixed = (pinned if plan.network else dict.fromkeys(ignored)) | files
        outcome = await _run_in(agent, evolve(plan, fixed=fixed), command)
        if not (files or plan.worktree) or not plan.network:
            return outcome, False, False
        async with project.lock:
            await project.refresh(lambda folder: not is_in_package(folder))
            changed, ignored = set(project.tree.log[since:]) - project.hidden, await project.ignored()
        built = {name for name in changed if tree.within(name, ignored) and os.path.isfile(project.top / name)}
        if built <= pinned.keys():
            return outcome, False, not plan.worktree and not changed.isdisjoint(project.tracked)
        for name in built:
            with suppress(FileNotFoundError):
                await trio.to_thread.run_sync(copy_to, project.top / name, scratch / "pinned" / name)
                pinned[name] = scratch / "pinned" / name
    return outcome, True, False


async def _approve_unconfined(agent: Agent, command: str) -> None:
    """Ask the user before a check that cannot be confined."""
    if not await (gate := agent.world.gate).can_confine():
        warning = "It cannot be confined here, so it runs as you, on a copy with the agent's changes."
        await gate.approve(
            agent,
            ApprovalRequest("command", "run_command", "Run the check", command, "bash", command, warnings=(warning,)),
        )


async def _run_in(agent: Agent, plan: Plan, command: str) -> Outcome:
    network = network_of(agent)
    network.asks = network.has_refused = False
    try:
        while True:
            async with open_sandbox(plan) as sandbox, sandbox.running() as worker:
                remark(agent, *worker.launch.shortfalls, *([] if plan.network else [_UNCONFINED]))
                job = worker.start(shell_program(command, plan.workspace.root), CHECK_SECONDS)
                ending = await job.wait()
            if not (ending.code and network.has_refused) or network.is_closed:
                break
            network.is_offline = True  # A package manager that is refused its host may do with its cache.
    finally:
        network.asks, network.is_offline = True, False
    outcome = outcome_of(agent, job, ending, f"timed out after {CHECK_SECONDS} s")
    return evolve(outcome, failed=bool(ending.code or ending.why))


async def check_workspace(main: Agent, ending: Ending, returns: int) -> Ending | None:
    """Run the user's `--check` on the main agent's own changes. None if it is sent back to mend a failure."""
    if not main.world.check or (main.world.attended and not _may_have_changed(main)):
        return ending
    trial = await Checker(main).check(main, None)
    if (
        trial.passed
        or not trial.fixable
        or ending.status != "done"
        or main.world.gate.planning
        or returns >= (MOST_SMALL_RETURNS if main.small else MOST_RETURNS)
    ):
        return ending
    main.note(f"The user's check fails on the workspace as it is now. Fix the cause.\n{trial.complaint()}")
    return None


def _may_have_changed(main: Agent) -> bool:
    """Whether it or a member has edited or run something in this turn. A coder's patch has had its own check."""
    world, effects = main.world, (Effect.EDIT, Effect.RUN, Effect.MCP)
    if not any(call.effect in (*effects, Effect.OPEN) for call in main.record.task.calls):
        return False
    members = {main.run, *(child.run for child in main.children.values() if child.role.resident)}
    events = world.archive.session_events(world.session, TaskStarted, CallEnded)
    for event in reversed(events):
        if (
            isinstance(event, CallEnded)
            and event.run in members
            and event.effect in effects
            and event.status != "refused"
        ):
            return True
        if isinstance(event, TaskStarted) and event.run == main.run:
            break
    return False
