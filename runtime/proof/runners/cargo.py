"""`cargo test`, from what it prints."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ivralo.runtime.proof.results import CUT_SHORT, Outcome, Results

# Told to be quiet, it prints a dot in place of each name. And it stops at the first program with a failing test.
SHIMS = {
    "cargo": """own=; for one; do case $one in [-+]*) continue;; test) own=--no-fail-fast;; esac; break; done
test -z "$own" || for one; do
shift; case $one in -q|--quiet|--no-fail-fast) ;; test) set -- "$@" test $own; own=;; *) set -- "$@" "$one";; esac
done"""
}
_PROGRAM = re.compile(r" +Running .*/([^/]+)-[0-9a-f]{16}\)?$")
_TEST = re.compile(r"test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (.*)")
_DOCTEST = re.compile(r"(\S+) - (.*?) ?\(line (\d+)\)")
_OUTCOMES: dict[str, Outcome] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}


def read(output: Sequence[str], written: Sequence[Path], results: Results) -> None:
    unit, speaker, waiting, is_running = "", "", "", False
    tests, said = dict[str, Outcome](), dict[str, list[str]]()
    for number, line in enumerate(output):
        if found := _TEST.match(line) if is_running else None:
            waiting, line = found[1], found[2]
        # With --nocapture, what a test prints comes between its name and its result.
        if waiting and (outcome := _OUTCOMES.get(line.partition(",")[0])):
            tests[waiting], waiting = outcome, ""
        elif found := _PROGRAM.match(line):
            unit = found[1]
        elif re.fullmatch(r"running \d+ tests?", line):
            if is_running:
                results.doubt(CUT_SHORT)
            is_running = True
        elif found := re.fullmatch(r"---- (.+) stdout ----", line):
            speaker = found[1]
        elif is_running and line.startswith(("test result: ", "error: test failed")):
            _add(unit, tests, said, results)
            if line.startswith("error"):
                results.add(unit, "", "failed", "\n".join(output[number : number + 5]))
            tests, said, speaker, waiting, is_running = {}, {}, "", "", False
        elif line.startswith("error: could not compile"):
            first = next(index for index, one in enumerate(output) if one.startswith("error"))
            results.add("the build", "", "failed", "\n".join(output[first : first + 12]))
        elif line == "failures:":
            speaker = ""
        elif speaker and line and len(lines := said.setdefault(speaker, [])) < 20:
            lines.append(line)
    if is_running and unit:
        _add(unit, tests, said, results)
        results.doubt(CUT_SHORT)


def _add(unit: str, tests: dict[str, Outcome], said: dict[str, list[str]], results: Results) -> None:
    """A doctest is printed with its line, which any edit moves. So it is named by its place among its item's."""
    places, doctests = Counter[object](), {title: found for title in tests if (found := _DOCTEST.fullmatch(title))}
    for title in sorted(tests, key=lambda title: int(doctests[title][3]) if title in doctests else 0):
        name = unit or "tests", title
        if found := doctests.get(title):
            places[item := found.group(1, 2)] += 1
            name = found[1], f"{found[2]} (example {places[item]})".strip()
        results.add(*name, tests[title], "\n".join(said.get(title, ())))
