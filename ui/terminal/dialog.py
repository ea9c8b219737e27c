"""Questions for the user, one at a time, and how an answer is told from the first letter of a message.

No key is turned away for being quick. It is held for a moment, and what follows it shows which of the two it was.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Literal

from attrs import define

from ivralo.ui.terminal.card import Card
from ivralo.ui.terminal.lines import Line

ALONE = 0.25
"""Seconds that a key is held, in case a word follows: "wait" is not `w`."""
READING = 0.5
"""Seconds in which a person may not have noticed a change on the screen."""
LATELY = 1.0
"""Seconds after an edit or an answer in which the user counts as still at it."""
REPEAT = 0.1
"""Seconds. A key that comes again sooner is being held down."""
OWN = 0
"""The id of a question that the terminal itself asks, in reply to a key."""


@define
class Press:
    key: str
    card: Card | None
    """What it answers. None if it cannot have been meant for the question on the screen."""
    at: float


class Dialogs:
    def __init__(self, keys_are_free: Callable[[], bool]) -> None:
        self.cards: list[Card] = []
        self.held: Press | None = None
        self._keys_are_free = keys_are_free
        self._focus: Literal["auto", "card", "prompt"] = "auto"
        self._seen: Card | None = None
        self._sprung_at = self._vanished_at = self._typed_at = self._sent_at = self._answered_at = -math.inf

    @property
    def card(self) -> Card | None:
        return self.cards[0] if self.cards else None

    @property
    def own(self) -> Card | None:
        """The terminal's own question, if one is open. It is always the first."""
        return self.card if self.card and self.card.question.id == OWN else None

    @property
    def listening(self) -> bool:
        if self.card is None or self.card is not self._seen:
            return False
        return self._focus == "card" or (self._focus == "auto" and self._keys_are_free())

    @property
    def typing(self) -> bool:
        return _within(LATELY, self._typed_at)

    @property
    def due(self) -> float:
        """When the held key counts: later, if the user was typing or may not have noticed the question."""
        if self.held is None:
            return -math.inf
        return max(self.held.at + ALONE, self._sprung_at + READING, self._typed_at + LATELY)

    def add(self, card: Card) -> None:
        if card.question.id != OWN:
            self.cards.append(card)
            return
        self.withdraw(OWN)
        self.cards.insert(0, card)
        self._seen, self._focus = card, "card"
        self._sprung_at = self._vanished_at = self._typed_at = -math.inf

    def withdraw(self, question: int | None) -> None:
        """Drop that question's card, and any that no longer applies."""
        self.cards = [card for card in self.cards if card.question.id != question and not card.lapsed()]
        if self._seen and self._seen not in self.cards:
            self._seen, self._focus = None, "auto"
            if not _within(LATELY, max(self._sent_at, self._answered_at)):
                self._vanished_at = time.monotonic()

    def takes(self, key: str) -> bool:
        if self.held or self.card is None or key not in self.card.question.keys:
            return False
        # One that is ahead of the next question answers nothing, but must not land in the prompt either.
        ahead = self.card is not self._seen and self._keys_are_free() and _within(LATELY, self._answered_at)
        return self.listening or ahead

    def press(self, key: str) -> None:
        meant = self.listening and not _within(READING, self._vanished_at)
        self.held = Press(key, self.card if meant else None, time.monotonic())

    def press_again(self) -> bool:
        """Whether that confirms the held key. One that is held down counts once, and never for the next question."""
        assert self.held
        if not _within(REPEAT, self.held.at):
            return True
        self.held.at = time.monotonic()
        if _within(LATELY, self._answered_at):
            self.held.card = None
        return False

    def release(self) -> Press:
        assert self.held
        press, self.held = self.held, None
        return press

    def answer(self, card: Card, key: str, reason: str = "", files: Sequence[str] = ()) -> None:
        focus, self._answered_at = self._focus, time.monotonic()
        self.withdraw(card.question.id)
        if self.cards and card.question.id != OWN:
            self._focus = focus  # One Tab is enough for a queue.
        card.answer(key, reason, files)

    def typed(self) -> None:
        self._focus, self._typed_at = "auto", time.monotonic()

    def sent(self) -> None:
        self._focus, self._typed_at, self._sent_at = "auto", -math.inf, time.monotonic()
        self.withdraw(OWN)

    def toggle(self) -> None:
        self._focus, self._typed_at = "prompt" if self.listening else "card", -math.inf

    def hide(self) -> None:
        self._seen, self._focus = None, "auto"

    def lines(self, width: int, height: int, *, keys: bool = True) -> list[Line]:
        if (card := self.card) is None:
            return []
        if card is not self._seen:
            self._seen = card
            if not _within(LATELY, self._answered_at):
                self._sprung_at = time.monotonic()
        lit = "" if not self.listening else self.held.key if self.held else card.question.keys
        return card.lines(width, height, len(self.cards) - 1, lit if keys else None)


def _within(seconds: float, since: float) -> bool:
    return time.monotonic() < since + seconds
