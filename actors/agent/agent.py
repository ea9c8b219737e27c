"""One run's state. The main agent, members, instances and colleagues differ only in these data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio
from attrs import Factory, define, field, frozen

from ivralo.actors import events as e
from ivralo.actors.agent.handles import Handles
from ivralo.actors.policy.budget import Budget
from ivralo.actors.policy.grants import Grants
from ivralo.actors.policy.taint import addresses_in
from ivralo.actors.record.record import Record
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Actor, Task
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.models.messages import Request
from ivralo.runtime.resources import Resources

if TYPE_CHECKING:
    from ivralo.actors.agent.world import World
    from ivralo.runtime.git.worktrees import Worktree

USER = "the user"
MOST_CHARS = 30_000


@frozen
class Tell:
    text: str
    by: str
    taint: e.Taint = frozenset()
    origin: e.Origin = "tell"


@frozen
class Assignment:
    """A turn for the main agent, or a delegation for a member."""

    brief: str
    budget: Budget
    task: Task[e.Reported]
    call: str | None = None
    taint: e.Taint = frozenset()
    last: bool = False
    """The session ends with it."""


@define(eq=False)
class Agent:
    world: World
    who: e.RunStarted
    specialist: Specialist
    grants: Grants
    parent: Agent | None
    checkout: Checkout
    budget: Budget
    actor: Actor[Tell | Assignment, Any]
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
    notes: list[str] = Factory(list)
    """What ivralo will tell it at its next step."""
    draft: list[str] = Factory(list)
    """The reply that is streaming."""
    opening: Request | None = None
    """Its system prompt and tools, which are fixed at its first request."""
    max_chars: int = MOST_CHARS
    """The characters that one result may take."""
    known_files: dict[Path, str] = Factory(dict)
    worktree: Worktree | None = None
    ready: trio.Event = Factory(trio.Event)
    """Set once `nursery` and `resources` exist."""
    nursery: trio.Nursery = field(init=False)
    resources: Resources = field(init=False)

    @property
    def run(self) -> str:
        return self.who.run

    @property
    def kind(self) -> e.Kind:
        return self.who.kind

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def name(self) -> str:
        """Its label as it stands in a sentence."""
        return self.who.label if self.kind in ("instance", "coder") else f"the {self.who.label}"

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
            link = "answering" if below.kind == "colleague" else "for" if above.kind == "main" else "opened by"
            parts.append(f"{link} {above.name}")
        return ", ".join(parts)

    def emit(self, event: e.Event) -> None:
        self.record.apply(event)
        self.world.emit(event)

    def wait_on(self, what: str) -> None:
        self.world.emit(e.Waiting(self.run, what))

    def hear(self, text: str, origin: e.Origin, taint: e.Taint = frozenset()) -> None:
        self.absorb(taint)
        if origin == "user":
            self.world.known_addresses.update(addresses_in(text))
        self.emit(e.Heard(self.run, text, origin))

    def note(self, text: str) -> None:
        """A word from ivralo itself. Only between steps: others use `notes`."""
        self.hear(f"[ivralo] {text}", "note")

    def hear_notes(self) -> None:
        while self.notes:
            self.note(self.notes.pop(0))

    def absorb(self, taint: e.Taint) -> None:
        """Call it before the text is stored, so that no crash can leave the text without its taint."""
        for source in sorted(taint - self.record.taint):
            self.emit(e.Tainted(self.run, source))

    def tell(self, tell: Tell) -> bool:
        """False if it comes too late."""
        if accepted := self.listening and self.actor.mailbox.post(tell):
            self.emit(e.Told(self.run, tell.text, tell.by))
        return accepted

    def stored_edits(self, wanted: Callable[[Path], bool]) -> Iterator[tuple[Path, list[e.FilesChanged]]]:
        """The workspace and the edits of each session whose workspace is wanted, this one included."""
        archive = self.world.archive
        workspaces = {session.id: Path(session.workspace) for session in archive.sessions()}
        for session, workspace in (workspaces | {self.world.session: self.checkout.workspace}).items():
            if wanted(workspace):
                yield workspace, archive.session_events(session, e.FilesChanged)
