"""The question about a coder's patch, with all that ivralo knows of it."""

from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.handles import Desk
from ivralo.actors.coding.checks import Trial
from ivralo.actors.coding.landing import uncarried
from ivralo.actors.coding.workplace import MOST_REMARKS, Outcome
from ivralo.actors.events import FileStat, Passage, Status
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.actors.record.report import check_lines
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.claims import within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.leftovers import ignored_files, naming
from ivralo.runtime.git.merging import conflicts_of
from ivralo.runtime.git.patches import PATCH_SECONDS, Patch
from ivralo.runtime.git.repository import operation_in_progress
from ivralo.runtime.text import clip, count, encodable, listed

_LONGEST_PASSAGE = 20_000
_OUTPUT_LINES = 12


async def doubts_about(agent: Agent, patch: Patch, status: Status, trial: Trial, outcome: Outcome) -> list[str]:
    """The reasons why no standing approval covers it."""
    doubts = ["The coder reached a limit, so its work may be unfinished."] if status == "limit" else []
    if not trial.passed:
        doubts.append("Its check failed.")
    if trial.is_stale:
        doubts.append("Files kept changing while it was checked, so its verdict may not hold.")
    if outcome.refused:  # Whatever its files are called now.
        doubts.append(f"It carries on from work that you refused, in {listed(sorted(outcome.refused))}.")
    if any(name.startswith("../") for name in patch.files):
        doubts.append("It changes files outside the workspace.")
    # Only in the sandbox does the coder's git count the user's uncommitted work as committed.
    if not agent.world.settings.confine and (lost := await patch.takes_back()):
        doubts.append(f"It takes back your uncommitted work on {listed(lost)}.")
    return doubts


def bare_request(patch: Patch, doubts: list[str]) -> ApprovalRequest:
    """Enough for a standing approval to judge."""
    title = f"Apply its patch to {count(len(patch.names), 'file')}"
    warnings = (*doubts, *uncarried(patch)[:MOST_REMARKS])
    tool = None if doubts else "edit_file"
    return ApprovalRequest(
        "patch", tool, title, files=patch.files, warnings=tuple(map(encodable, warnings)), changes=True
    )


async def for_a_person(
    request: ApprovalRequest, agent: Agent, patch: Patch, target: Git, trial: Trial, desk: Desk, said: Sequence[str]
) -> ApprovalRequest:
    world, warnings, conflicts = agent.world, list(request.warnings), list[str]()
    warnings += naming(await ignored_files(patch.worktree.git, patch.worktree.git_dir))
    if operation := operation_in_progress(target.git_dir):
        warnings.append(f"A {operation} is in progress in the workspace.")
    # What keeps it from being merged is told when it is tried in earnest.
    with suppress(Problem, OSError), within(PATCH_SECONDS, "merging"):
        conflicts += map(patch.worktree.shown, await conflicts_of(patch, target, world.home))
    if conflicts:
        warnings.append(encodable(f"It will conflict with your changes in {listed(conflicts)}."))
    stats = [
        FileStat(one.path, one.renamed_from, one.added, one.removed, one.path in conflicts)
        for one in await patch.stats(target)
    ]
    return evolve(
        request,
        title=f"Apply its patch to {count(len(stats), 'file')}",
        detail=await patch.diff(target),
        syntax="diff",
        warnings=tuple(warnings),
        passages=tuple(await _passages(agent, patch, trial, desk, said)),
        stats=tuple(stats),
        choices=(("r", "send it back"), *[("f", "choose files")] * (len(stats) > 1)),
    )


async def _passages(agent: Agent, patch: Patch, trial: Trial, desk: Desk, said: Sequence[str]) -> list[Passage]:
    """`said` are the coder's answers, the latest last."""
    tests = () if trial.changes else agent.record.task.tests_changed
    passages = [Passage(line, tone=tone) for line, tone in check_lines(trial.verdicts, tests)]
    for result in (one for one in trial.results if not one.verdict.passed and one.verdict.how != "weakened"):
        lines = result.verdict.failures.splitlines()[:_OUTPUT_LINES] or result.output.splitlines()[-_OUTPUT_LINES:]
        passages += [Passage("What fails:", "\n".join(lines), "bad")] * bool(lines)
    passages.append(Passage("The coder says:", clip(said[-1], _LONGEST_PASSAGE) or "(nothing)"))
    if earlier := [one for one in dict.fromkeys(said) if one != said[-1]]:
        passages.append(Passage("Before it was sent back, it said:", clip("\n".join(earlier), _LONGEST_PASSAGE)))
    for review in (one for one in desk.reviews if one.task.finished):
        report = await review.task.collect()
        stale = " (stale: the patch has changed since)" * (review.tree not in (None, patch.whole or patch.tree))
        if report.status in ("done", "limit"):
            passages.append(Passage(f"Review by {report.label}{stale}:", clip(report.answer, _LONGEST_PASSAGE)))
        else:
            passages.append(Passage(f"No review by {report.label}: {report.reason}", tone="bad"))
    return passages
