"""What is found of a change, and how far that holds, given what the check did not build, install or reach."""

import re
from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import Literal

from attrs import evolve, frozen

from ivralo.runtime.proof.caveats import built_from_new, not_installed, not_rebuilt
from ivralo.runtime.proof.comparing import NAMED
from ivralo.runtime.proof.reading import Reading
from ivralo.runtime.proof.results import defined_as, unit_of
from ivralo.runtime.proof.runs import Run
from ivralo.runtime.text import listed
from ivralo.runtime.worker.project import Project

Proof = Literal["proved", "untested", "weakened"]
FAILS = "the check fails"


@frozen
class Judgement:
    run: Run
    """On the new files."""
    without: bool | None = None
    """Whether the check passes on the old files."""
    proof: Proof | None = None
    """None for a check that fails and shows no fix."""
    reason: str = FAILS
    fixed: Sequence[str] = ()
    broken: Sequence[str] = ()
    still_failing: Sequence[str] = ()
    not_run: Sequence[str] = ()
    unreached: Sequence[str] = ()
    """Those of `broken` that gave no result on the old files, and so may have failed there too."""
    flaky: Sequence[str] = ()
    changed: Sequence[str] = ()
    """The existing tests that it changes or deletes: `FILE::TEST`, or a file alone."""
    caveats: Sequence[str] = ()

    @property
    def passed(self) -> bool:
        return self.run.ok and self.proof != "weakened"


@frozen
class Limits:
    """Of one check of one change. Hold the project's lock, and use a thread."""

    reading: Reading
    command: str
    project: Project
    ignored: Collection[str]
    repackaged: Sequence[str]
    regenerated: Sequence[str]
    """Code that was generated from the new files, and that the old ones ran with."""

    def applied(self, judgement: Judgement, old: Run) -> Judgement:
        """With its caveats, and less what it took from a run on the old files that was not really on those."""
        reading, run, skipped = self.reading, judgement.run, judgement.run.results.having("skipped")
        caveats = [*judgement.caveats, *not_rebuilt(reading, run, self.project, self.ignored)]
        caveats += not_installed(reading, self.command, run)
        idle = [name for name in skipped if name not in old.results.outcomes and reading.is_touched(name)]
        if idle and judgement.proof != "weakened" and (old.ok or old.results.outcomes):
            caveats.append(f"New tests that are skipped: {listed(idle, NAMED)}")
        reached = {*old.results.outcomes, *map(unit_of, old.results.outcomes)} if judgement.broken else set()
        unknown = (name for name in judgement.broken if not old.ok and name not in reached)
        judgement = evolve(judgement, caveats=caveats, unreached=list(filterfalse(reading.is_touched, unknown)))
        if self.repackaged and not old.ok:
            why = f"the check does not install the packages of the old {listed(self.repackaged, NAMED)}"
            return without_old_files(judgement, f"{why}. Put the install in the check")
        early = [] if judgement.proof == "proved" else built_from_new(reading, old, self.project, self.ignored)
        early = early or list(self.regenerated)
        if early or not (old.ok or old.results.outcomes):  # Then only the text shows that a test used to run.
            lines = (line for hunk in reading.hunks if hunk.side == "test" for line in hunk.removed.values())
            edited = "\n".join([*judgement.changed, *lines])
            hidden = [one for one in skipped if re.search(rf"(?<!\w){re.escape(defined_as(one) or one)}(?!\w)", edited)]
            if hidden and judgement.proof != "weakened":
                reason = f"{listed(hidden, NAMED)} was changed, and is now skipped"
                judgement = evolve(judgement, proof="weakened", reason=reason, fixed=(), not_run=hidden)
        if not early:
            return judgement
        why = f"the check does not rebuild what was built from the new files ({listed(early, NAMED)})"
        return without_old_files(judgement, f"{why}. Put the build in the check")


def without_old_files(judgement: Judgement, why: str) -> Judgement:
    """Less all that rests on the run on the old files, except a weakening."""
    caveats = [*judgement.caveats, f"The old files could not be tested, since {why}"]
    failing = [*judgement.broken, *judgement.still_failing]
    judgement = evolve(judgement, without=None, fixed=(), caveats=caveats)
    judgement = evolve(judgement, broken=failing, unreached=failing, still_failing=())
    if judgement.proof == "weakened":
        return judgement
    if not judgement.run.ok:
        return evolve(judgement, proof=None, reason=FAILS)
    reason = "nothing can be proved or ruled out, since the old files could not be tested"
    return evolve(judgement, proof="untested", reason=reason)
