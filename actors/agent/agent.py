"""One run's state. The main agent, members, instances and colleagues differ only in these data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio
from attrs import Factory, define, evolve, field

from ivralo.actors import events as e
from ivralo.actors.agent.handles import Handles
from ivralo.actors.agent.messages import Assignment, Mail, Tell
from ivralo.actors.agent.outputs import Outputs
from ivralo.actors.agent.world import World
from ivralo.actors.policy.budget import Budget
from ivralo.actors.policy.grants import ROLES, Grants, Role
from ivralo.actors.policy.network import HostGuard
from ivralo.actors.policy.taint import addresses_in
from ivralo.actors.record.record import Record
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Actor, Task
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.models.messages import Image, Request
from ivralo.runtime.resources import Resources

if TYPE_CHECKING:
    from ivralo.runtime.git.worktrees import Worktree

MOST_CHARS = 30_000
NOTE = "[ivralo] "


@define(eq=False)
class Agent:
    world: World[Agent]
    who: e.RunStarted
    specialist: Specialist
    grants: Grants
    parent: Agent | None
    checkout: Checkout
    budget: Budget
    actor: Actor[Mail, Any]
    record: Record = Factory(Record)
    handles: Handles = Factory(Handles)
    children: dict[str, Agent] = Factory(dict)
    """The living ones, by run."""
    task: Task[e.Reported] | None = None
    """What it is working on. Only the main agent and members are ever without."""
    listening: bool = False
    """Whether a tell would still be read."""
    call_taint: e.Taint = frozenset()
    """Its taint when the model wrote the latest reply."""
    draft: list[str] = Factory(list)
    """The reply that is streaming."""
    opening: Request | None = None
    """Its system prompt and tools, which are fixed at its first request to a model."""
    opened_for: str = ""
    """The name of the model that `opening` was written for."""
    summing_up: bool = False
    calls_forgiven: int = 0
    """Those that it made before the user sent it back to work, which count no more against its limit."""
    network: HostGuard | None = None
    outputs: Outputs = Factory(Outputs)
    sandbox_notes: list[str] = Factory(list)
    """Lines about its sandbox, to add to the result of its next command."""
    has_watched: bool = False
    """Whether it has run a command whose changes are recorded."""
    max_chars: int = MOST_CHARS
    """The characters that one result may take."""
    window: int | None = None
    """Its model's window, in tokens."""
    small: bool = False
    """Whether its model gets the short prompt and schemas."""
    known_files: dict[Path, str] = Factory(dict)
    worktree: Worktree | None = None
    landing: trio.Lock = Factory(trio.Lock)
    """Held while one of its coders' patches is checked for the last time and lands."""
    ready: trio.Event = Factory(trio.Event)
    """Set once `nursery` and `resources` exist."""
    _awaited: dict[object, str] = field(factory=dict, init=False)
    nursery: trio.Nursery = field(init=False)
    resources: Resources = field(init=False)

    @property
    def run(self) -> str:
        return self.who.run

    @property
    def role(self) -> Role:
        return ROLES[self.who.kind]

    @property
    def next_task(self) -> Task[Any] | None:
        """What it is working on, or is about to."""
        if self.task or not self.role.resident:
            return self.task
        return waiting.task if (waiting := self.actor.mailbox.first(Assignment)) else None

    @property
    def name(self) -> str:
        """Its label as it stands in a sentence."""
        return self.who.label if self.role.numbered else f"the {self.who.label}"

    @property
    def calls_made(self) -> int:
        return len(self.record.task.calls) - self.calls_forgiven

    @property
    def in_workspace(self) -> bool:
        return self.checkout is self.world.checkout

    def lineage(self) -> Iterator[Agent]:
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def heading(self) -> str:
        """Who it is and whom it works for."""
        parts = [self.who.label]
        for below, above in zip(self.lineage(), list(self.lineage())[1:], strict=False):
            link = below.role.relation or ("opened by" if above.parent else "for")
            parts.append(f"{link} {above.name}")
        return ", ".join(parts)

    def fold(self, event: e.Event) -> None:
        """Add it to the record. An event that cannot be folded ends the turn, and its sender goes on."""
        try:
            self.record.apply(event)
        except Exception as error:
            self.world.fail(error, event.run)

    def emit(self, event: e.Event) -> None:
        self.fold(event)
        if self.network and isinstance(event, e.Tainted):
            self.network.lapse()
        self.world.emit(event)

    def wait_on(self, what: str, kind: e.WaitKind = "other") -> None:
        self.world.emit(e.Waiting(self.run, what, kind))

    @contextmanager
    def waiting_on(self, other: str) -> Iterator[None]:
        """Wait for another agent. Several calls may at once, and the screen names one that still does."""
        self._awaited[wait := object()] = other
        self.wait_on(other)
        try:
            yield
        finally:
            was_shown = wait is next(reversed(self._awaited))
            del self._awaited[wait]
            if was_shown and self._awaited:
                self.wait_on(next(reversed(self._awaited.values())))

    def hear(
        self,
        text: str,
        origin: e.Origin,
        taint: e.Taint = frozenset(),
        attachments: Sequence[e.Attachment] = (),
        images: Sequence[Image] = (),
    ) -> None:
        """Add a message to its history. Only the agent itself does this, between steps."""
        self.absorb(taint)
        if origin == "user":
            self.world.gate.known_addresses.update(addresses_in(text))
        self.emit(e.Heard(self.run, text, origin, tuple(attachments), images=tuple(images)))

    def note(self, text: str) -> None:
        """Hear a word from ivralo itself."""
        self.hear(NOTE + text, "note")

    def hear_notes(self) -> None:
        for note in self.actor.mailbox.take(e.Noted):
            self.emit(e.Heard(self.run, note.text, "note", note.attachments, posted=True))

    def post_note(self, text: str, attachments: Sequence[e.Attachment] = ()) -> None:
        """Leave a word from ivralo for its next step. Attachments count their places from the end of `NOTE`."""
        moved = (evolve(one, start=one.start + len(NOTE), end=one.end + len(NOTE)) for one in attachments)
        self.emit(note := e.Noted(self.run, NOTE + text, tuple(moved)))
        self.actor.mailbox.post(note)

    def absorb(self, taint: e.Taint) -> None:
        """Take on the taint of some text. Call it before the text is stored, so that no crash can part the two."""
        for source in sorted(taint - self.record.taint):
            self.emit(e.Tainted(self.run, source))

    def tell(self, tell: Tell) -> bool:
        """Post a message for its next step. False if it comes too late to be read."""
        mailbox = self.actor.mailbox
        will_read = self.listening or (self.task is None and mailbox.holds(Assignment))
        if accepted := will_read and mailbox.post(tell):
            self.emit(e.Told(self.run, tell.text, tell.by, tell.origin))
        return accepted

    def stored_edits(self, wanted: Callable[[Path], bool]) -> Iterator[tuple[Path, list[e.FilesChanged]]]:
        return self.world.archive.edits(wanted, {self.world.session: self.checkout.workspace})
