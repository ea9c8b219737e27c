"""The one queue of questions for the user, and the standing approvals that answer some of them."""

import itertools
from collections.abc import Callable

import trio
from attrs import Factory, define, frozen

from ivralo.actors.events import Asked, Event, Question, Settled
from ivralo.actors.policy.approvals import AllowRule, ApprovalRequest, Asker, covered, offers
from ivralo.runtime.errors import Problem


@frozen
class Answer:
    yes: bool
    reason: str = ""
    standing: bool = False
    """Whether a standing approval gave it, and not the user."""


@define
class _Open:
    question: Question
    need: ApprovalRequest
    asker: Asker
    answer: Answer = Answer(False)
    answered: trio.Event = Factory(trio.Event)


class Dialogs:
    def __init__(self, emit: Callable[[Event], None], rules: list[AllowRule]) -> None:
        self.rules = rules
        self._emit = emit
        self._open: dict[int, _Open] = {}
        self._numbers = itertools.count(1)

    @property
    def waiting(self) -> list[Question]:
        return [entry.question for entry in self._open.values()]

    async def ask(self, need: ApprovalRequest, asker: Asker, heading: str, brief: str) -> Answer:
        """Holds up the asker alone. If that is cancelled, the question is withdrawn."""
        keys = {"y": "yes", "n": "no"} | {key: meaning for key, (meaning, _) in offers(need, asker).items()}
        warnings = need.warnings + (("This run has read the web.",) if asker.read_web else ())
        number = next(self._numbers)
        question = Question(
            number, need.kind, heading, brief, need.title, need.detail, need.syntax, keys, need.files, warnings
        )
        entry = self._open[number] = _Open(question, need, asker)
        try:
            self._emit(Asked(asker.run, question))
            await entry.answered.wait()
        finally:
            self._settle(number, None)
        return entry.answer

    def answer(self, number: int, key: str, reason: str = "") -> bool:
        """False if the question is no longer open."""
        if (entry := self._open.get(number)) is None:
            return False
        if key not in entry.question.keys:
            raise Problem(f"{key!r} does not answer this question. Use one of: {', '.join(entry.question.keys)}")
        self._settle(number, key, reason)
        if offer := offers(entry.need, entry.asker).get(key):
            self.stand(*offer[1])
        return True

    def stand(self, *rules: AllowRule) -> None:
        self.rules.extend(rules)
        for number, entry in list(self._open.items()):
            if covered(entry.need, entry.asker, self.rules):
                self._settle(number, "y", standing=True)

    def _settle(self, number: int, key: str | None, reason: str = "", standing: bool = False) -> None:
        if entry := self._open.pop(number, None):
            entry.answer = Answer(key not in ("n", None), reason, standing)
            entry.answered.set()
            self._emit(Settled(entry.asker.run, number, key))
