"""Events for those who are watching now. They are not stored."""

from typing import Literal

from attrs import frozen

from ivralo.actors.events.parts import Passing

WaitKind = Literal["model", "user", "work", "other"]
"""`work` is what ivralo does for the run, such as making its worktree or running its check."""


@frozen
class RequestStarted(Passing):
    """One attempt at a model request has its stream."""

    wire_name = "request_started"
    model: str
    purpose: Literal["step", "summary"]


@frozen
class Streamed(Passing):
    """A piece of a reply. `Replied` then gives it whole; `Retrying` withdraws it."""

    wire_name = "streamed"
    text: str


@frozen
class Reasoned(Passing):
    """A piece of the reasoning behind a reply."""

    wire_name = "reasoned"
    text: str


@frozen
class Printed(Passing):
    """Output of a command that is running."""

    wire_name = "printed"
    text: str


@frozen
class Waiting(Passing):
    wire_name = "waiting"
    on: str
    """Such as `the model`, `a free stream`, `instance 3`, `your answer`, `read_file`."""
    kind: WaitKind = "other"


@frozen
class Retrying(Passing):
    wire_name = "retrying"
    reason: str
    seconds: float


@frozen
class Preparing(Passing):
    """Something slow is getting ready: the embedded model, or an MCP server."""

    wire_name = "preparing"
    step: str
    done: int
    total: int | None


@frozen
class Notice(Passing):
    wire_name = "notice"
    text: str
