"""Noticing an agent that goes round in circles: the same call gives the same result, with no file changed between."""

import hashlib
import json
import re
import time
from collections import Counter
from contextlib import suppress

import attrs
import trio
from attrs import frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.tools.base import Effect, Outcome, Tool
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.fingerprint import fingerprint
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.listing import find_files
from ivralo.runtime.models.messages import Call
from ivralo.runtime.promptly import promptly
from ivralo.runtime.text import one_line

WARN_AT = 3
MOST_REPEATS = 10
# Bare numbers are not among these: a count that moves is progress. The lookahead skips most words at once.
_TRIVIA = r"""(?ix) \b (?= [\da-fpst] ) (?:
      (?: \d{4}-\d\d-\d\d[T\ ] | (?<!:) ) \d\d?:\d\d (?: :\d\d )? (?: [.,]\d+ )? (?: Z | [+-]\d\d:?\d\d )?
    | (?: \d{1,9} (?: [.,]\d+ )? \ ? (?: [nuµm]?s | m | h | secs? | (?:milli)?seconds? | mins? | minutes? ) ){1,3} \b
    | 0x[0-9a-f]{8,16} \b
    | [0-9a-f]{8} (?: -[0-9a-f]{4} ){3} -[0-9a-f]{12} \b
    | (?: pid | seed ) [\ =:]{1,2} \d+
    | (?<=/) (?: tmp[.-]?\w{6,12} | pytest-\d+ ) \b
    )"""
"""What differs from one run of a command to the next: times, durations, addresses, random ids and temporary names."""


@frozen
class Signature:
    """What equal calls have in common."""

    tool: str
    arguments: bytes


@frozen
class _Attempt:
    signature: Signature
    result: bytes
    may_write: bool
    may_pause: bool
    """It ran a command that succeeded, as `sleep` does."""
    is_silent: bool


def signature_of(call: Call, tool: Tool | Problem) -> Signature:
    """The same for calls that differ only in spacing, in the order of keys, or in spelling out a default."""
    arguments = call.arguments
    with suppress(ValueError, RecursionError):
        if attrs.has(kind := type(tool)):
            given = {field.name: getattr(tool, field.name) for field in attrs.fields(kind)}
        else:
            given = json.loads(arguments.strip() or "{}", strict=False)
        arguments = json.dumps(given, sort_keys=True, default=repr)
    return Signature(one_line(call.name, 64), _digest(arguments))


class Repeats:
    """Counts each result of each call, through one task of one agent. A change to its checkout's files starts anew.

    Listing the files takes time, so they are watched only from the first repeat until the next change.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._began = time.time()
        self._counts = Counter[_Attempt]()
        self._unreviewed: list[_Attempt] = []
        self._commonest: dict[Signature, int] = {}
        self._repeated: set[Signature] = set()
        self._results: dict[Signature, set[bytes]] = {}
        """All that each call has given."""
        self._due: dict[str, None] = {}
        """The tools that the agent is yet to be warned about."""
        self._files: str | None = None
        self._reviewing = trio.Lock()

    def record(self, signature: Signature, effect: Effect, outcome: Outcome, *, ok: bool) -> None:
        """Note a call that has ended. It counts from the next `review`."""
        result, earlier = _result(outcome, effect), self._results.setdefault(signature, set())
        if outcome.pending or (earlier and result not in earlier and not self.stuck):
            # Models pause between two looks at what is still going on, and that is part of the wait.
            def is_pause(one: _Attempt) -> bool:
                return one.may_pause and (outcome.pending or one.is_silent)

            self._unreviewed = [one for one in self._unreviewed if not is_pause(one)]
            for pause in list(filter(is_pause, self._counts)):
                del self._counts[pause]
                self._commonest.pop(pause.signature, None)
                self._repeated.discard(pause.signature)
        if not outcome.pending:
            earlier.add(result)
            may_write, is_silent = effect is not Effect.READ, "\n" not in outcome.text
            self._unreviewed.append(_Attempt(signature, result, may_write, ok and effect is Effect.RUN, is_silent))

    async def review(self) -> None:
        """Count the calls that have ended since the last review, from zero if a file has changed meanwhile."""
        if self._unreviewed or self._reviewing.locked():
            async with promptly(self._reviewing):
                await self._review()

    async def _review(self) -> None:
        attempts, self._unreviewed = self._unreviewed, []
        repeated = self._count(attempts)
        if not self._repeated:
            self._files = None
        elif repeated or any(one.may_write for one in attempts):
            checkout, names = self._agent.checkout, set(self._agent.record.task.changed)
            with suppress(Problem, OSError):
                names.update((await find_files(checkout, checkout.root)).tracked)
            files = await in_thread(fingerprint, checkout.root, names, self._began)
            if self._files not in (None, files):
                self._counts, self._commonest, self._repeated, self._due = Counter(), {}, set(), {}
                self._count(attempts)
            self._files = files if self._repeated else None

    def count(self, signature: Signature) -> int:
        """How often this call has given its commonest result."""
        return self._commonest.get(signature, 0)

    def exhausted(self, signature: Signature) -> str:
        """Why this call may not be made again; empty while it may."""
        if self.count(signature) < MOST_REPEATS:
            return ""
        return f"the same {signature.tool} call gave the same result {MOST_REPEATS} times"

    @property
    def stuck(self) -> str:
        """Why the agent must end; empty while it may go on."""
        return next(filter(None, map(self.exhausted, self._repeated)), "")

    def warn(self) -> None:
        """Tell the agent of its latest repeats. Only between steps."""
        tools, self._due = ", ".join(self._due), {}
        if tools and not self.stuck:
            self._agent.note(
                f"You are repeating a call ({tools}): it gave the same result again, and no file has changed. "
                f"Try something else, or give your answer. At {MOST_REPEATS} equal results you will be stopped."
            )

    def _count(self, attempts: list[_Attempt]) -> bool:
        """Whether any of them is a repeat."""
        self._counts.update(attempts)
        for one in attempts:
            self._commonest[one.signature] = max(self._counts[one], self.count(one.signature))
            if self._counts[one] > 1:
                self._repeated.add(one.signature)
            if self._counts[one] >= WARN_AT:
                self._due[one.signature.tool] = None
        return any(self._counts[one] > 1 for one in attempts)


def _result(outcome: Outcome, effect: Effect) -> bytes:
    """The same for results that differ only in trivia."""
    report = outcome.report
    # A run's id, tokens and time differ even when the work was the same.
    text = repr((report.answer, report.call_list, report.changed, report.reason)) if report else outcome.text
    text = f"{outcome.summary}\n{text}"
    # Files say the same until they change, and searching each that is read would slow every agent.
    return _digest(text if effect is Effect.READ else re.sub(_TRIVIA, "", text))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()
