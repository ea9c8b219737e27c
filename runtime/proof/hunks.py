"""Finding the hunks of a judged change that no test notices, by taking each back."""

import trio
from attrs import Factory, define, evolve

from ivralo.runtime.proof.diff import Hunk
from ivralo.runtime.proof.judgement import Judgement
from ivralo.runtime.proof.judging import Case
from ivralo.runtime.proof.reading import is_remark
from ivralo.runtime.proof.results import is_unit
from ivralo.runtime.proof.runs import Run

HUNK_SECONDS = 60


@define
class Hunks:
    """What the check did when each hunk of the source was taken back."""

    unnoticed: list[Hunk] = Factory(list)
    needed_to_build: list[Hunk] = Factory(list)
    untried: int = 0

    def common(self, other: "Hunks") -> "Hunks":
        """What the tests of neither check notice."""
        quiet, built = ({(one.name, one.line) for one in some} for some in (other.unnoticed, other.needed_to_build))
        unnoticed = [one for one in self.unnoticed if (one.name, one.line) in quiet]
        rest = (one for one in (*self.unnoticed, *self.needed_to_build) if one not in unnoticed)
        needed = [one for one in rest if (one.name, one.line) in quiet | built]
        return Hunks(unnoticed, needed, max(self.untried, other.untried))


async def untested_hunks(case: Case, judgement: Judgement) -> Hunks:
    """Take the source's hunks back one by one, for `HUNK_SECONDS` at most."""
    whole, is_telling = judgement.run, judgement.passed or judgement.proof == "proved"
    is_telling = is_telling and judgement.without is not None  # Or the check runs a build of the new files.
    waiting = [hunk for hunk in case.hunks if is_telling and hunk.side == "source" and not is_remark(hunk)]
    found = Hunks(untried=len(waiting))
    with trio.move_on_after(HUNK_SECONDS if whole.seconds < HUNK_SECONDS else 0):
        for hunk in waiting:
            case.tell(f"the new files less {hunk.name}:{hunk.line}")
            if not (run := await _without(case, hunk, whole)):
                break
            failures = run.failures - whole.failures
            has_stopped = len(run.results.outcomes) < len(whole.results.outcomes) and not run.ending.why
            if run.ok == whole.ok and not failures:
                found.unnoticed.append(hunk)
            elif all(map(is_unit, failures)) and (failures or has_stopped):
                found.needed_to_build.append(hunk)
            found.untried -= 1
    return found


async def _without(case: Case, hunk: Hunk, whole: Run) -> Run | None:
    """None if other files have changed since the verdict. The change itself may have landed."""
    if runs := case.seen.get(others := frozenset(case.hunks) - {hunk}):
        return runs[-1]
    files = await trio.to_thread.run_sync(case.diff.with_only, others, case.hunks)
    run = await case.runs.run(case.command, files, evolve(case.make, seconds=5 + 5 * whole.seconds, is_humble=True))
    await case.runs.look()
    changed = (await case.runs.outdating(run)).difference(files)
    return run if changed.isdisjoint(case.runs.plan.project.tracked) else None
