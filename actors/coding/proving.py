"""The judgement of the workspace's files against a commit, with no session and no model."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio
from attrs import evolve, frozen

from ivralo.actors.coding.checks import verdict_of
from ivralo.actors.events import Verdict
from ivralo.actors.policy.network import ListedHosts
from ivralo.actors.policy.project import Project as Choices
from ivralo.actors.settings import find_home, load_settings
from ivralo.runtime.errors import Problem, Refusal, UsageProblem
from ivralo.runtime.files.folders import delete
from ivralo.runtime.files.scratch import KEEP, abandoned_scratches, open_scratch
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.comparing import files_at
from ivralo.runtime.git.repository import find_repository
from ivralo.runtime.proof.diff import diff_of_folders
from ivralo.runtime.proof.hunks import Hunks, untested_hunks
from ivralo.runtime.proof.judgement import Judgement
from ivralo.runtime.proof.judging import MOST_TRIES, Case
from ivralo.runtime.proof.runs import Maker, Runs
from ivralo.runtime.text import listed, one_line
from ivralo.runtime.worker.confinement import check_confinement
from ivralo.runtime.worker.project import Project
from ivralo.runtime.worker.sandbox import Plan


@frozen
class Proven:
    verdict: Verdict
    output: str
    judgement: Judgement
    hunks: Hunks


async def prove(
    folder: Path, check: str | None, base: str, tell: Callable[[str], None], on_verdict: Callable[[Verdict, str], None]
) -> Proven:
    """`tell` gets a line on each step. `on_verdict` is called before the hunks are tried."""
    settings = load_settings(home := find_home())
    if not (command := (Choices(home, folder).read().check if check is None else check).strip()):
        raise UsageProblem('there is no check: give one, as in ivralo prove --check "pytest -q"')
    try:
        repository = await find_repository(folder)
    except Refusal as refusal:
        raise UsageProblem(f"prove runs on a copy such as a coder gets, and {refusal}") from None
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for left in abandoned_scratches(home):
        if not (left / KEEP).exists():
            await delete(left)
    network = partial(ListedHosts, settings.sandbox)
    plan = Plan(Project(repository.top, home, folder), Checkout(folder, folder, home), network())
    if not settings.confine:
        tell("The check runs with your own rights, because the settings say confine = false.")
    elif reason := await check_confinement(home):
        raise Problem(reason)
    runs = Runs(plan if settings.confine else evolve(plan, network=None))
    for _ in range(MOST_TRIES):
        async with open_scratch(home) as scratch:
            make = Maker(network, await runs.look())
            names, left_out = await files_at(repository, base, home, scratch / "old")
            caveat = f"Not compared, being new submodules, untracked secrets or huge: {listed(left_out, 10)}"
            diff = await trio.to_thread.run_sync(diff_of_folders, names, repository.top, scratch)
            if not diff.new:
                advice = caveat if left_out else "To judge commits, name the one before them with --base"
                raise UsageProblem(f"there is nothing to prove: the files are as in {one_line(base)}. {advice}")
            dated = "rev-list", "-1", "--timestamp", "--end-of-options", base
            diff.since = float(next(iter((await repository.git.run(*dated, check=False)).line.split()), math.inf))
            case = Case(runs, command, diff, make, True, lambda words: tell(f"Running the check on {words}"))
            judgement = await case.judge()
            judgement = evolve(judgement, caveats=[*judgement.caveats, *[caveat] * bool(left_out)])
            if await runs.still_hold(case.used):
                on_verdict(*(verdict := verdict_of(case, judgement)))
                return Proven(*verdict, judgement, await untested_hunks(case, judgement))
            changed = sorted({name for run in case.used for name in await runs.outdating(run)})
            shown = listed([os.path.relpath(repository.top / name, folder) for name in changed], 5)
            tell(f"Changed meanwhile: {shown}")
    raise Problem(f"files kept changing while the check ran ({shown}): stop what writes them, and try again")
