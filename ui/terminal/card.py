"""A question as it is drawn: who asks, what about, and the keys that answer it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain

from attrs import define

from ivralo.actors.events import FileStat, Question
from ivralo.runtime.text import listed, one_line
from ivralo.ui.terminal.diffs import detail_lines
from ivralo.ui.terminal.lines import (
    ACCENT,
    BAD,
    BLANK,
    BOLD,
    DIM,
    GOOD,
    INDENT,
    PLAIN,
    WARN,
    Line,
    Scroll,
    around,
    fit,
    hints,
    moved,
    rule,
    width_of,
    wrap,
)

MOST_NAMED = 50
_TONES = {"plain": DIM, "good": GOOD, "bad": BAD}
LEAST_BODY = 3
MOST_PINNED = 4
"""Rows of warnings that stay beside the keys. More scroll with the rest, or they would leave it no room."""


@define(eq=False)
class Card:
    question: Question
    answer: Callable[[str, str, Sequence[str]], None]
    """Takes the key, the reason and the chosen files."""
    lapsed: Callable[[], bool] = bool
    """Whether the question no longer applies. By default, never."""
    _body: tuple[int, Scroll] | None = None

    def takes_text(self, key: str) -> bool:
        return key in ("n", "r") or (key == "y" and self.question.kind == "ask")

    def scroll(self, key: str) -> None:
        if self._body:
            self._body[1].move(key)

    def lines(self, width: int, height: int, waiting: int, lit: Collection[str] | None) -> list[Line]:
        """`lit` are the keys that would answer now, or None to leave them all out. What does not fit scrolls."""
        question = self.question
        warnings = [line for text in question.warnings for line in wrap([(WARN, text)], width, [(WARN, "! ")])]
        pinned = len(warnings) <= MOST_PINNED
        foot = warnings * pinned + ([] if lit is None else _keys(question, lit, width))
        if self._body is None or self._body[0] != width:
            self._body = width, Scroll(chain([] if pinned else warnings, _body(question, width)))
        head = _head(question, waiting, width, max(1, height - len(foot) - LEAST_BODY))
        gap = [BLANK] if height - len(head) - len(foot) > 9 else []
        body = self._body[1].show(height - len(head) - len(foot) - 2 * len(gap), "↑↓ PgUp PgDn")
        return [*head, *gap, *body, *gap, *foot]


def _head(question: Question, waiting: int, width: int, height: int) -> list[Line]:
    heading, queue = (f"{WARN} {BOLD}", question.heading), f" · {waiting} more waiting" if waiting else ""
    if height == 1 or width_of(fit([heading], width)) + len(queue) + 6 <= width:
        head = [rule(width, [heading, (DIM, queue)], WARN)]
    else:
        head = [rule(width, [(DIM, queue[3:])] if queue else BLANK, WARN), *wrap([heading], width)]
    if question.brief:
        head += wrap([(DIM, "Brief: " + one_line(question.brief, max(20, width * 3 // 2)))], width)
    return head[:height]


def _body(question: Question, width: int) -> Iterator[Line]:
    tool, _, subject = question.title.partition(" ")
    # A title that only repeats what follows, or the start of it, would take its room.
    repeated = subject and one_line(question.detail, len(subject) + 1).startswith(subject.removesuffix("…"))
    names_file = question.kind == "edit" and question.syntax == "diff"
    yield from wrap([(BOLD, tool if repeated and not names_file else question.title)], width)
    for passage in question.passages:
        yield from wrap([(_TONES[passage.tone], passage.title)], width)
        if passage.text:
            margin = [(DIM, "  │ ")]
            yield from wrap([(PLAIN, re.sub(r"\n\s*\n", "\n", passage.text))], width, margin, margin)
    if question.stats:
        yield from (stat_line(stat, width) for stat in question.stats[:MOST_NAMED])
        yield from [[(DIM, f"  and {len(question.stats) - MOST_NAMED:,} more")]] * (len(question.stats) > MOST_NAMED)
    elif question.files:
        yield from wrap([(DIM, "Files: "), (PLAIN, listed(question.files, MOST_NAMED))], width)
    if question.detail:
        yield from [BLANK] * bool(question.files)
        margin = [(PLAIN, "  " if question.syntax == "diff" else "    ")]
        yield from detail_lines(question.detail, question.syntax, width, margin, names=question.kind != "edit")


def stat_line(stat: FileStat, width: int, margin: Line = INDENT) -> Line:
    counts = [(DIM, "binary")] if stat.added is None else [(GOOD, f"+{stat.added}"), (BAD, f" -{stat.removed}")]
    counts += [(WARN, " conflicts")] * stat.conflicts
    name = f"{stat.renamed_from} → {stat.path}" if stat.renamed_from else stat.path
    return [*fit([*margin, (PLAIN, name)], width - width_of(counts) - 2), (PLAIN, "  "), *counts]


def _keys(question: Question, lit: Collection[str], width: int) -> list[Line]:
    rows: list[Line] = []
    for key, meaning in question.keys.items():
        key_style, style = (f"{WARN} {BOLD} reverse", PLAIN) if key in lit else (DIM, DIM)
        choice = [(PLAIN, "  "), (key_style, f" {key} "), (style, " ")]
        if rows and width_of([*rows[-1], *choice, (style, meaning)]) <= width:
            rows[-1] = [*rows[-1], *choice, (style, meaning)]
        else:
            rows += wrap([(style, one_line(meaning, max(80, width * 3 // 2)))], width, choice)
    return rows


class FilePicker:
    """Chooses which files of a patch land."""

    keys = hints(("↑↓", "move"), ("Space", "choose"), ("Enter", "apply the chosen"), ("Esc", "back"))

    def __init__(self, card: Card, take: Callable[[list[str]], None]) -> None:
        self.card, self._take = card, take
        self._stats = card.question.stats
        self._chosen = set[int]()
        self._at = 0

    def press(self, key: str) -> None:
        self._at = moved(self._at, len(self._stats), key)
        if key == " ":
            self._chosen ^= {self._at}
        elif key == "enter" and self._chosen:
            self._take([self._stats[index].path for index in sorted(self._chosen)])

    def lines(self, width: int, height: int) -> list[Line]:
        title = [
            (BOLD, "Files to apply"),
            (DIM, f" · {len(self._chosen)} of {len(self._stats)}; the rest stay in the worktree"),
        ]
        lines = [rule(width, title)]
        for index in around(self._at, len(self._stats), max(1, height - 1)):
            mark = f"{'›' if index == self._at else ' '} [{'x' if index in self._chosen else ' '}] "
            lines.append(stat_line(self._stats[index], width, [(f"{ACCENT} {BOLD}", mark)]))
        return lines
