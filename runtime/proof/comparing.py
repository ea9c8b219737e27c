"""What the results of runs on different files say when they are put side by side."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from ivralo.runtime.proof.reading import Reading
from ivralo.runtime.proof.results import defined_as, is_unit, unit_of
from ivralo.runtime.proof.runs import Run
from ivralo.runtime.proof.sides import is_code
from ivralo.runtime.text import listed

THE_CHECK = "the check"
"""Stands for the tests of a check that names none."""
NAMED = 3
"""The most names in one sentence."""
_BY_VALUES = re.compile(r"\[(?!.*[A-Za-z_]\d+[-\]]).*\]$")
"""A case's name in which pytest has numbered no argument."""


def telling_run(news: Sequence[Run], olds: Sequence[Run]) -> Run:
    """Of the runs on the new files. A change that passes only at times fails, unless the old files were no steadier."""
    unsteady = flaky_in([olds])
    failing = (run for run in news if not run.ok and not (run.failures or {THE_CHECK}) <= unsteady)
    return next(failing, None) or max(news, key=lambda run: run.ok)


def failing_before_too(old: Run, new: Run, flaky: Collection[str]) -> set[str]:
    """The new run's failures that the old one had, if only in another file or as a unit that could not be built."""
    before, now = old.failures.difference(flaky), new.failures.difference(flaky)
    moved = {name.partition("::")[2] for name in before - new.results.outcomes.keys()} - {""}
    same = {name for name in now if not before.isdisjoint((name, unit_of(name)))}
    return same | {name for name in now - old.results.outcomes.keys() if name.partition("::")[2] in moved}


def has_regressed(first: Run, second: Run) -> bool:
    """Whether something that passed in the first run fails in the second, or can no longer be built."""
    passed = first.results.having("passed")
    if second.failures and not all(map(is_unit, second.failures)):
        return not second.failures.isdisjoint([*passed, *map(unit_of, passed)])
    return not second.ok and (first.ok or any(name not in second.results.outcomes for name in passed))


def not_running(reading: Reading, old: Run, mixed: Run, new: Run, unsteady: Collection[str]) -> list[str]:
    """The tests that passed or failed before, are still there, and gave no result."""
    now = new.results.outcomes
    ran = (name for run in {old, mixed} for name, its in run.results.outcomes.items() if its != "skipped")
    lost = {name for name in ran if now.get(name, "skipped") == "skipped" and not is_unit(name)}.difference(unsteady)
    # A table's cases may be named by their places, so for one that was edited only their numbers tell.
    before, after = (Counter(map(_kind, run.results.outcomes.items())) for run in (old, new)) if lost else ({}, {})
    for name in [name for name in lost if name in now and reading.is_touched(name) and not _BY_VALUES.search(name)]:
        skipped, ran_too = _kind((name, "skipped")), _kind((name, "passed"))
        if after[skipped] <= before.get(skipped, 0) or after.get(ran_too, 0) >= before.get(ran_too, 0) > 0:
            lost.remove(name)
    absent = [name for name in lost if name not in now]
    if absent:
        running = [name for name, its in now.items() if its != "skipped"]
        left_over = new.written - old.written  # The old run found these as a build of the new files had left them.
        known = {name: its for name, its in old.results.outcomes.items() if unit_of(name) not in left_over}
        absent = reading.still_there(absent, running, known)
    return sorted({*absent, *(name for name in lost if name in now), *reading.shadowed(old.results.outcomes)})


def never_run(reading: Reading, old: Run, new: Run) -> list[str]:
    """The old tests that the old run stopped short of, and that give no result now either. The change may be why."""
    unknown = (name for name in new.results.having("skipped") if name not in old.results.outcomes)
    idle = [name for name in unknown if unit_of(name) in old.failures or not reading.is_touched(name)]
    before = old.results.outcomes
    is_cargo = "Cargo.toml" in reading.tracked and all(map(is_unit, before)) and new.results.outcomes
    absent = reading.rust_tests().difference(map(defined_as, new.results.outcomes)) if is_cargo else ()
    return sorted({*idle, *absent})


def given_up(reading: Reading, run: Run, tests: Collection[str]) -> list[str]:
    """Those of these tests that a run skipped, or left out although the change still has them."""
    outcomes = run.results.outcomes
    ran = {(unit_of(name), defined_as(name)) for name, its in outcomes.items() if its != "skipped"}
    absent = (name for name in tests if run.ok and (unit_of(name), defined_as(name)) not in ran)
    return sorted({*filter(reading.is_written, absent), *(name for name in tests if outcomes.get(name) == "skipped")})


def weakness_of(
    old: Run,
    mixed: Run,
    new: Run,
    flaky: Collection[str],
    not_run: Sequence[str],
    files: Sequence[str],
    unreached: set[str],
) -> str:
    """Why the new files seem better than they are. `mixed` has the old tests on the new source: all but `files`."""
    now, failed_now = new.results.outcomes, new.failures.difference(flaky)
    if new.ok and failed_now and not (old.ok and failed_now <= old.failures):
        return f"the check exits with 0 although {listed(sorted(failed_now), NAMED)} failed"
    for run in (one for one in (new, mixed) if one.ok and one.results.problem and not old.results.problem):
        return run.results.problem
    unfixed = [name for name in sorted(old.failures - new.failures) if not passing(name, mixed, old)]
    for name in (name for name in (*unfixed, *sorted(unreached)) if name not in flaky and (new.ok or name in now)):
        how = {"passed": only_with(files), "skipped": "is now skipped"}
        state = "passed" if passing(name, new, old, False) else now.get(name, "")
        failure = "fails as it was written" if name in unreached else "failed before"
        return f"{name} {failure}, and {how.get(state, 'no longer runs')}"
    if lost := [name for name in not_run if new.ok or name in now]:
        return f"{listed(lost, NAMED)} no longer run{'s' * (len(lost) == 1)}"
    if not old.ok and old.results.outcomes and (replaced := mixed.results.replaced - old.results.replaced):
        return f"the patch replaces the runner's {listed(sorted(replaced), NAMED)}"
    if not old.ok and (rewritten := mixed.rewritten - old.rewritten) and mixed.ok:
        return f"the patch rewrites {listed(sorted(rewritten), NAMED)} as the check runs"
    return ""


def _kind(result: tuple[str, str]) -> tuple[str, bool]:
    """A test's name without its case, and whether it was skipped."""
    return re.sub(r"\[.*\]$|\W*\d+\W*$(?<=\W)", "", result[0]), result[1] == "skipped"


def only_with(files: Sequence[str]) -> str:
    return f"passes only with the patch's own tests or settings{f', in {listed(files, NAMED)}' * bool(files)}"


@lru_cache(1)
def _renamed(run: Run, old: Run) -> dict[str, list[str]]:
    """For each unit that has as many new cases as it has lost, all of which pass, those."""
    now, before, fresh = run.results.outcomes, old.results.outcomes, dict[str, list[str]]()
    for name in sorted(now.keys() - before.keys()):
        fresh.setdefault(unit_of(name), []).append(name)
    lost = Counter(map(unit_of, before.keys() - now.keys()))
    return {unit: new for unit, new in fresh.items() if len(new) >= lost[unit] and {now[n] for n in new} == {"passed"}}


def passing(name: str, run: Run, old: Run, is_as_written: bool = True) -> list[str]:
    """This test if it passes. For a unit that could not be built, its tests that pass.

    If `run` had the old tests, a case can have lost its name only because that comes from the source.
    """
    outcomes = run.results.outcomes
    if name in outcomes:
        return [name] * (outcomes[name] == "passed")
    if not is_unit(name):
        return _renamed(run, old).get(unit_of(name), []) if is_as_written else []
    unknown = [one for one in run.results.having("passed") if one not in old.results.outcomes]
    own = [one for one in unknown if unit_of(one) == name]
    return own or ([] if is_code(name) else unknown)


def flaky_in(groups: Iterable[Sequence[Run]]) -> set[str]:
    """The tests that gave two results on the same bytes."""
    found: set[str] = set()
    for first, *others in groups:
        for other in others:
            theirs = other.results.outcomes
            named = {name for name, its in first.results.outcomes.items() if theirs.get(name, its) != its}
            found |= named or ({THE_CHECK} if first.ok != other.ok else set())
    return found


def at_times_skipped(groups: Iterable[Sequence[Run]]) -> set[str]:
    """The tests that both ran and were skipped on the same bytes."""
    found: set[str] = set()
    for runs in groups:
        skipped = {name for run in runs for name in run.results.having("skipped")}
        found.update(name for name in skipped for run in runs if run.results.outcomes.get(name, "skipped") != "skipped")
    return found
