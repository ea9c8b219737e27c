"""A coder's worktree, from its plan until it is kept or removed."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Literal

from attrs import Factory, define, evolve, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.coding.landing import edits_in, uncarried
from ivralo.actors.events import Remarked, WorktreeCut, WorktreeSettled
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.git import unconfined, worktrees
from ivralo.runtime.git.bases import from_present_files
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.claims import claimed, locked, within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.keeping import keep
from ivralo.runtime.git.leftovers import clear_away, ignored_files, naming
from ivralo.runtime.git.patches import PATCH_SECONDS, Patch, gather
from ivralo.runtime.git.repository import current_branch, find_repository, uncommitted
from ivralo.runtime.git.rewriting import rewriting
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.text import encodable, listed
from ivralo.runtime.tracebacks import explain

MOST_REMARKS = 20
_CUT_SECONDS = 600
_TIDY_SECONDS = 120


@define
class Outcome:
    """What has become of a worktree's patch so far."""

    settled: WorktreeSettled | None = None
    """Set once it has landed."""
    part: Patch | None = None
    """What landed, if that was not all."""
    refused: set[str] = Factory(set)
    """The files whose changes the user has refused, from this coder or one that it follows."""
    returned: set[str] = Factory(set)
    """Those of a patch that the user sent back. They count as refused unless a later one is accepted."""


@frozen
class WorktreePlan:
    worktree: Worktree
    present: bool
    """Whether its base holds the opener's present files, and not just HEAD."""
    lacking: str
    """The opener's files that the worktree will not have as they are."""

    @property
    def note(self) -> str:
        """For the opener."""
        return f"Its worktree lacks {self.lacking}." if self.lacking else ""


async def plan_worktree(opener: Agent, kind: Literal["instance", "coder"], present: bool) -> WorktreePlan:
    """Fix what it starts from now, before the opener's next edit. A coder's own coder always gets its present files."""
    world = opener.world
    repository = await find_repository(world.checkout.root)
    branch = opener.worktree.branch if opener.worktree else await current_branch(repository.git)
    worktree = Worktree.new(world.home, repository, world.checkout.root, kind, branch)
    source = _whole(opener.worktree) if opener.worktree else repository.git
    await worktrees.delete_orphans(world.home)
    await ask_about_drivers(opener, source)
    if present := present or not opener.in_workspace:
        title = "these untracked secrets, large or changing files, or repositories:"
        worktree = evolve(worktree, head=(opener.worktree or worktree).head)
        async with rewriting(world.snapshots, world.home, source.folder):
            with within(PATCH_SECONDS, "reading the workspace"):
                worktree, names = await from_present_files(worktree, source, world.home)
    else:
        title = "the uncommitted changes to"
        with within(PATCH_SECONDS, "reading the workspace"):
            names = await uncommitted(repository)
    return WorktreePlan(worktree, present, f"{title} {listed(list(map(worktree.shown, names)))}" if names else "")


@asynccontextmanager
async def in_worktree(agent: Agent, plan: WorktreePlan, outcome: Outcome) -> AsyncIterator[Worktree]:
    """However the block ends, the worktree is kept or removed."""
    world = agent.world
    worktree = evolve(plan.worktree, run=agent.run)
    with claimed(worktree.claim(world.home), worktree.to_json()):
        await _cut(agent, worktree)
        try:
            agent.worktree = worktree
            agent.checkout = checkout_of(worktree, world.checkout)
            agent.emit(WorktreeCut(agent.run, str(worktree.path)))
            if plan.lacking:
                remark(agent, f"Its worktree lacked {plan.lacking}")
            yield worktree
        finally:
            await _settle(agent, worktree, outcome)


def checkout_of(worktree: Worktree, workspace: Checkout) -> Checkout:
    root, git = worktree.path / worktree.prefix, worktree.git
    return Checkout(
        root, workspace.root, workspace.home, git_dir=git.git_dir, objects=git.objects, added=workspace.added
    )


async def files_of(opener: Agent) -> Git:
    """Where its coders' patches go."""
    return _whole(opener.worktree) if opener.worktree else (await find_repository(opener.checkout.root)).git


async def ask_about_drivers(agent: Agent, *work_trees: Git) -> None:
    """Ask for the filters and merge drivers that cannot be confined. A yes holds for the session; a no is `Refusal`."""

    async def ask(commands: str) -> None:
        title = "Run git's filters and merge drivers for this session's coders"
        request = ApprovalRequest("git", None, title, commands, warnings=(unconfined.WARNING,))
        await agent.world.gate.approve(agent, request)

    await unconfined.approve(ask, *work_trees)


async def _cut(agent: Agent, worktree: Worktree) -> None:
    world = agent.world
    try:
        agent.wait_on("a free worker")
        async with world.workers:
            agent.wait_on("its worktree", "work")
            with within(_CUT_SECONDS, "the checkout"):
                await worktrees.cut(worktree, world.home)
    except BaseException as error:
        # If this fails, the claim stays for the next start.
        with suppress(Problem, OSError), within(_TIDY_SECONDS, "tidying", shield=True):
            await worktrees.remove(worktree, world.home)
            worktree.claim(world.home).unlink()
        if isinstance(error, Problem | OSError):
            raise Problem(f"its worktree could not be made: {explain(error)}") from None
        raise


async def _settle(agent: Agent, worktree: Worktree, outcome: Outcome) -> None:
    world, settled, place = agent.world, outcome.settled, str(worktree.path)
    try:
        with within(_TIDY_SECONDS, "it", shield=True):
            if worktree.is_stranded and (settled is None or settled.kept):
                settled = settled or WorktreeSettled(agent.run, kept=place)
                remark(agent, f"Its repository was moved or deleted: {worktree.git_dir} is gone. Its work is kept")
                remark(agent, f"The user can take it in the new place with: ivralo worktrees apply {worktree.name}")
            else:
                if settled is None:
                    settled = WorktreeSettled(agent.run, kept=place if await _holds_work(agent, worktree) else None)
                if settled.kept:
                    remark(agent, *naming(await ignored_files(worktree.git, worktree.git_dir)))
                    remark(agent, *await keep(worktree, outcome.part))
                else:
                    await clear_away(worktree, world.home, edits_in(world.archive, worktree), partial(remark, agent))
        worktree.claim(world.home).unlink(missing_ok=True)
    except (Problem, OSError) as error:
        settled = settled or WorktreeSettled(agent.run, kept=place if os.path.exists(place) else None)
        remark(agent, f"Its worktree could not be tidied, which the next start tries again: {explain(error)}")
    agent.emit(evolve(settled, refused=tuple(sorted(outcome.refused | outcome.returned))))


async def _holds_work(agent: Agent, worktree: Worktree) -> bool:
    world = agent.world
    if not worktree.is_whole:
        await worktrees.rebuild(worktree, world.home, world.snapshots, edits_in(world.archive, worktree))
        remark(
            agent,
            "Its worktree, or the .git in it, was deleted while it worked. It was rebuilt from its edits and the files "
            "that were left, and may lack what commands did",
        )
    how = f"The user can still take it with: ivralo worktrees apply {worktree.name}"
    try:
        patch = await gather(worktree)
    except Refusal:
        # Only a filter that may not run could tell what has changed.
        remark(agent, how)
        return True
    remark(agent, *uncarried(patch))
    if patch.names:
        remark(agent, f"Its patch changes {listed(patch.files)}", how)
    return bool(patch.names or patch.uncarried)


async def retire(agent: Agent, kept: Worktree) -> bool:
    """Remove a kept worktree whose work is superseded, if its ref holds its files as they are now. True if it did."""
    world = agent.world
    with suppress(Problem, OSError):
        async with locked(world.home, "applying", kept.common_dir):
            now = await gather(kept := worktrees.as_recorded(kept))
            held = await kept.git.run("rev-parse", "--verify", "--quiet", f"{kept.ref}^{{tree}}", check=False)
            if now.uncarried or now.tree != held.line:
                remark(agent, f"The worktree {kept.name} stays, since it holds changes that are in no commit")
                return False
            with within(_TIDY_SECONDS, "tidying", shield=True):
                await clear_away(kept, world.home, edits_in(world.archive, kept), partial(remark, agent))
            return True
    return False


def _whole(worktree: Worktree) -> Git:
    if not worktree.is_whole:
        raise Problem(f"the opener's worktree {worktree.path} was deleted")
    return worktree.git


def remark(agent: Agent, *lines: str) -> None:
    more = [f"And {len(lines) - MOST_REMARKS:,} more of that kind"] if len(lines) > MOST_REMARKS else []
    for line in map(encodable, [*lines[:MOST_REMARKS], *more]):
        if line not in agent.record.task.remarks:
            agent.emit(Remarked(agent.run, line))
