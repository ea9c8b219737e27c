"""`go test`, from what it prints with `-v` or `-json`."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.proof.results import CUT_SHORT, Outcome, Results

SHIMS = {"go": 'if [ "$1" = test ]; then shift; set -- test -v "$@"; fi'}
_TEST = re.compile(r" *--- (PASS|FAIL|SKIP): (\S+) \(")
_PACKAGE = re.compile(r"(ok  |FAIL)\t(\S+)(.*)")
_OUTCOMES: dict[str, Outcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def read(output: Sequence[str], written: Sequence[Path], results: Results) -> None:
    tests, said, speaker, is_finished = list[tuple[str, Outcome]](), dict[str, list[str]](), "", False
    for line in _as_printed(output):
        if line.startswith("=== "):
            speaker = line.split()[-1]
        elif found := _TEST.match(line):
            tests.append((speaker := found[2], _OUTCOMES[found[1]]))
        elif found := _PACKAGE.match(line):
            for title, outcome in tests:
                results.add(found[2], title, outcome, "\n".join(said.get(title, ())))
            if found[1] == "FAIL" and all(outcome != "failed" for _, outcome in tests):
                results.add(found[2], "", "failed", "\n".join(said.get(speaker, [found[3]])))
            elif found[1] != "FAIL" and tests and not is_finished:
                results.doubt(CUT_SHORT)
            tests, said, speaker, is_finished = [], {}, "", False
        elif line == "PASS":
            is_finished = True
        elif line != "FAIL" and len(lines := said.setdefault(speaker, [])) < 20:
            lines.append(line)


def _as_printed(output: Sequence[str]) -> Iterable[str]:
    """Under `-json` the packages' lines are mixed, so each package's come together at the end."""
    packages: dict[str, list[str]] = {}
    for line in output:
        if line.startswith('{"Time":'):
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                event = json.loads(line)
                packages.setdefault(event["Package"], []).append(event["Output"].removesuffix("\n"))
        else:
            yield line
    yield from (line for lines in packages.values() for line in lines)
