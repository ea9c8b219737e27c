"""Starting from another coder: to review its work, or to carry it on."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from attrs import define, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.desk import Desk, Review
from ivralo.actors.agent.handles import Handle
from ivralo.actors.agent.step import size_results
from ivralo.actors.coding.landing import edits_in, land
from ivralo.actors.coding.workplace import checkout_of
from ivralo.actors.events import Reported, Status, Submitted, TaskStarted, WorktreeSettled
from ivralo.actors.record.report import fit_report
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import holds_text
from ivralo.runtime.git import unconfined
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.claims import locked
from ivralo.runtime.git.merging import MARKER
from ivralo.runtime.git.patches import gather
from ivralo.runtime.git.worktrees import Worktree, find_worktree
from ivralo.runtime.text import clip, listed


@frozen
class Earlier:
    """A coder that has reported."""

    brief: str
    report: Reported
    kept: Worktree | None
    refused: tuple[str, ...]


async def hear_from(agent: Agent, coder: Handle) -> Earlier:
    """Wait for its report, and take on its taint."""
    agent.wait_on(f"instance {coder.number}")
    await coder.wait()
    archive = agent.world.archive
    report = coder.report or archive.events(coder.who.run, Reported)[-1]
    agent.absorb(report.taint)
    refused = [name for one in archive.events(report.stands_for or report.run, WorktreeSettled) for name in one.refused]
    return Earlier(_brief_of(agent, coder), report, _kept(agent, coder), tuple(refused))


async def carry_on(
    agent: Agent, worktree: Worktree, earlier: Earlier, approved: set[unconfined.Program]
) -> tuple[str, tuple[str, ...]]:
    """Bring what has not landed into the new worktree. Gives a note for the coder, and the files that conflict."""
    world, conflicts, state = agent.world, tuple[str, ...](), "What landed of its work is in your files."
    if kept := earlier.kept:
        async with locked(world.home, "applying", kept.common_dir), unconfined.allowing(kept.top, approved):
            patch = await gather(kept, edits_in(world.archive, kept))
            conflicts = (await land(patch, worktree.git, world.snapshots, world.home, None)).conflicts
        state = "Its work is in your files, and what has not landed yet goes back with your patch."
    elif earlier.report.kept:
        state = "Its worktree has since been applied or dropped, so look at what is there."
    if conflicts:
        state += f" It conflicts with later changes, so first resolve the markers in {listed(conflicts)}."
    await size_results(agent)
    brief, report = clip(earlier.brief, agent.max_chars // 4), fit_report(earlier.report, agent.max_chars // 2)
    told = f"Its brief:\n{brief}\n\nIts report:\n{report}"
    return f"You carry on from {earlier.report.label}. {state} {told}", conflicts


def still_marked(checkout: Checkout, names: Sequence[str]) -> list[str]:
    return [name for name in names if holds_text(checkout.root / name, MARKER)]


@define(eq=False)
class Reviewing:
    """The `Workplace` of a reader that is opened on a coder."""

    coder: Handle
    _review: Review | None = None

    def bind(self, agent: Agent, desk: Desk) -> None:
        self._review = Review(agent.actor)
        if not self.coder.desk.closed:
            self.coder.desk.join(self._review)

    @asynccontextmanager
    async def enter(self, agent: Agent) -> AsyncIterator[str]:
        assert self._review
        coder, world, usual = self.coder, agent.world, agent.checkout

        def follow_the_files() -> None:
            kept = _kept(agent, coder)
            for reader in (one for one in world.agents.values() if agent in one.lineage() and not one.worktree):
                reader.checkout = checkout_of(kept, world.checkout) if kept else usual

        await size_results(agent)
        agent.wait_on(f"instance {coder.number}")
        if coder.task and (submission := await coder.desk.submitted()):
            record, run = world.agents[submission.run].record, submission.run
            agent.absorb(record.taint)
            agent.checkout, self._review.tree = submission.checkout, submission.tree
            coder.desk.on_close.append(follow_the_files)
            answer = "\n".join(
                [*(f"> {line}" for line in record.task.answer.splitlines()), *map(str, record.task.checks.values())]
            )
            where = "The files that you read are the coder's, with its change. Its patch waits for your answer."
        else:
            earlier = await hear_from(agent, coder)
            follow_the_files()
            answer, run = fit_report(earlier.report, agent.max_chars // 4), earlier.report.stands_for or coder.who.run
            where = (
                "You read its kept worktree." if earlier.kept else "You read your opener's files, with whatever landed."
            )
        diff = clip(await _diff_of(agent, coder, run), agent.max_chars, "Read the files.")
        parts = [
            f"This is the work of {coder.who.label}. {where}",
            f"Its brief:\n{clip(_brief_of(agent, coder), agent.max_chars // 4)}",
            f"Its answer:\n{clip(answer, agent.max_chars // 4)}",
            f"Its diff:\n{diff or '(It changed nothing.)'}",
        ]
        yield "\n\n".join(parts)

    async def hand_back(self, agent: Agent, status: Status) -> bool:
        return False


async def _diff_of(agent: Agent, coder: Handle, run: str) -> str:
    """A coder that was stopped has submitted nothing, or not its last state."""
    if coder.task is None and coder.status in ("stopped", "failed") and (kept := _kept(agent, coder)):
        with suppress(Problem, OSError):
            async with locked(agent.world.home, "applying", kept.common_dir):
                return await (await gather(kept, ())).diff(kept.git)
    return "".join(one.diff for one in agent.world.archive.events(run, Submitted)[-1:])


def _brief_of(agent: Agent, coder: Handle) -> str:
    return "".join(task.brief for task in agent.world.archive.events(coder.who.run, TaskStarted))


def _kept(agent: Agent, coder: Handle) -> Worktree | None:
    return find_worktree(Path(coder.kept), agent.world.home) if coder.kept else None
