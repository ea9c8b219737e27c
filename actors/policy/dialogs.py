"""The one queue of questions for the user, and the standing approvals that answer some of them."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import trio
from attrs import Factory, define, evolve, frozen

from ivralo.actors.events import Asked, Event, Question, RuleSource, Settled
from ivralo.actors.policy.approvals import AllowRule, ApprovalRequest, Asker, covering, offers
from ivralo.actors.policy.project import Project, SavedRule
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import listed

_ORIGINS: dict[RuleSource, str] = {
    "p": "saved for this project",
    "a": "for this session",
    "w": "for this session",
    "--allow": "from --allow",
    "allow_tools": "from allow_tools in config.toml, which the next session reads again",
}


@frozen
class Answer:
    key: str | None
    """None if the question was withdrawn."""
    reason: str = ""
    rules: Sequence[AllowRule] = ()
    """The standing approvals that answered in the user's place."""
    files: Sequence[str] = ()
    """Those that an `f` chose."""

    @property
    def yes(self) -> bool:
        return self.key not in ("n", "r", None)


@frozen
class Permission:
    """A standing approval, as the user lists and removes it."""

    allows: str
    origin: str
    remove: Callable[[], None]


@define
class _Open:
    question: Question
    request: ApprovalRequest
    asker: Asker
    answer: Answer = Answer(None)
    answered: trio.Event = Factory(trio.Event)


class Dialogs:
    def __init__(self, emit: Callable[[Event], None], rules: list[AllowRule], project: Project) -> None:
        """`project` keeps the rules of a `p`."""
        self.rules, self._project = rules, project
        self._emit = emit
        self._open: dict[int, _Open] = {}
        self._numbers = itertools.count(1)

    @property
    def waiting(self) -> list[Question]:
        return [entry.question for entry in self._open.values()]

    async def ask(self, request: ApprovalRequest, asker: Asker, heading: str, brief: str) -> Answer:
        """Holds up the asker alone. If that is cancelled, the question is withdrawn."""
        keys = {"y": "yes", "n": "no"} | {key: meaning for key, (meaning, _) in offers(request, asker).items()}
        keys = {key: keys[key] for key in keys if key not in dict(request.choices)} | dict(request.choices)
        warnings = request.warnings + (("This run has read the web.",) if asker.read_web else ())
        number = next(self._numbers)
        question = Question(
            number,
            request.kind,
            heading,
            brief,
            request.title,
            request.detail,
            request.syntax,
            keys,
            request.files,
            warnings,
            request.call,
            request.passages,
            request.stats,
        )
        entry = self._open[number] = _Open(question, request, asker)
        try:
            self._emit(Asked(asker.run, question))
            await entry.answered.wait()
        finally:
            self._settle(number, Answer(None))
        return entry.answer

    def answer(self, number: int, key: str, reason: str = "", files: Sequence[str] = ()) -> bool:
        """False if the question is no longer open."""
        if (entry := self._open.get(number)) is None:
            return False
        if key not in entry.question.keys:
            raise Problem(f"{key!r} does not answer this question. Use one of: {', '.join(entry.question.keys)}")
        if key == "f" and not (files and set(files) <= set(entry.question.files)):
            raise Problem(f"f takes some of the patch's files: {listed(entry.question.files)}")
        if key == "r" and not reason.strip():
            raise Problem("r takes a note for the coder")
        offer = offers(entry.request, entry.asker).get(key)
        if offer and key == "p":
            self._project.save_rules(*offer[1])
        self._settle(number, Answer(key, reason, files=files))
        if offer:
            self.allow(*offer[1])
        return True

    def allow(self, *rules: AllowRule) -> None:
        self.rules.extend(rules)
        for number, entry in list(self._open.items()):
            if found := covering(entry.request, entry.asker, self.rules):
                self._settle(number, Answer("y", rules=found))

    def refuse_changes(self) -> None:
        for number in [number for number, entry in self._open.items() if entry.request.changes]:
            self._settle(number, Answer(None))

    def permissions(self) -> list[Permission]:
        rules = [rule for rule in dict.fromkeys(self.rules) if rule.source in _ORIGINS]
        hosts = self._project.read().hosts
        return [
            *(Permission(_name(rule), _ORIGINS[rule.source], partial(self._remove_rule, rule)) for rule in rules),
            *(Permission(f"the host {host}", _ORIGINS["p"], partial(self._remove_host, host)) for host in hosts),
        ]

    def _remove_rule(self, rule: AllowRule) -> None:
        if rule.source == "p":
            saved = SavedRule.of(rule)
            self._project.change(lambda old: evolve(old, rules=tuple(one for one in old.rules if one != saved)))
        self.rules[:] = [one for one in self.rules if one != rule]

    def _remove_host(self, host: str) -> None:
        self._project.change(lambda old: evolve(old, hosts=tuple(one for one in old.hosts if one != host)))

    def _settle(self, number: int, answer: Answer) -> None:
        if entry := self._open.pop(number, None):
            entry.answer = answer
            entry.answered.set()
            self._emit(Settled(entry.asker.run, number, answer.key, answer.reason))


def _name(rule: AllowRule) -> str:
    return rule.as_data().allows + ", if confined" * bool(rule.tool and rule.confined_only)
