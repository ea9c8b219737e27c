"""Everything that happens in a session, as one stream. Screens, the store and reports all read it."""

from typing import Literal

from attrs import frozen

from ivralo.runtime.models.messages import Assistant, Message, Usage

Kind = Literal["main", "member", "instance", "coder", "colleague"]
"""A `coder` is one of several Code Engineers delegated to at once."""
Status = Literal["done", "limit", "stopped", "failed"]
CallStatus = Literal["ok", "error", "refused", "stopped"]
Origin = Literal["user", "brief", "tell", "note"]
"""Who wrote a user message: the person, an opener (first message, later message), or ivralo."""
Source = Literal["web", "account"]
Taint = frozenset[Source]
QuestionKind = Literal[
    "edit", "command", "git", "mcp", "send", "read", "fetch", "lift", "patch", "trust", "undo", "stop", "steps"
]


@frozen
class Event:
    run: str
    """The run that it happened in."""


@frozen
class Passing(Event):
    """An event for those who are watching now. It is not stored."""


@frozen
class RunStarted(Event):
    kind: Kind
    specialist: str
    """The specialist's id, such as `code-engineer`; `main` for the main agent."""
    label: str
    """Such as `Code Engineer instance 2`."""
    parent: str | None = None
    handle: int | None = None
    grants: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    lifted: tuple[str, ...] = ()


@frozen
class TaskStarted(Event):
    """A turn of the main agent, a delegation to a member, or the one job of any other run. `Reported` ends it."""

    brief: str
    call: str | None = None
    """The parent's call that asked for it."""


@frozen
class Heard(Event):
    text: str
    origin: Origin


@frozen
class Retracted(Event):
    """A message of the user's that no reply followed leaves the history."""

    text: str


@frozen
class Replied(Event):
    message: Assistant
    usage: Usage | None = None


@frozen
class CallStarted(Event):
    call: str
    tool: str
    subject: str
    """Its main arguments on one line, such as `log jobs/`."""


@frozen
class CallEnded(Event):
    call: str
    tool: str
    subject: str
    status: CallStatus
    summary: str
    """One line, such as `14 commits`."""
    text: str
    """What the model is given."""
    diff: str = ""
    """The edit that was made."""
    would_change: str = ""
    """The diff or command of a change that nobody was there to approve."""
    source: str | None = None
    """The run whose report `text` is."""
    links: tuple[str, ...] = ()
    """Addresses that stood word for word in outside text."""
    source_task: int = 0
    """The task of `source` that the report is about."""


@frozen
class Tainted(Event):
    source: Source


@frozen
class Told(Event):
    """A message reached the run's mailbox. `Heard` follows when the run reads it."""

    text: str
    by: str


@frozen
class Delivered(Event):
    """A model accepted a request that held the oldest `tells` of those still undelivered."""

    tells: int


@frozen
class FileChange:
    path: str
    """Relative to the checkout."""
    before: str | None
    after: str | None
    """Versions in the snapshot store; None where there is no file."""


@frozen
class FilesChanged(Event):
    """An edit of this run, or a patch of one that it opened, was written to its checkout."""

    changes: tuple[FileChange, ...]
    in_workspace: bool


@frozen
class Undone(Event):
    """`/undo` or `/changeset discard` took back the changes of these snapshot versions."""

    changes: tuple[FileChange, ...]


@frozen
class WorktreeCut(Event):
    path: str


@frozen
class WorktreeSettled(Event):
    landed: tuple[str, ...] = ()
    """The files of its patch, if that reached the opener's checkout."""
    conflicts: tuple[str, ...] = ()
    kept: str | None = None
    """Its path, unless it was removed."""


@frozen
class Remarked(Event):
    """A line that belongs in the run's report, such as `Unconfined: ...`."""

    text: str


@frozen
class Compacted(Event):
    history: tuple[Message, ...]
    """What the run goes on from."""
    usage: Usage | None = None


@frozen
class Reported(Event):
    status: Status
    reason: str
    """Why it is not `done`: who stopped it, which limit, what failed."""
    answer: str
    text: str
    """The whole report. Its first line is the headline."""
    calls: int
    refused: int
    tokens: int
    seconds: float
    undelivered: tuple[str, ...] = ()
    taint: Taint = frozenset()
    kept: str | None = None
    """The path of its worktree, if that was kept."""
    task: int = 0
    """Which of the run's tasks it is about, counted from 1. Version 0.1.0 did not store this."""


@frozen
class Closed(Event):
    """An instance is no longer open."""

    fate: str
    """`collected`, `closed by ...` or `ended with ...`."""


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


@frozen
class TurnEnded(Event):
    status: Status
    reason: str
    answer: str
    summary: Summary
    undelivered: tuple[str, ...] = ()
    """What the user typed during the turn that the model never got."""


@frozen
class Streamed(Passing):
    """A piece of a reply. `Replied` then gives it whole; `Retrying` withdraws it."""

    text: str


@frozen
class Printed(Passing):
    """Output of a command that is running."""

    text: str


@frozen
class Waiting(Passing):
    on: str
    """Such as `the model`, `a free stream`, `instance 3`, `your answer`, `read_file`."""


@frozen
class Retrying(Passing):
    reason: str
    seconds: float


@frozen
class Preparing(Passing):
    """Something slow is getting ready: the embedded model, or an MCP server."""

    step: str
    done: int
    total: int | None


@frozen
class Notice(Passing):
    text: str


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


@frozen
class Asked(Passing):
    question: Question


@frozen
class Settled(Passing):
    question: int
    key: str | None
    """None when the question was withdrawn."""
