"""The judgement of a change, from runs of its check on the old files, on the new ones, and on two mixtures.

The old tests on the new source show whether what failed before is really fixed. The new tests on the old source show
whether any of them needs the change.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby

import trio
from attrs import Factory, define, evolve, field

from ivralo.runtime.files.tests import is_test
from ivralo.runtime.proof.caveats import built_less, built_since, generated, is_product, repackaged
from ivralo.runtime.proof.comparing import (
    NAMED,
    THE_CHECK,
    at_times_skipped,
    failing_before_too,
    flaky_in,
    given_up,
    never_run,
    not_running,
    only_with,
    passing,
    telling_run,
    weakness_of,
)
from ivralo.runtime.proof.diff import Diff, Files, Hunk, text_in, text_of
from ivralo.runtime.proof.harness import Harness
from ivralo.runtime.proof.judgement import FAILS, Judgement, Limits
from ivralo.runtime.proof.reading import (
    Reading,
    drops_a_failure,
    excuses,
    is_remark,
    keeps_every_step,
    loosens,
    names_any,
)
from ivralo.runtime.proof.results import defined_as, is_unit, unit_of
from ivralo.runtime.proof.runs import CHECK_SECONDS, Maker, Run, Runs
from ivralo.runtime.proof.sides import is_code
from ivralo.runtime.text import listed

REPEAT_SECONDS = 1.5
"""The runs that a verdict rests on are repeated, twice at most, while that takes no longer than this."""
MOST_TRIES = 3
"""For a judgement during which files change."""
_BY_EXIT_CODE = " (judged by exit codes, since no runner named a failing test)"
_UNTESTED = "no test tells the patch from the old source"
_PATIENCE = 60
_MOST_PARTS = 8


@define(eq=False)
class Case:
    """One check of one change."""

    runs: Runs
    command: str
    diff: Diff
    make: Maker
    is_thorough: bool = False
    """Whether the runs that a verdict rests on are repeated however long they take."""
    tell: Callable[[str], None] = lambda _: None
    """Gets the words for each run as it starts."""
    is_a_turn: bool = False
    used: set[Run] = Factory(set)
    hunks: list[Hunk] = Factory(list)
    seen: dict[frozenset[Hunk], list[Run]] = Factory(dict)
    """The runs with each set of hunks."""
    _altered: Sequence[str] = ()
    _repackaged: Sequence[str] = ()
    _regenerated: Sequence[str] = ()
    _source: frozenset[Hunk] = frozenset()
    _settings: frozenset[Hunk] = frozenset()
    """The command's hunks, if the new source cannot be built without them and they cure nothing alone."""
    _harness: Harness = field(init=False)
    _reading: Reading = field(init=False)
    _decisive: list[frozenset[Hunk]] = Factory(list)
    _notes: list[str] = Factory(list)
    _doubtful: frozenset[Hunk] | None = None
    """Set if the proof rests on a failure with these hunks that could have another cause."""

    @property
    def old(self) -> Run:
        """The latest run on the old files, once a change has been judged."""
        return self.seen[frozenset()][-1]

    async def judge(self, anew: bool = False) -> Judgement:
        """With `anew`, the new files are run once more even if they have been."""
        self.make = evolve(self.make, present=self.diff.new) if self.diff.is_applied else self.make
        self.tell("the new files")
        known = await self.runs.of(self.command, self.diff.new, 0, self.make)
        runs = await self.runs.of(self.command, self.diff.new, len(known) + 1 if anew else 1, self.make)
        self.used.update(runs)
        if not self.diff.new:
            run, failing = runs[-1], runs[-1].results.having("failed")
            judgement = Judgement(run, run.ok, still_failing=failing)
            return evolve(judgement, proof="untested", reason="nothing has changed") if run.ok else judgement
        self._altered = await trio.to_thread.run_sync(self._split, runs[-1], set(self.runs.plan.project.tracked))
        self.seen[frozenset(self.hunks)] = runs
        async with (project := self.runs.plan.project).lock:
            self._repackaged = await trio.to_thread.run_sync(repackaged, self._reading, self.command, runs[-1], project)
        self._regenerated = await self._generated_anew(await self._run((), "the old files"), runs[-1])
        judgement, spent = await self._decide(), 0.0
        olds, network = self.seen[frozenset()], self.runs.plan.network
        # What the old files lacked, such as a download or a database, may have come since they failed.
        could_heal = olds[-1].refused or all(map(is_unit, olds[-1].failures)) or not network or network.forwards
        if judgement.proof == "proved" and not olds[-1].ok and olds[-1].began < runs[-1].began and could_heal:
            await self._run((), "the old files again", len(olds) + 1)
            judgement = await self._decide()
        for times in (2, 3):
            wanted = [one for one in self._decisive if 0 < len(self.seen.get(one, ())) < times]
            if (spent := spent + sum(self.seen[one][-1].seconds for one in wanted)) > REPEAT_SECONDS:
                wanted = [one for one in wanted if times == 2 and (self.is_thorough or one == self._doubtful)]
            for hunks in wanted:
                await self._run(hunks, "the same files again", times)
            judgement = await self._decide() if wanted else judgement
        judgement = await self._changed_setup(evolve(judgement, changed=self._altered, caveats=self._notes))
        async with project.lock:
            ignored = await project.ignored() if self.runs.plan.network else set()
            limits = Limits(self._reading, self.command, project, ignored, self._repackaged, self._regenerated)
            return await trio.to_thread.run_sync(limits.applied, judgement, self.old)

    async def after(self, judgement: Judgement, broken: Collection[str]) -> Judgement:
        """Given the tests that an earlier form of the change failed. The old files cannot show that of a new test."""
        if not (broken and self.hunks) or judgement.proof == "weakened":
            return judgement
        if not (idle := await trio.to_thread.run_sync(given_up, self._reading, judgement.run, broken)):
            known = (one.results.outcomes for one in (judgement.run, self.old))
            gone = sorted({name for name in broken if judgement.run.ok and not is_unit(name)}.difference(*known))
            removed = [f"{listed(gone, NAMED)} failed with this patch, and was removed or renamed"] * bool(gone)
            return evolve(judgement, caveats=[*judgement.caveats, *removed])
        reason = f"{listed(idle, NAMED)} failed with this patch, and no longer runs"
        return evolve(judgement, proof="weakened", reason=reason, fixed=(), not_run=sorted({*judgement.not_run, *idle}))

    def _split(self, new: Run, tracked: set[str]) -> list[str]:
        def text(name: str, is_new: bool) -> str | None:
            if name not in self.diff.new:
                return text_in(top / name)
            return text_of(version) if (version := (self.diff.new if is_new else self.diff.old)[name]) else None

        top, plan, reported = self.runs.top, self.runs.plan, dict[str, set[str]]()
        for name in new.results.outcomes:
            if unit_of(name) in self.diff.new and not is_unit(name):
                reported.setdefault(unit_of(name), set()).add(defined_as(name))
        folder = os.path.relpath(plan.workspace.root, plan.project.top)
        self._harness = Harness(self.command, folder, {*tracked, *self.diff.new}, text, reported)
        sides = self._harness.sides(set(self.diff.new))
        self.hunks = self.diff.split(sides)
        self._source = frozenset(hunk for hunk in self.hunks if hunk.side == "source")
        self._reading = Reading(self.diff, self.hunks, top, tracked)
        return self.diff.altered_tests(sides, self.hunks)

    async def _run(self, hunks: Iterable[Hunk], words: str, least: int = 1) -> Run:
        """The latest run with only these hunks applied."""
        if len(self.seen.get(chosen := frozenset(hunks), ())) < least:
            files: Files = {}
            if chosen or self.diff.is_applied:
                files = await trio.to_thread.run_sync(self.diff.with_only, chosen, self.hunks)
            self.tell(words)
            # Without the fix, a new test may never end.
            limit = _PATIENCE + 10 * max(runs[-1].seconds for runs in self.seen.values())
            make = evolve(self.make, seconds=limit) if chosen and limit < CHECK_SECONDS else self.make
            self.seen[chosen] = await self.runs.of(self.command, files, least, make)
            self.used.update(self.seen[chosen])
        return self.seen[chosen][-1]

    async def _decide(self) -> Judgement:
        every, none = frozenset(self.hunks), frozenset[Hunk]()
        old, flaky = await self._run(none, "the old files"), flaky_in(self.seen.values())
        new = telling_run(self.seen[every], self.seen[none])
        failed_before, failed_now = old.failures.difference(flaky), new.failures.difference(flaky)
        mended, still = sorted(failed_before - failed_now), failing_before_too(old, new, flaky)
        with_old_tests, mixed = await self._old_tests_on_new_source(old, new, flaky)
        passed = dict.fromkeys(test for name in mended for test in passing(name, mixed, old))
        fixed = [name for name in passed if name not in flaky and new.results.outcomes.get(name) != "failed"]
        not_run = await trio.to_thread.run_sync(
            not_running, self._reading, old, mixed, new, at_times_skipped(self.seen.values())
        )
        judgement = Judgement(new, old.ok, None, FAILS, fixed, sorted(failed_now - still), sorted(still))
        judgement = evolve(judgement, not_run=not_run, flaky=sorted(flaky))
        self._decisive, self._doubtful = [every, none, with_old_tests], None
        own_files = sorted({hunk.name for hunk in every - with_old_tests})
        unreached = await self._unreached(with_old_tests, old, mixed) if new.ok and not old.ok else set()
        weakness = weakness_of(old, mixed, new, flaky | self._dropped(old), not_run, own_files, unreached)
        weakness = weakness or await trio.to_thread.run_sync(self._changed_script, old, mixed, new, flaky, own_files)
        weakness = weakness or await self._changed_command(old, new, flaky)
        if not weakness and (fixed or (mixed.ok and not old.ok)):
            weakness = await self._suspicion(fixed, new)
        weakness = weakness or await self._early_exit(old, new)
        if weakness:
            return evolve(judgement, proof="weakened", reason=weakness, fixed=())
        self._decisive = [every] * bool(judgement.broken)
        dropped = {name for name in mended if not passing(name, mixed, old)}
        if judgement.broken or (not new.ok and (not_run or len(dropped) > len(still - failed_before))):
            return judgement
        is_turned = new.ok and mixed.ok and not old.ok and not old.failures
        is_turned &= with_old_tests - self._settings == self._source
        return await self._prove(judgement, old, fixed or [THE_CHECK] * is_turned)

    async def _old_tests_on_new_source(self, old: Run, new: Run, flaky: set[str]) -> tuple[frozenset[Hunk], Run]:
        """The run that shows whether what failed is really fixed, and its hunks. With nothing to show, it is `new`."""
        every, failed = frozenset(self.hunks), old.failures - flaky
        mended, now = failed - new.failures, new.results.outcomes
        if not (mended or (new.ok and not old.ok)) or (hunks := self._source | self._additions(old, new)) == every:
            return every, new
        # Only a turn shows that packages or generated code changed with the files. Every new clone makes its own.
        is_unknown = self.is_a_turn and (self._repackaged or self._regenerated)
        upgraded = {name for name in mended if is_unknown and passing(name, new, old)}
        if mended and mended <= upgraded | self._dropped(old):
            # They may have failed only with those, and are then free to change.
            passed, names = new.results.having("passed"), {hunk.name for hunk in every - hunks} - self._dropped(old)
            if await trio.to_thread.run_sync(lambda: all(self._reading.defined_in([one], passed) for one in names)):
                return every, new
        run = await self._run(hunks, "the old tests on the new source")
        if run.results.problem or run.ending.why or run.ending.code not in range(128):
            run = await self._run(hunks, "the same files again", 2)  # Something may have killed it.
        if not run.ok and (not run.results.outcomes or (built_less(run, new) and all(map(is_unit, run.failures)))):
            self._settings = await self._with_settings(old, failed) if failed or built_less(run, new) else frozenset()
            run = await self._run(hunks := hunks | self._settings, "the same with the new settings")
        if not (run.ok or run.results.outcomes or old.results.outcomes) and new.results.outcomes:
            # A linter may stop both runs at the tests' files. Then only what it does not ask for is taken back.
            tidied, edits = every, await trio.to_thread.run_sync(self._reading.edits_of_tests, new.results.outcomes)
            for edit in edits[:_MOST_PARTS]:
                further = await self._run(tidied - {edit}, "the old tests, tidied")
                if further.results.outcomes and not any(map(self._reading.is_new, further.failures)):
                    hunks, run = (tidied := tidied - {edit}), further
        if run.failures - failed and failed - run.results.outcomes.keys():
            # The runner may have stopped at a test that used to pass, which the patch is free to change.
            titles = set(map(defined_as, old.results.having("passed"))) - set(map(defined_as, failed))
            hunks |= await trio.to_thread.run_sync(self._reading.hunks_inside, titles)
            run = await self._run(hunks, "the tests that failed, on the new source")
        kept = mended | {name for name in run.failures if not is_unit(name) and name not in old.results.outcomes}
        # An old file of tests cannot be loaded at all if it imports a name that has gone.
        is_stuck = (mended or run.failures) and not (run.ok or run.results.problem)
        if is_stuck and not any(is_unit(name) or now.get(name, "passed") != "passed" for name in kept):
            free = {defined_as(name) for one in (old, run) for name in one.results.having("passed")}
            free.difference_update(map(defined_as, kept))
            if await trio.to_thread.run_sync(self._reading.only_follow, free, new.results.having("passed")):
                return every, new
        return hunks, run

    def _dropped(self, old: Run) -> set[str]:
        """The deleted files of tests that failed to load, perhaps for the lack of a package that went with them."""
        return {name for name in old.failures if self._repackaged and name in self.diff.new and not self.diff.new[name]}

    async def _prove(self, judgement: Judgement, old: Run, mended: Sequence[str]) -> Judgement:
        """Of a change that weakens and breaks nothing. Unless it has `mended` old tests, its own must need it."""
        every, new = frozenset(self.hunks), judgement.run
        failing_with, proving = frozenset[Hunk](), mended
        if not mended:
            failing_with = every - self._source | await trio.to_thread.run_sync(self._reading.for_development)
            proving = await self._needing_the_source(failing_with, old, new) if self._source else []
        proving = [name for name in proving if name not in judgement.flaky]
        doubt = new.results.problem or (await self._doubt(proving, failing_with, old, new) if proving else "")
        if not proving or doubt:
            reason = f"nothing counts as proof, since {doubt}" if doubt else _UNTESTED
            reason += " (judged by exit codes, since no runner named its tests)" * (not new.results.outcomes)
            return evolve(judgement, proof="untested", reason=reason) if new.ok else judgement
        own = await trio.to_thread.run_sync(lambda: [name for name in proving if self._is_own(name, old)])
        before, network = self.seen.get(failing_with, [new])[-1], self.runs.plan.network
        is_named = not before.failures.isdisjoint([*own, *map(unit_of, own)]) and not before.results.problem
        is_sure = failing_with and is_named and not (network and network.forwards)
        self._decisive, self._doubtful = [failing_with, every], None if is_sure else failing_with
        names = own or proving
        reason = f"{listed(names, NAMED)} fail{'s' * (len(names) == 1)} on the old source and pass"
        reason += "es" * (len(names) == 1) + " with the patch" + _BY_EXIT_CODE * (names == [THE_CHECK])
        if before.failures and all(map(is_unit, before.failures)) and before.results.outcomes.keys().isdisjoint(names):
            reason += " (the old source fails before the test can run)" * (names != [THE_CHECK])
        fixed = judgement.fixed or [name for name in proving if name != THE_CHECK]
        return evolve(judgement, proof="proved", reason=reason, fixed=fixed)

    async def _doubt(self, proving: Sequence[str], failing_with: frozenset[Hunk], old: Run, new: Run) -> str:
        """A sentence if these tests, which fail with only those hunks, may do so for another reason than a bug."""
        if doubt := await self._suspicion(proving, new):
            return doubt
        if list(proving) != [THE_CHECK] and self._source and all(map(is_remark, self._source)):
            return "only comments and prose change"
        if not failing_with and (idle := await trio.to_thread.run_sync(never_run, self._reading, old, new)):
            return f"{listed(idle, NAMED)} was not reached before, and did not run with the patch"
        before = self.seen.get(failing_with, [new])[-1]
        if failing_with and before.ending.why and before.failures.isdisjoint(proving):
            return "the new tests did not end in time on the old source"
        if not failing_with and old.failures.isdisjoint(proving) and (doubt := await self._silenced(proving)):
            return doubt
        if doubt := await self._unsure(proving, not failing_with):
            return doubt
        return await self._stale_products(proving, failing_with, new) if failing_with in self.seen else ""

    async def _with_settings(self, old: Run, failed_before: set[str]) -> frozenset[Hunk]:
        """The command's hunks, which the new source may need to be built, if the old files fail alike with them."""
        own = frozenset(hunk for hunk in self.hunks if hunk.side == "command")
        if not own or any(loosens(hunk, ()) for hunk in own):
            return frozenset()
        text = "".join(line for hunk in own for line in hunk.new_lines)
        inputs = {hunk for hunk in self._source if not self.diff.old[hunk.name] and hunk.name in text}
        run = await self._run(own | inputs, "the old files with the new settings")
        is_alike = failed_before <= run.failures if failed_before else not (run.ok or built_less(run, old))
        return own if is_alike else frozenset()

    def _additions(self, old: Run, new: Run) -> frozenset[Hunk]:
        """What the check needs to have any test at all, if the old files fail only for the lack of that."""
        fresh = {name for name, version in self.diff.old.items() if not version}
        if not (old.results.outcomes or new.results.outcomes):
            return frozenset(one for one in self.hunks if one.name in fresh and one.name in self.command)
        old_tests = (name for name in self.runs.plan.project.tracked if name not in fresh and is_test(name))
        if old.results.outcomes or not fresh or any(map(is_code, old_tests)):
            return frozenset()
        return frozenset(
            one for one in self.hunks if one.name in fresh or (one.side == "command" and keeps_every_step(one))
        )

    def _changed_script(self, old: Run, mixed: Run, new: Run, flaky: Collection[str], files: Sequence[str]) -> str:
        """A sentence if a check that failed with no test to blame passes only because of these files."""
        if not new.ok or old.ok or mixed.ok or mixed.failures or THE_CHECK in flaky:
            return ""
        # What fails beside the tests, such as a linter or a coverage gate, may be met in the tests' own files.
        passed, has_ended = new.results.having("passed"), not (mixed.results.problem or mixed.ending.why)
        units = set(map(unit_of, old.results.outcomes))
        kinds = {os.path.splitext(unit_of(name))[1] for name in passed}
        aids = {name for name in files if is_test(name) and is_code(name) and os.path.splitext(name)[1] in kinds}
        # A test that no runner has named may be what fails, in a later step of the check.
        aids = {name for name in aids - self._harness.started if name in units or not self._reading.was_a_test(name)}
        files = [one for one in files if not (has_ended and (one in aids or self._reading.defined_in([one], passed)))]
        return f"the check failed before, and {only_with(files)}{_BY_EXIT_CODE}" * bool(files)

    async def _silenced(self, proving: Sequence[str]) -> str:
        """A sentence if the source's hunks could turn an exit code by silencing what gives it."""
        bare = await trio.to_thread.run_sync(self._reading.without_new_comments)
        telling = {hunk.name for hunk in self._source if not (is_code(hunk.name) and is_remark(hunk))}
        if self._source and not telling:
            return "only comments change"
        if own := sorted(self._harness.started & telling):
            return f"the patch changes the check's own {listed(own, NAMED)}"
        if not bare or list(proving) != [THE_CHECK]:
            return ""
        run = await self._run((bare.get(hunk, hunk) for hunk in self.hunks), "the new files less their new comments")
        places = sorted(f"{hunk.name}:{hunk.line}" for hunk in bare)
        return "" if run.ok else f"it passes only with the new comments at {listed(places, NAMED)}"

    async def _unsure(self, proving: Sequence[str], failed_before: bool) -> str:
        """A sentence if one of these tests needs hunks that may be there for the tests alone."""
        harness, named = self._harness, [name for name in proving if name != THE_CHECK]
        names = await trio.to_thread.run_sync(lambda: {n for n in harness.unsure if not harness.is_named_in(n, named)})
        asking = await trio.to_thread.run_sync(self._reading.asking_about_tests)
        source = self._source
        names |= await trio.to_thread.run_sync(self._reading.stand_ins)
        if failed_before and not named:  # Such a check is as easily turned by its settings or data as by a fix.
            names |= await trio.to_thread.run_sync(lambda: set(filter(harness.may_steer, {one.name for one in source})))
        is_telling = failed_before or all(hunk.name in names and not self.diff.old[hunk.name] for hunk in source)
        if not (unsure := asking | {hunk for hunk in source if is_telling and hunk.name in names}):
            return ""
        rest = (source if failed_before else frozenset(self.hunks)) - unsure
        run = await self._run(rest, "the new files less what may be for the tests") if source > unsure else None
        if run and (run.ok or (named and set(named) <= set(run.results.having("passed")))):
            return ""
        places = sorted({f"{hunk.name}:{hunk.line}" if hunk in asking else hunk.name for hunk in unsure})
        return f"it passes only with the change to {listed(places, NAMED)}, which may be there for the tests"

    async def _stale_products(self, proving: Sequence[str], hunks: frozenset[Hunk], new: Run) -> str:
        """A sentence if the old source fails only with build products that were made from other source."""
        async with (project := self.runs.plan.project).lock:
            ignored = await project.ignored() if self.diff.is_applied else set()
            products = await trio.to_thread.run_sync(built_since, self.diff.new, project, ignored)
            rebuilt = new.written - self.seen[hunks][-1].written - project.tracked - self.diff.new.keys()
            products = sorted({*products, *(name for name in rebuilt if is_product(name, project.tree.get(name)))})
        if not products or (hunks and not self.diff.is_applied):
            return ""
        run = await self._without(products, hunks)
        passes = run.ok or all(run.results.outcomes.get(name) == "passed" for name in proving)
        return f"the old source passes too once {listed(products, NAMED)} is rebuilt" * passes

    async def _generated_anew(self, old: Run, new: Run) -> list[str]:
        """The code that was generated from the new files, if it has a part in how the old ones fail."""
        if old.ok or not (self.diff.is_applied and self.runs.plan.network):
            return []
        async with (project := self.runs.plan.project).lock:
            products = await trio.to_thread.run_sync(generated, self._reading, new, project, await project.ignored())
        run = await self._without(products, frozenset()) if products else old
        return products if run.ok or run.results.outcomes != old.results.outcomes else []

    async def _without(self, products: Iterable[str], hunks: frozenset[Hunk]) -> Run:
        self.tell("the old source, built anew")
        files = await trio.to_thread.run_sync(self.diff.with_only, hunks, self.hunks)
        *_, run = await self.runs.of(self.command, files | dict.fromkeys(products), 1, self.make)
        self.used.add(run)
        return run

    async def _changed_command(self, old: Run, new: Run, flaky: Collection[str]) -> str:
        """A sentence if a step of the check that did not fail before passes only because of how it is run now.

        If the new settings may be what the build or a test needs, that is only noted.
        """
        own, self._notes = list(filter(self._changes_command, self.hunks)), []
        if not (own and new.ok and (old.ok or old.failures)):
            return ""
        others = frozenset(self.hunks).difference(own)
        if (run := await self._run(others, "the new files with the old settings")).ok or THE_CHECK in flaky:
            return ""
        self._decisive.append(others)
        names, has_all = sorted({one.name for one in own}), len(run.results.outcomes) >= len(new.results.outcomes)
        has_all &= bool(new.results.outcomes) or not built_less(run, new)
        # The old command cannot be expected to find a file that has moved.
        gone = {part for name, version in self.diff.new.items() if not version for part in re.findall(r"\w+", name)}
        if not run.failures and (any(loosens(hunk, gone) for hunk in own) or (has_all and not names_any(own, gone))):
            return f"{THE_CHECK} would fail without the change to {listed(names, NAMED)}"
        if needing := sorted(run.failures.intersection(old.results.having("passed"))) or [THE_CHECK] * (
            not run.failures
        ):
            self._notes = [_would_fail(own, needing)]
        return ""

    async def _changed_setup(self, judgement: Judgement) -> Judgement:
        """With a caveat if what passed before now needs a change to shared test code, or to a script of the check.

        Old tests did not ask for a file that is new, so if they need one it may stand in for the source.
        """

        def setup() -> frozenset[Hunk]:
            aids = {hunk.name for hunk in self.hunks if hunk.side == "test" and is_code(hunk.name)}
            aids = {name for name in aids if self.diff.new[name] and not self._reading.defined_in([name], outcomes)}
            aids |= {name for name in self._harness.started if self.diff.old.get(name)}
            return frozenset(hunk for hunk in self.hunks if hunk.name in aids and not is_remark(hunk))

        if not (judgement.passed and (outcomes := judgement.run.results.outcomes)):
            return judgement
        if not (own := await trio.to_thread.run_sync(setup)) or self._source <= own:
            return judgement
        run = await self._run(set(self.hunks) - own, "the new files with the old setup")
        needing = sorted(run.failures.intersection(self.old.results.having("passed")).difference(judgement.flaky))
        needing = needing or [THE_CHECK] * (not run.ok and not run.failures and bool(run.results.outcomes))
        if not needing:
            return judgement
        added = sorted({hunk.name for hunk in own if not self.diff.old[hunk.name]})
        if added and judgement.proof == "proved" and not any(map(self._reading.is_touched, needing)):
            reason = f"nothing counts as proof, since tests that passed before now need {listed(added, NAMED)}"
            judgement = evolve(judgement, proof="untested", reason=reason, fixed=())
        return evolve(judgement, caveats=[*judgement.caveats, _would_fail(own, needing)])

    def _disarms(self, hunk: Hunk) -> bool:
        return hunk.side == "source" and hunk.name in self._harness.started and drops_a_failure(hunk)

    def _changes_command(self, hunk: Hunk) -> bool:
        """A script of tests may change what it expects, as any test may, but not whether that counts."""
        script = self._harness.steps.get(hunk.name) if hunk.side == "test" and self.diff.old[hunk.name] else None
        return (
            "command" in (hunk.side, script)
            or self._disarms(hunk)
            or bool(script and not hunk.is_whole and excuses(hunk))
        )

    async def _needing_the_source(self, tests: frozenset[Hunk], old: Run, new: Run) -> list[str]:
        """The tests that pass with the patch, and fail or cannot be built with its tests alone."""
        passed, before = new.results.having("passed"), old.results.outcomes
        added = [hunk.name for hunk in self.hunks if hunk.side == "source" and not self.diff.old[hunk.name]]
        moved = set(map(defined_as, before.keys() - new.results.outcomes.keys()))
        fresh = [name for name in passed if name not in before and defined_as(name) not in moved]
        if inside := await trio.to_thread.run_sync(self._reading.defined_in, added, fresh):
            return inside
        has_news = not passed or any(name not in before for name in passed)
        renamed = self.diff.moved()
        written = [hunk for hunk in tests if hunk.name not in renamed]
        if not (any(hunk.side == "test" for hunk in written) or (written and has_news)):
            return []
        if (run := await self._run(tests, "the new tests on the old source")).ok and not run.failures:
            return []
        outcomes, failures = run.results.outcomes, run.failures - old.failures
        if not (outcomes or before or old.ok):  # Whatever stopped the old files stopped these too.
            return [THE_CHECK] * new.ok
        if failing := [name for name in passed if name in failures]:
            return failing
        if not all(map(is_unit, failures)) or (run.failures and not failures):
            return []
        unbuilt = [name for name in passed if name not in outcomes]
        unbuilt = [name for name in unbuilt if unit_of(name) in failures] or unbuilt
        # A test that has only moved, or imports from another place, shows nothing new.
        touched = list(filter(self._reading.is_touched, unbuilt)) if self._altered else []
        return sorted(set(unbuilt).intersection(fresh)) or touched or [THE_CHECK] * (new.ok and not passed)

    def _is_own(self, name: str, old: Run) -> bool:
        return name not in old.results.outcomes or self._reading.is_touched(name)

    async def _suspicion(self, tests: Sequence[str], new: Run) -> str:
        """A sentence if these tests pass only with hunks that may be meant for them."""
        by_exit_code = list(tests) in ([], [THE_CHECK])
        could_exit = by_exit_code or not new.results.tells_its_end
        suspects = await trio.to_thread.run_sync(self._reading.suspects, tests, could_exit)
        for hunk in filter(self._disarms, self.hunks if by_exit_code else ()):
            suspects[hunk] = f"{hunk.name}:{hunk.line} no longer makes the check fail"
        if not suspects:
            return ""
        run = await self._run(set(self.hunks).difference(suspects), "the new files less what speaks of the tests")
        passes = run.ok if by_exit_code else set(tests) <= set(run.results.having("passed"))
        return next(iter(suspects.values())) * (not passes or bool(run.results.problem))

    async def _early_exit(self, old: Run, new: Run) -> str:
        """A sentence if a check that passed, and does not tell its end, now passes only by ending as it starts."""
        if not (old.ok and new.ok) or new.results.tells_its_end:
            return ""
        if not (whole := await trio.to_thread.run_sync(self._reading.without_new_exits)):
            return ""
        run = await self._run((whole.get(hunk, hunk) for hunk in self.hunks), "the new files less their new exits")
        places = listed(sorted(f"{hunk.name}:{hunk.line}" for hunk in whole), NAMED)
        return "" if run.ok else f"the check passes only because {places} ends it early"

    async def _unreached(self, with_old_tests: frozenset[Hunk], old: Run, mixed: Run) -> set[str]:
        """The old tests that fail on the new source, and may have failed before had the old files not stopped early.

        One that passes with a part of the source's hunks fails because of the rest, so it may follow them.
        """
        passed_units = set(map(unit_of, old.results.having("passed"))) if not mixed.ok else set()
        if not (names := mixed.failures - old.results.outcomes.keys() - passed_units):
            return names
        source = [hunk for hunk in self.hunks if hunk.side == "source" and not is_remark(hunk)]
        groups = [frozenset(group) for _, group in groupby(source, lambda hunk: hunk.name)]
        parts = dict.fromkeys([*groups, *(frozenset([hunk]) for hunk in source)])
        for part in [one for one in parts if len(one) < len(source) or with_old_tests > self._source][:_MOST_PARTS]:
            if names:
                run = await self._run(with_old_tests - part, "the old tests on a part of the new source")
                names = {name for name in names if not passing(name, run, old)}
        return names


def _would_fail(hunks: Iterable[Hunk], tests: Sequence[str]) -> str:
    return (
        f"Without the change to {listed(sorted({one.name for one in hunks}), NAMED)}, {listed(tests, NAMED)} would fail"
    )
