"""CTest, from what it prints."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from ivralo.runtime.proof.results import Results

_TEST = re.compile(r" *\d+/\d+ Test +#\d+: (.{1,300}) \.+ *([^\s.].{0,80}?) +[\d.]+ sec")
_NEXT = re.compile(r" +Start +\d+: | *\d+/\d+ Test |\d+% tests passed")


def read(output: Sequence[str], written: Sequence[Path], results: Results) -> None:
    for number, line in enumerate(output, 1):
        if found := _TEST.match(line):
            title, how = found[1], found[2].replace("***", " ").strip()
            if how in ("Passed", "Skipped", "Not Run (Disabled)"):
                results.add("ctest", title, "passed" if how == "Passed" else "skipped")
            else:
                said = takewhile(lambda one: not _NEXT.match(one), output[number : number + 20])
                results.add("ctest", title, "failed", "\n".join([how, *said]))
