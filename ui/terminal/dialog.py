"""Questions for the user, one at a time, and the rule that keeps them from taking keys meant for the prompt."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Literal

from attrs import define

from ivralo.actors.events import Question
from ivralo.runtime.text import one_line
from ivralo.ui.terminal.highlight import detail_lines
from ivralo.ui.terminal.lines import BLANK, BOLD, DIM, PLAIN, WARN, Line, Scroll, fit, rule, width_of, wrap

READING = 0.4
"""Seconds. A key that comes sooner after a question appears was on its way to somewhere else."""
TYPING = 1.0
"""Seconds after an edit in which the user counts as still typing."""
ALONE = 0.25
"""Seconds. A key that allows or stops something counts only if no letter follows this soon: "wait" is not `w`."""
OWN = 0
"""The id of a question that the terminal itself asks, in reply to a key."""


@define(eq=False)
class Card:
    question: Question
    answer: Callable[[str, str], None]
    """Takes the key and the reason."""
    lapsed: Callable[[], bool] = bool
    body: tuple[int, Scroll] | None = None


class Dialogs:
    def __init__(self, keys_are_free: Callable[[], bool]) -> None:
        self.cards: list[Card] = []
        self.pressed = ""
        """A key that answers the card unless it turns out to begin a word."""
        self._pressed_at = 0.0
        self._keys_are_free = keys_are_free
        self._focus: Literal["auto", "card", "prompt"] = "auto"
        self._seen: Card | None = None
        self._seen_at = self._typing_until = self._answered_at = -math.inf

    @property
    def card(self) -> Card | None:
        return self.cards[0] if self.cards else None

    @property
    def due(self) -> float:
        """When the card takes keys, or the key that was pressed counts."""
        if self.pressed:
            return self._pressed_at + ALONE
        return max(self._seen_at + READING, self._typing_until) if self.card else -math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    @property
    def listening(self) -> bool:
        if self.card is None or self.card is not self._seen:
            return False
        if self.pressed:
            return True
        return self._focus == "card" or (self._focus == "auto" and self._keys_are_free() and self.is_due)

    @property
    def just_answered(self) -> bool:
        """A key that is pressed twice or held must neither answer the next question nor land in the prompt."""
        return time.monotonic() < self._answered_at + READING

    def add(self, card: Card) -> None:
        if card.question.id != OWN:
            self.cards.append(card)
            return
        self.withdraw(OWN)
        self.pressed = ""
        self.cards.insert(0, card)
        self._seen, self._focus = card, "card"

    def withdraw(self, question: int | None) -> None:
        """Drop that question's card, and any that no longer applies."""
        self.cards = [card for card in self.cards if card.question.id != question and not card.lapsed()]
        if self.card is not self._seen:
            self.pressed = ""

    def press(self, key: str) -> None:
        self.pressed, self._pressed_at = key, time.monotonic()

    def settle(self, *, now: bool = False) -> None:
        """Answer with the key that was pressed, once it has stood alone."""
        if self.card and self.pressed and (now or self.is_due):
            self.answer(self.card, self.pressed)

    def answer(self, card: Card, key: str, reason: str = "") -> None:
        self.withdraw(card.question.id)
        self._answered_at = time.monotonic() if self.cards else -math.inf
        card.answer(key, reason)

    def hold(self) -> None:
        self._answered_at = time.monotonic()

    def typed(self, quiet: float = TYPING) -> None:
        self._focus, self._typing_until = "auto", time.monotonic() + quiet

    def toggle(self) -> None:
        self._focus = "prompt" if self.listening else "card"

    def hide(self) -> None:
        self._seen, self.pressed = None, ""

    def scroll(self, key: str) -> None:
        if self.card and self.card.body:
            self.card.body[1].move(key)

    def lines(self, width: int, height: int, *, keys: bool = True) -> list[Line]:
        card = self.card
        if card is None:
            return []
        if card is not self._seen:
            self._seen, self._seen_at, self._focus = card, time.monotonic(), "auto"
        question, queue = card.question, f" · {len(self.cards) - 1} more waiting" if len(self.cards) > 1 else ""
        heading = (f"{WARN} {BOLD}", question.heading)
        if width_of(fit([heading], width)) + len(queue) + 6 <= width:
            head = [rule(width, [heading, (DIM, queue)], WARN)]
        else:
            head = [rule(width, [(DIM, queue[3:])] if queue else BLANK, WARN), *wrap([heading], width)]
        if question.brief:
            head += wrap([(DIM, "Brief: " + one_line(question.brief, max(20, width * 3 // 2)))], width)
        foot = [line for warning in question.warnings for line in wrap([(WARN, warning)], width, [(WARN, "! ")])]
        foot += self._keys(question, width) if keys else []
        if card.body is None or card.body[0] != width:
            card.body = width, Scroll(_body(question, width))
        gap = [BLANK] if height - len(head) - len(foot) > 9 else []
        head = head[: max(1, height - len(foot) - 3)]
        body = card.body[1].show(height - len(head) - len(foot) - 2 * len(gap), "↑↓ PgUp PgDn")
        return [*head, *gap, *body, *gap, *foot]

    def _keys(self, question: Question, width: int) -> list[Line]:
        rows: list[Line] = []
        for key, meaning in question.keys.items():
            lit = self.listening and self.pressed in ("", key)
            key_style, style = (f"{WARN} {BOLD} reverse", PLAIN) if lit else (DIM, DIM)
            choice = [(PLAIN, "  "), (key_style, f" {key} "), (style, " ")]
            if rows and width_of([*rows[-1], *choice, (style, meaning)]) <= width:
                rows[-1] = [*rows[-1], *choice, (style, meaning)]
            else:
                rows += wrap([(style, meaning)], width, choice)
        return rows


def _body(question: Question, width: int) -> Iterator[Line]:
    tool, _, subject = question.title.partition(" ")
    repeated = question.syntax != "text" and one_line(question.detail) == subject
    yield from wrap([(BOLD, tool if repeated else question.title)], width)
    if question.files:
        more = f" and {len(question.files) - 50:,} more" if len(question.files) > 50 else ""
        yield from wrap([(DIM, "Files: "), (PLAIN, ", ".join(question.files[:50]) + more)], width)
    if question.detail:
        yield from [BLANK] * bool(question.files)
        margin = [(PLAIN, "  " if question.syntax == "diff" else "    ")]
        yield from detail_lines(question.detail, question.syntax, width, margin, names=question.kind != "edit")
