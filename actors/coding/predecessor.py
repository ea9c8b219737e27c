"""Starting from another coder: to review its work, or to carry it on."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from attrs import define, evolve, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.handles import Desk, Handle, Review
from ivralo.actors.agent.prompt import fit_to_model
from ivralo.actors.coding.landing import land
from ivralo.actors.coding.workplace import checkout_of, remark
from ivralo.actors.events import Heard, Landed, Reported, Status, Submitted, TaskStarted, WorktreeSettled
from ivralo.actors.record.report import check_lines, fit_report
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import holds_text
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
    landed: frozenset[str]


@frozen
class Inherited:
    """What a follow-up took over."""

    note: str = ""
    """For the coder."""
    source: Worktree | None = None
    """The kept worktree that work was brought over from."""
    conflicts: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Sentences on what could not be brought over."""


async def hear_from(agent: Agent, coder: Handle) -> Earlier:
    """Wait for its report, and take on its taint. One that never began stands for the one that it followed."""
    agent.wait_on(f"instance {coder.number}")
    await coder.wait()
    archive = agent.world.archive
    report = coder.report or archive.events(coder.who.run, Reported)[-1]
    agent.absorb(report.taint)
    run, (task, *_) = report.stands_for or report.run, archive.events(coder.who.run, TaskStarted)
    if task.base and not archive.events(run, Heard):
        return await hear_from(agent, agent.world.handles[task.base])
    settled = archive.events(run, WorktreeSettled)
    refused = tuple(name for one in settled for name in one.refused)
    landed = frozenset(name for one in settled for name in one.landed)
    return Earlier(task.brief, report, _kept(agent, coder), refused, landed)


async def carry_on(agent: Agent, worktree: Worktree, earlier: Earlier) -> Inherited:
    """Bring what has not landed into the new worktree."""
    world, inherited = agent.world, Inherited()
    state = "Your files hold whatever of its work your opener's hold now, which may be none: look at what is there."
    if kept := earlier.kept:
        async with locked(world.home, "applying", kept.common_dir):
            patch = await gather(kept)
            if earlier.landed:
                patch = await patch.only(set(patch.files) - earlier.landed, worktree.git)
            if patch.names:
                landing = await land(patch, worktree.git, world.snapshots, world.home, None)
                missing = tuple(f"It lacks a part of the earlier work. {words}." for words in landing.remarks)
                inherited = Inherited("", kept, tuple(still_marked(agent.checkout, landing.conflicts)), missing)
                state = " ".join(
                    ["Its work is in your files, and what has not landed goes back with your patch.", *missing]
                )
                remark(agent, *missing)
    if inherited.conflicts:
        state += f" It conflicts with later changes, so first resolve the markers in {listed(inherited.conflicts)}."
    await fit_to_model(agent)
    brief, report = clip(earlier.brief, agent.max_chars // 4), fit_report(earlier.report, agent.max_chars // 2)
    note = f"You carry on from {earlier.report.label}. {state} Its brief:\n{brief}\n\nIts report:\n{report}"
    return evolve(inherited, note=note)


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
            kept = _unlanded(agent, coder)
            for reader in (one for one in world.agents.values() if agent in one.lineage() and not one.worktree):
                reader.checkout = checkout_of(kept, world.checkout) if kept else usual

        await fit_to_model(agent)
        agent.wait_on(f"instance {coder.number}")
        if coder.task and (submission := await coder.desk.submitted()):
            record, run = world.agents[submission.run].record, submission.run
            agent.absorb(record.taint)
            agent.checkout, self._review.tree = submission.checkout, submission.tree
            coder.desk.on_close.append(follow_the_files)
            checked = check_lines(list(record.task.checks.values()))
            answer = "\n".join(
                [*(f"> {line}" for line in record.task.answer.splitlines()), *(line for line, _ in checked)]
            )
            where = "The files that you read are the coder's, with its change. Its patch waits for your answer."
        else:
            earlier = await hear_from(agent, coder)
            follow_the_files()
            answer, run = fit_report(earlier.report, agent.max_chars // 4), earlier.report.stands_for or coder.who.run
            where = (
                "You read its kept worktree, which lacks the user's other uncommitted files."
                if _unlanded(agent, coder)
                else "You read your opener's files, with whatever landed."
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
                return await (await gather(kept)).diff(kept.git)
    return "".join(one.diff for one in agent.world.archive.events(run, Submitted)[-1:])


def _brief_of(agent: Agent, coder: Handle) -> str:
    return "".join(task.brief for task in agent.world.archive.events(coder.who.run, TaskStarted))


def _unlanded(agent: Agent, coder: Handle) -> Worktree | None:
    """Its kept worktree, if none of its patch has landed."""
    return None if agent.world.archive.events(coder.stands_for or coder.who.run, Landed) else _kept(agent, coder)


def _kept(agent: Agent, coder: Handle) -> Worktree | None:
    return find_worktree(Path(coder.kept), agent.world.home) if coder.kept else None
