"""What every event has, and the values that events are made of."""

import time
from enum import StrEnum, auto
from typing import ClassVar, Literal

from attrs import field, frozen

Kind = Literal["main", "member", "instance", "coder", "colleague", "attempt"]
"""A `coder` is one of several delegated to at once, and an `attempt` one of several under an instance's handle."""
Status = Literal["done", "limit", "stopped", "failed"]
CallStatus = Literal["ok", "error", "refused", "stopped"]
Origin = Literal["user", "brief", "tell", "note"]
"""Who wrote a user message: the person, an opener (first message, later message), or ivralo."""
Proof = Literal["proved", "untested", "weakened"]
Source = Literal["web", "account"]
Taint = frozenset[Source]
QuestionKind = Literal[
    "edit",
    "command",
    "git",
    "mcp",
    "send",
    "read",
    "fetch",
    "lift",
    "patch",
    "trust",
    "undo",
    "stop",
    "steps",
    "cost",
    "host",
    "ask",
    "plan",
    "hook",
]
RuleSource = Literal["--allow", "allow_tools", "a", "w", "p", "changeset", "hook"]
"""A flag, a setting, a key that the user pressed in an earlier dialog, an open changeset, or a hook."""


@frozen
class Event:
    wire_name: ClassVar[str]
    """Its `type` in JSON."""
    run: str
    """The run that it happened in."""
    time: float = field(factory=time.time, kw_only=True, eq=False)
    """In seconds since 1970."""


@frozen
class Passing(Event):
    """An event for those who are watching now. It is not stored."""


class Effect(StrEnum):
    """What a call does."""

    NONE = auto()
    """Changes nothing and reads no file of the checkout."""
    READ = auto()
    SEARCH = auto()
    """Sends the model's words to a search engine."""
    FETCH = auto()
    OPEN = auto()
    """Sets another agent to work."""
    EDIT = auto()
    RUN = auto()
    GIT = auto()
    MCP = auto()
    SEND = auto()


@frozen
class Cost:
    dollars: float = 0.0
    unknown: bool = False
    """Some request had no price or no count of tokens, so `dollars` is only a part."""

    @property
    def total(self) -> float | None:
        return None if self.unknown else round(self.dollars, 10)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.dollars + other.dollars, self.unknown or other.unknown)

    def __str__(self) -> str:
        if self.unknown and not self.dollars:
            return "cost unknown"
        amount = (
            f"${self.dollars:,.2f}" if self.dollars >= 0.1 or not self.dollars else f"${max(self.dollars, 1e-4):.4f}"
        )
        return amount + " + unknown" * self.unknown


UNKNOWN_COST = Cost(unknown=True)


@frozen
class Attachment:
    """A part of a message that ivralo put there: a file, a command's output, a remark, or a folder's instructions."""

    kind: Literal["file", "command", "remark", "instructions"]
    name: str
    """The path or the command."""
    start: int
    end: int
    """Its content is `text[start:end]`."""


@frozen
class Rule:
    """A standing approval."""

    allows: str
    """As `--allow` takes it, such as `run_command(pytest *)`."""
    source: RuleSource


@frozen
class CallLine:
    """A call as a report lists it."""

    tool: str
    subject: str
    status: CallStatus
    summary: str
    would_change: str = ""


@frozen
class FileChange:
    path: str
    """Relative to the checkout."""
    before: str | None
    after: str | None
    """Versions in the object store; None where there is no file."""
    ignored: bool = False
    """Git ignores it, so only undo takes note of it, and `after` is not stored."""
    modified: int | None = None
    """When an ignored file was last written before, in nanoseconds. Builds go by that."""


@frozen
class Verdict:
    """How a check went."""

    command: str
    passed: bool
    how: str = ""
    """Such as `exit code 1`, if it failed."""
    without: bool | None = None
    """Whether it passes without the patch. None if that was not tried."""
    stale: bool = False
    """Files have changed since."""
    lacking: str = ""
    """Files that the checked copy did not have, in words."""
    caveats: tuple[str, ...] = ()
    """What else the run did not cover."""
    proof: Proof | None = None
    """None if the check fails and shows no fix."""
    reason: str = ""
    """For `proof`."""
    details: tuple[str, ...] = ()
    """Lines that name the tests which it fixed, broke and so on."""
    changed: tuple[str, ...] = ()
    """The existing tests that were changed or deleted: `FILE::TEST`, or a file alone."""
    failures: str = ""
    """The failing tests and their messages."""

    def __str__(self) -> str:
        how = "passed" if self.passed else f"failed, {self.how}"
        without = "" if self.without is None else f" (without the patch: {'passed' if self.without else 'failed'})"
        return (
            f"Checked: {' '.join(self.command.split())} → {how}{without}"
            + ", stale: files have changed since" * self.stale
            + f". The checked copy lacked {self.lacking}" * bool(self.lacking)
            + "".join(f". {caveat}" for caveat in self.caveats)
        )


@frozen
class Passage:
    """A part of a dialog."""

    title: str
    text: str = ""
    tone: Literal["plain", "good", "bad"] = "plain"


@frozen
class FileStat:
    path: str
    renamed_from: str = ""
    added: int | None = None
    removed: int | None = None
    """None for a binary file."""
    conflicts: bool = False


@frozen
class Instance:
    """How an instance stands."""

    handle: int
    run: str
    specialist: str
    label: str
    status: Literal[Status, "working"]
    fate: str
    """For people: `working`, `report ready`, or how it was closed."""
    kept: str | None = None
    """The path of its worktree, if that was kept."""


@frozen
class Summary:
    ended: tuple[Instance, ...] = ()
    open: tuple[Instance, ...] = ()
    tokens: int = 0
    """All reported input and output of the whole tree since the last summary."""
    seconds: float = 0.0
    changed: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """Worktrees that were kept."""
    cost: Cost = UNKNOWN_COST
    check: Literal["passed", "failed"] | None = None
    """Of the main agent's own work, if the user gave a check for that."""
    tests_changed: tuple[str, ...] = ()
    """Those of `changed` in which an existing test was changed or deleted."""
    proof: Proof | None = None
    caveats: tuple[str, ...] = ()
    """What the check did not cover."""


@frozen
class Question:
    id: int
    kind: QuestionKind
    heading: str
    """Who asks, for whom."""
    brief: str
    title: str
    """What is asked, on one line."""
    detail: str
    syntax: str
    """A lexer for `detail`: `diff`, `bash`, `python`, `json` or `text`."""
    keys: dict[str, str]
    """Each key that answers it, and what that key means. `y` and `n` are always there."""
    files: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    call: str | None = None
    """The call that waits for the answer, if it is one."""
    passages: tuple[Passage, ...] = ()
    """Of a patch: its checks, its coder's answer and its reviews."""
    stats: tuple[FileStat, ...] = ()
