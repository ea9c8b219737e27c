"""What can be posted to an agent's mailbox, which is the only way to give it work or words.

A note is posted as the `Noted` event that stores it.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from attrs import frozen

from ivralo.actors import events as e
from ivralo.actors.policy.budget import Budget
from ivralo.runtime.actor import Task
from ivralo.runtime.models.messages import Image

USER = "the user"


@frozen
class Wording:
    """Who wrote a message to the main agent. Text of which nothing is said is only text."""

    typed: str = ""
    """Its start, as far as the user wrote that. It may be a command, and its `@paths` are attached."""
    drafted: bool = False
    """A model wrote it, so its `@paths` are attached only as `read_file` would read them."""


@frozen
class Tell:
    text: str
    by: str
    taint: e.Taint = frozenset()
    origin: e.Origin = "tell"
    images: Sequence[Image] = ()
    wording: Wording = Wording()


@frozen
class Order:
    """Work for the main agent or a member, which takes one order at a time."""

    task: Task[Any]
    """The sender stops the work and gets its reply through this."""


@frozen
class Assignment(Order):
    """A turn for the main agent, or a delegation for a member. The reply is its report."""

    brief: str
    budget: Budget
    call: str | None = None
    taint: e.Taint = frozenset()
    last: bool = False
    """The session ends with it."""
    images: Sequence[Image] = ()
    wording: Wording = Wording()


@frozen
class Errand(Order):
    """Work between turns, such as a compaction or an undo. The reply is its result, a `Stop` or a `Crash`."""

    work: Callable[[], Awaitable[object]]


Mail = Tell | Order | e.Noted
