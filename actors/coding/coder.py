"""A coder's worktree, from the plan to the patch. Instances, nested coders and parallel coders all go this way."""

import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from attrs import evolve, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.coding.landing import UNCOMMITTED, Landing, Switched, branch_switch, edits_in, land, uncarried
from ivralo.actors.events import FilesChanged, Remarked, Status, WorktreeCut, WorktreeSettled
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.git import unconfined, worktrees
from ivralo.runtime.git.bases import from_present_files
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.claims import claimed, within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.keeping import keep
from ivralo.runtime.git.patches import PATCH_SECONDS, Patch, gather
from ivralo.runtime.git.repository import (
    current_branch,
    find_repository,
    operation_in_progress,
    uncommitted,
)
from ivralo.runtime.git.rewriting import rewriting
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.text import count, encodable, listed
from ivralo.runtime.tracebacks import explain

_MOST_REMARKS = 20
_CUT_SECONDS = 600
_TIDY_SECONDS = 120


@frozen
class WorktreePlan:
    worktree: Worktree
    present: bool
    """Whether its base holds the opener's present files, and not just HEAD."""
    lacking: str
    """The opener's files that the worktree will not have as they are."""
    approved: set[unconfined.Program]
    """The filters and merge drivers that the user has let run unconfined for this coder. It can grow."""

    @property
    def note(self) -> str:
        """For the opener."""
        return f"Its worktree lacks {self.lacking}." if self.lacking else ""

    def enter(self, agent: Agent) -> AbstractAsyncContextManager[str]:
        return _in_worktree(agent, self)

    async def hand_back(self, agent: Agent, status: Status) -> None:
        await _hand_back(agent, self, status)


async def plan_worktree(opener: Agent, kind: Literal["instance", "coder"]) -> WorktreePlan:
    """Fix what the coder starts from now, before the opener's next edit."""
    world = opener.world
    if world.changeset_open:
        raise Refusal(
            "a changeset is open, so no coder is opened. Make the edits yourself, or ask the user to close it with "
            "/changeset accept or /changeset discard"
        )
    repository = await find_repository(world.checkout.root)
    branch = opener.worktree.branch if opener.worktree else await current_branch(repository.git)
    worktree = Worktree.new(world.home, repository, world.checkout.root, kind, branch)
    source = _whole(opener.worktree) if opener.worktree else repository.git
    await worktrees.delete_orphans(world.home)
    approved: set[unconfined.Program] = set()
    await _ask_about_drivers(opener, approved, repository.top, source)
    async with unconfined.allowing(repository.top, approved):
        if present := kind == "coder" or not opener.in_workspace:
            worktree = evolve(worktree, head=(opener.worktree or worktree).head)
            async with rewriting(world.snapshots, world.home, source.folder):
                with within(PATCH_SECONDS, "reading the workspace"):
                    worktree, names = await from_present_files(worktree, source, world.home)
        else:
            with within(PATCH_SECONDS, "reading the workspace"):
                names = await uncommitted(repository)
    title = (
        "these untracked secrets, large or changing files, or repositories:"
        if present
        else "the uncommitted changes to"
    )
    lacking = _titled(title, [worktree.shown(name) for name in names])
    return WorktreePlan(worktree, present, lacking, approved)


@asynccontextmanager
async def _in_worktree(agent: Agent, plan: WorktreePlan) -> AsyncIterator[str]:
    """Gives the note for the coder's first message. However the block ends, the worktree is kept or removed."""
    world, workspace = agent.world, agent.world.checkout.root
    worktree = evolve(plan.worktree, run=agent.run)
    with claimed(worktree.claim(world.home), worktree.to_json()):
        await _cut(agent, worktree, plan)
        try:
            agent.worktree = worktree
            root, git = worktree.path / worktree.prefix, worktree.git
            agent.checkout = Checkout(root, workspace, world.home, git_dir=git.git_dir, objects=git.objects)
            agent.emit(WorktreeCut(agent.run, str(worktree.path)))
            if plan.lacking:
                _remark(agent, f"Its worktree lacked {plan.lacking}")
            yield _introduction(plan, worktree)
        finally:
            await _settle(agent, worktree, plan)


async def _hand_back(agent: Agent, plan: WorktreePlan, status: Status) -> None:
    """Offer the patch to the opener. What becomes of it is told in the report, and never fails the coder."""
    world, opener, worktree = agent.world, agent.parent, agent.worktree
    assert opener and worktree
    if status not in ("done", "limit") or not worktree.is_whole:
        return

    def written(landing: Landing) -> None:
        if landing.changes:
            opener.emit(FilesChanged(opener.run, landing.changes, opener.in_workspace))
        _remark(agent, *landing.remarks, *uncarried(patch))
        kept = str(worktree.path) if landing.remarks or patch.uncarried else None
        landed = tuple(change.path for change in landing.changes)
        # `_settle` announces it, once the worktree has really been kept or removed.
        agent.record.task.settled = WorktreeSettled(agent.run, landed, landing.conflicts, kept)

    try:
        await _ask_about_drivers(agent, plan.approved, worktree.top, worktree.git)
        async with unconfined.allowing(worktree.top, plan.approved):
            patch = await gather(worktree, edits_in(world.archive, worktree))
        _remark(agent, *uncarried(patch))
        if not patch.names:
            return
        target = _whole(opener.worktree) if opener.worktree else (await find_repository(worktree.top)).git
        while True:
            switch = await branch_switch(worktree, target) if opener.in_workspace else None
            if switch is not None:
                _remark(agent, *filter(None, [switch]))
                await agent.world.gate.approve(agent, await _request(agent, patch, target, status, switch))
            await _ask_about_drivers(agent, plan.approved, worktree.top, worktree.git, target)
            agent.wait_on("its turn to merge")
            # A yes was for one branch, so after a switch the question is put again.
            with suppress(Switched):
                async with opener.checkout.lock, unconfined.allowing(worktree.top, plan.approved):
                    patch = await patch.rechecked()
                    await land(patch, target, world.snapshots, world.home, switch, written)
                return
    except (Problem, OSError) as error:
        _remark(agent, f"Patch not applied: {explain(error)}")


async def _ask_about_drivers(agent: Agent, approved: set[unconfined.Program], top: Path, *work_trees: Git) -> None:
    """Add to `approved` the programs that these work trees need and that cannot be confined, or raise `Refusal`."""
    with within(PATCH_SECONDS, "reading git's attributes"):
        programs = await unconfined.needed(top, *work_trees) - approved
    if not programs:
        return
    title, commands = "Run git's filters and merge drivers for a coder", encodable(unconfined.listing(programs))
    try:
        await agent.world.gate.approve(
            agent, ApprovalRequest("git", None, title, commands, warnings=(unconfined.WARNING,))
        )
    except Refusal as refusal:
        raise Refusal(f"{encodable(unconfined.why_needed(programs))}: {refusal}") from None
    approved |= programs


async def _cut(agent: Agent, worktree: Worktree, plan: WorktreePlan) -> None:
    world = agent.world
    try:
        agent.wait_on("a free worker")
        async with world.workers, unconfined.allowing(worktree.top, plan.approved):
            agent.wait_on("its worktree")
            with within(_CUT_SECONDS, "the checkout"):
                await worktrees.cut(worktree, world.home)
    except BaseException as error:
        # If this fails too, the claim stays for the next start.
        with suppress(Problem, OSError), within(_TIDY_SECONDS, "tidying", shield=True):
            await worktrees.remove(worktree, world.home)
            worktree.claim(world.home).unlink()
        if isinstance(error, Problem | OSError):
            raise Problem(f"its worktree could not be made: {explain(error)}") from None
        raise


async def _settle(agent: Agent, worktree: Worktree, plan: WorktreePlan) -> None:
    world, settled, place = agent.world, agent.record.task.settled, str(worktree.path)
    try:
        with within(_TIDY_SECONDS, "it", shield=True):
            if worktree.is_stranded and (settled is None or settled.kept):
                settled = settled or WorktreeSettled(agent.run, kept=place)
                _remark(agent, f"Its repository was moved or deleted: {worktree.git_dir} is gone. Its work is kept")
                _remark(agent, f"The user can take it in the new place with: ivralo worktrees apply {worktree.name}")
            else:
                async with unconfined.allowing(worktree.top, plan.approved):
                    if settled is None:
                        settled = WorktreeSettled(agent.run, kept=place if await _holds_work(agent, worktree) else None)
                    if not settled.kept:
                        await worktrees.remove(worktree, world.home)
                    elif not await keep(worktree):
                        _remark(agent, UNCOMMITTED)
        worktree.claim(world.home).unlink(missing_ok=True)
    except (Problem, OSError) as error:
        settled = settled or WorktreeSettled(agent.run, kept=place if os.path.exists(place) else None)
        _remark(agent, f"Its worktree could not be tidied, which the next start tries again: {explain(error)}")
    agent.emit(settled)


async def _holds_work(agent: Agent, worktree: Worktree) -> bool:
    world, edits = agent.world, edits_in(agent.world.archive, worktree)
    if not worktree.is_whole:
        await worktrees.rebuild(worktree, world.home, world.snapshots, edits)
        _remark(
            agent,
            "Its worktree, or the .git in it, was deleted while it worked. It was rebuilt from its edits and the files "
            "that were left, and may lack what commands did",
        )
    how = f"The user can still take it with: ivralo worktrees apply {worktree.name}"
    try:
        patch = await gather(worktree, edits)
    except Refusal:
        # Only a filter that may not run could tell what has changed.
        _remark(agent, how)
        return True
    _remark(agent, *uncarried(patch))
    if patch.names:
        _remark(agent, f"Its patch changes {listed(patch.files)}", how)
    return bool(patch.names or patch.uncarried)


async def _request(agent: Agent, patch: Patch, target: Git, status: Status, switch: str) -> ApprovalRequest:
    doubts = ["The coder reached a limit, so its work may be unfinished."] if status == "limit" else []
    if any(name.startswith("../") for name in patch.files):
        doubts.append("It changes files outside the workspace.")
    # Only in the sandbox does the coder's git count the user's uncommitted work as committed.
    if not (sys.platform == "linux" and agent.world.settings.confine) and (lost := await patch.takes_back()):
        doubts.append(f"It takes back your uncommitted work on {listed(lost)}.")
    if switch:
        doubts.append(encodable(switch))
    warnings = [*doubts, *map(encodable, uncarried(patch)[:_MOST_REMARKS])]
    if operation := operation_in_progress(target.git_dir):
        warnings.append(f"A {operation} is in progress in the workspace.")
    title, diff = f"Apply its patch to {count(len(patch.names), 'file')}", await patch.diff(target)
    tool = None if doubts else "edit_file"
    return ApprovalRequest("patch", tool, title, diff, "diff", files=patch.files, warnings=tuple(warnings))


def _introduction(plan: WorktreePlan, worktree: Worktree) -> str:
    source = "your opener's present files" if plan.present else "HEAD"
    parts = [
        f"You work in a worktree of your own, cut from {source}. Your changes go back as one patch: do not commit.",
        "Files that git ignores do not go back.",
    ]
    if plan.lacking:
        parts.append(f"It lacks {plan.lacking}.")
    elif not plan.present:
        parts.append("Uncommitted changes are not in it; there are none now.")
    if (worktree.path / ".gitmodules").exists():
        parts.append("Submodules are not checked out in it, and no patch can change them.")
    return " ".join(parts)


def _whole(worktree: Worktree) -> Git:
    if not worktree.is_whole:
        raise Problem(f"the opener's worktree {worktree.path} was deleted")
    return worktree.git


def _titled(title: str, names: Sequence[str]) -> str:
    return f"{title} {listed(names)}" if names else ""


def _remark(agent: Agent, *lines: str) -> None:
    more = [f"And {len(lines) - _MOST_REMARKS:,} more of that kind"] if len(lines) > _MOST_REMARKS else []
    for line in map(encodable, [*lines[:_MOST_REMARKS], *more]):
        if line not in agent.record.task.remarks:
            agent.emit(Remarked(agent.run, line))
