"""JUnit XML, from the files that the run itself wrote."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from xml.parsers import expat

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_file
from ivralo.runtime.proof.results import LONGEST_MESSAGE, Outcome, Results

MOST_BYTES = 256 << 20
_PIECE = 1 << 20
_OUTCOMES: dict[str, Outcome] = {"failure": "failed", "error": "failed", "skipped": "skipped"}


def read(output: Sequence[str], written: Sequence[Path], results: Results) -> None:
    bytes_left = MOST_BYTES
    for place in sorted(one for one in written if one.suffix.lower() == ".xml"):
        with suppress(OSError, Problem), open_file(place) as file:
            if b"<testsuite" not in file.read(4096).replace(b"\0", b""):
                continue
            if (bytes_left := bytes_left - place.stat().st_size) < 0:
                return results.doubt(f"the reports have over {MOST_BYTES >> 20} MB")
            try:
                file.seek(0)
                _parse(file, results)
            except (expat.ExpatError, ValueError, LookupError) as error:
                results.doubt(f"the report {place.name} is broken ({error})")


def _parse(file: BinaryIO, results: Results) -> None:
    suite, case, parser = "", dict[str, str](), expat.ParserCreate()
    outcome: Outcome = "passed"

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal suite, case, outcome
        if tag == "testsuite":
            suite = attributes.get("name", "")
        elif tag == "testcase":
            case, outcome = attributes, "skipped" if attributes.get("status") in ("notrun", "disabled") else "passed"
        elif tag in _OUTCOMES and outcome != "failed":
            outcome, case["said"] = _OUTCOMES[tag], attributes.get("message", "")
            parser.CharacterDataHandler = None if case["said"] else text

    def text(data: str) -> None:
        case["said"] = (case.get("said", "") + data)[:LONGEST_MESSAGE]

    def end(tag: str) -> None:
        parser.CharacterDataHandler = None
        if tag == "testcase":
            unit = case.get("classname") or suite or "tests"
            results.add(unit, case.get("name", ""), outcome, case.get("said", ""))

    def refuse(*_: object) -> None:
        raise ValueError("it declares entities")

    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = start, end, refuse
    while piece := file.read(_PIECE):
        parser.Parse(piece)
        if file.tell() - parser.CurrentByteIndex > 8 * _PIECE:
            raise ValueError("one of its tags is too long")
    parser.Parse(b"", True)
