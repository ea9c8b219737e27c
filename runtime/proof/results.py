"""What one run of a check says of each test."""

import re
import sys
from typing import Literal

from attrs import Factory, define

from ivralo.runtime.text import encodable

Outcome = Literal["skipped", "passed", "failed"]
OUTCOMES: tuple[Outcome, ...] = ("skipped", "passed", "failed")
"""Of two results under one name, the later in this order counts."""
MOST_TESTS = 500_000
MOST_MESSAGES = 50
LONGEST_NAME = 300
LONGEST_MESSAGE = 1500
CUT_SHORT = "the test runner ended before it had finished"


@define(eq=False)
class Results:
    """A test's name is `UNIT::TITLE`, where the unit is its file, or else its package, class or program.

    A unit's name alone stands for one that could not be built or loaded.
    """

    outcomes: dict[str, Outcome] = Factory(dict)
    messages: dict[str, str] = Factory(dict)
    """Of the first failures."""
    problem: str = ""
    """Why they cannot be trusted."""
    tells_its_end: bool = False
    """Whether the runner says when it has finished in a way that no print can imitate."""
    replaced: set[str] = Factory(set)
    """The runner's own functions that something replaced while it ran."""

    def add(self, unit: str, title: str, outcome: Outcome, message: str = "") -> None:
        name = f"{unit}::{title}" if title else unit
        if not name.isprintable():
            name = encodable(re.sub(r"[\s\x00-\x1f\x7f-\x9f]", " ", name))
        # Several runs hold the same names.
        name = sys.intern(name[:LONGEST_NAME])
        if len(self.outcomes) >= MOST_TESTS:
            self.doubt(f"the report has over {MOST_TESTS:,} tests")
        elif OUTCOMES.index(outcome) >= OUTCOMES.index(self.outcomes.get(name, outcome)):
            self.outcomes[name] = sys.intern(outcome)  # type: ignore[assignment]
            if outcome == "failed" and len(self.messages) < MOST_MESSAGES:
                self.messages.setdefault(name, encodable(message.strip()[:LONGEST_MESSAGE]))

    def doubt(self, problem: str) -> None:
        self.problem = self.problem or problem

    def having(self, outcome: Outcome) -> list[str]:
        return [name for name, its in self.outcomes.items() if its == outcome]


def is_unit(name: str) -> bool:
    return "::" not in name


def unit_of(name: str) -> str:
    return name.partition("::")[0]


def defined_as(name: str) -> str:
    """The word or title under which a test is written, without its groups and parameters."""
    title = name.partition("::")[2]
    if found := re.match(r"(?:\w+::)*(\w+)(?:[\[/].*|\((?!.*::).*)?$", title):
        return found[1]
    return title.rpartition("::")[2]
