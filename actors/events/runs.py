"""Events about a run: its messages, requests, calls, dialogs and report."""

from typing import Literal

from attrs import Factory, frozen

from ivralo.actors.events.parts import (
    UNKNOWN_COST,
    Attachment,
    CallLine,
    CallStatus,
    Cost,
    Effect,
    Event,
    Kind,
    Origin,
    Question,
    QuestionKind,
    Rule,
    Source,
    Status,
    Summary,
    Taint,
    Verdict,
)
from ivralo.runtime.models.messages import Assistant, Image, Json, Message, Usage


@frozen
class RunStarted(Event):
    wire_name = "run_started"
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

    wire_name = "task_started"
    brief: str
    call: str | None = None
    """The parent's call that asked for it."""
    base: int | None = None
    """The handle of the coder whose work it reviews or carries on."""


@frozen
class Oriented(Event):
    """What the system prompts of a session say of its start."""

    wire_name = "oriented"
    date: str
    branch: str = ""
    changes: tuple[str, ...] | None = None
    """Rows of git's status. None if that is not known."""


@frozen
class Planning(Event):
    """Plan mode was turned on or off."""

    wire_name = "planning"
    on: bool


@frozen
class Heard(Event):
    wire_name = "heard"
    text: str
    origin: Origin
    attachments: tuple[Attachment, ...] = ()
    posted: bool = False
    """It is the oldest `Noted` that was still unread."""
    images: tuple[Image, ...] = ()


@frozen
class Noted(Event):
    """A note from ivralo reached the run's mailbox. `Heard` follows at its next step, even after a resume."""

    wire_name = "noted"
    text: str
    attachments: tuple[Attachment, ...] = ()


@frozen
class Expanded(Event):
    """The user's latest message, `typed`, was a command or named files. The model gets `text` in its place."""

    wire_name = "expanded"
    typed: str
    text: str
    attachments: tuple[Attachment, ...] = ()
    images: tuple[Image, ...] = ()


@frozen
class Retracted(Event):
    """A message of the user's that no reply followed leaves the history."""

    wire_name = "retracted"
    text: str


@frozen
class RequestEnded(Event):
    wire_name = "request_ended"
    model: str
    purpose: Literal["step", "summary"]
    status: Literal["ok", "error", "stopped"]
    seconds: float
    usage: Usage | None = None
    """Of a request that failed or was stopped too, as far as the server reported it."""
    cost: Cost = UNKNOWN_COST


@frozen
class Replied(Event):
    wire_name = "replied"
    message: Assistant
    usage: Usage | None = None


@frozen
class CallStarted(Event):
    wire_name = "call_started"
    call: str
    tool: str
    subject: str
    """Its main arguments on one line, such as `log jobs/`."""
    arguments: Json = Factory(dict)
    """Empty if the model wrote no valid object. `Replied` has them as written."""
    effect: Effect = Effect.NONE
    paths: tuple[str, ...] = ()
    """The files and folders that its arguments name."""


@frozen
class Approved(Event):
    """A call or a patch that needs a yes got one: from the user's `key`, or else from `rules`."""

    wire_name = "approved"
    kind: QuestionKind
    title: str
    call: str | None = None
    key: str | None = None
    rules: tuple[Rule, ...] = ()


@frozen
class CallEnded(Event):
    wire_name = "call_ended"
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
    effect: Effect = Effect.NONE
    files: tuple[str, ...] = ()
    """Those that it read or wrote, which `text` need not name."""
    own_lines: tuple[str, ...] = ()
    """Lines of `text` that ivralo added to what a file or a program gave."""
    images: tuple[Image, ...] = ()
    after_web: bool = False
    """It was refused because the run has read the web."""
    tracked: bool = False
    """What its programs did to files that git does not ignore is on record."""


@frozen
class Tainted(Event):
    wire_name = "tainted"
    source: Source


@frozen
class Told(Event):
    """A message reached the run's mailbox. `Heard` follows when the run reads it."""

    wire_name = "told"
    text: str
    by: str
    origin: Origin = "tell"


@frozen
class Delivered(Event):
    """A model accepted a request that held the oldest `tells` of those still undelivered."""

    wire_name = "delivered"
    tells: int


@frozen
class Remarked(Event):
    """A line that belongs in the run's report, such as `Unconfined: ...`."""

    wire_name = "remarked"
    text: str


@frozen
class Compacted(Event):
    wire_name = "compacted"
    history: tuple[Message, ...]
    """What the run goes on from."""
    usage: Usage | None = None


@frozen
class Reported(Event):
    wire_name = "reported"
    status: Status
    reason: str
    """Why it is not `done`: who stopped it, which limit, what failed."""
    answer: str
    text: str
    """The other fields, as a model or a person reads them."""
    calls: int
    refused: int
    tokens: int
    seconds: float
    undelivered: tuple[str, ...] = ()
    taint: Taint = frozenset()
    kept: str | None = None
    """The path of its worktree, if that was kept."""
    task: int = 0
    """Which of the run's tasks it is about, counted from 1."""
    label: str = ""
    call_list: tuple[CallLine, ...] = ()
    changed: tuple[str, ...] = ()
    untracked: tuple[Effect, ...] = ()
    """Effects of its calls that may have changed files beyond `changed`."""
    without: tuple[str, ...] = ()
    lifted: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    uncollected: tuple[str, ...] = ()
    """Its own instances whose reports it never read."""
    unseen: tuple[str, ...] = ()
    """Paths in the answer that nothing showed it."""
    remarks: tuple[str, ...] = ()
    cost: Cost = UNKNOWN_COST
    checks: tuple[Verdict, ...] = ()
    tests_changed: tuple[str, ...] = ()
    reached: tuple[str, ...] = ()
    told: tuple[str, ...] = ()
    """What the user said to it while it worked."""
    stands_for: str | None = None
    """Of an instance with attempts: the run of the one whose answer and calls these are."""


@frozen
class Attempted(Event):
    """One of an instance's attempts has reported."""

    wire_name = "attempted"
    report: Reported
    won: bool


@frozen
class Closed(Event):
    """An instance is no longer open."""

    wire_name = "closed"
    fate: str
    """`collected`, `closed by ...` or `ended with ...`, for people."""
    collected: bool = False


@frozen
class TurnEnded(Event):
    wire_name = "turn_ended"
    status: Status
    reason: str
    answer: str
    summary: Summary
    undelivered: tuple[str, ...] = ()
    """What the user typed during the turn that the model never got."""


@frozen
class Asked(Event):
    wire_name = "asked"
    question: Question


@frozen
class Settled(Event):
    wire_name = "settled"
    question: int
    key: str | None
    """None when the question was withdrawn."""
    reason: str = ""
