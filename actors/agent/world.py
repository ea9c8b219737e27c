"""What all the agents of a session share."""

import functools
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Generic, TypeVar

import trio

from ivralo.actors.agent.handles import Handle
from ivralo.actors.agent.models import Living, Models
from ivralo.actors.agent.surroundings import Surroundings
from ivralo.actors.events import Event, Notice, Passing
from ivralo.actors.extensions.library import Library
from ivralo.actors.policy.approvals import AllowRule
from ivralo.actors.policy.dialogs import Dialogs
from ivralo.actors.policy.gate import Gate
from ivralo.actors.policy.project import Project
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.report import Ending
from ivralo.actors.record.writer import POLL_SECONDS, Writer
from ivralo.actors.settings import Settings
from ivralo.actors.tools.context import Team
from ivralo.runtime.actor import Stop
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.models.messages import Json, Model
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.resources import Resources
from ivralo.runtime.tracebacks import explain

A = TypeVar("A", bound=Living)

MOST_READS = 24
"""At once. Each may run git, and macOS allows a process only 256 file descriptors."""


class World(Generic[A]):
    def __init__(
        self,
        session: str,
        checkout: Checkout,
        settings: Settings,
        archive: Archive,
        resources: Resources,
        model: str | Model,
        rules: list[AllowRule],
        attended: bool,
        team_of: Callable[[A, str], Team],
    ) -> None:
        self.session = session
        self.checkout = checkout
        self.home = checkout.home
        self.settings = settings
        self.archive = archive
        self.resources = resources
        """They close only after every agent has ended."""
        self.attended = attended
        self.team_of = team_of
        """For an agent and the id of its call. It is given from above, since a team opens agents in turn."""
        self.agents: dict[str, A] = {}
        """The living ones, by run."""
        self.models = Models(session, settings, self.home, resources, self.agents, self.emit, model)
        project = Project(self.home, checkout.workspace)
        self.dialogs = Dialogs(self.emit, rules, project)
        self.gate = Gate(settings, self.dialogs, attended, project)
        self.library = Library()
        self.mcp_servers: Json = {}
        """Those that the session was opened with, beside those in files."""
        self.streams = trio.CapacityLimiter(settings.limits.max_streams)
        self.workers = trio.CapacityLimiter(settings.limits.max_workers)
        self.reads = trio.Semaphore(MOST_READS)
        self.handles: dict[int, Handle] = {}
        self.coders = 0
        self.resumed = False
        self.check = ""
        """The user's `--check`."""
        self.before_turn: list[Callable[[A], Awaitable[None]]] = []
        """Each is called before the main agent's first step of a turn."""
        self.end_checks: list[Callable[[A, Ending, int], Awaitable[Ending | None]]] = []
        """Each judges how the main agent's turn is about to end, and gives the ending, or None to send the agent back.

        Its last argument is how often it has sent the agent back in this turn.
        """
        self.surroundings = Surroundings(session, checkout, self.emit)
        self.changeset_open = False
        self.own_commands: Collection[str] = ()
        """The names that the screen keeps for its own slash commands."""
        self.followers: list[Callable[[Event], None]] = [self.models.follow]
        """Parts of the session itself, which need only the stored events."""
        self.listeners: list[Callable[[Event], None]] = []
        self._unshown: deque[Event] = deque()
        self.early_notices: list[Notice] | None = []
        """Those from before the session's first work, which each new listener is given. None after that."""
        self.lagging: Callable[[], bool] = lambda: False
        """Whether the screen is so far behind the events that agents should wait for it."""
        self.failure = ""
        """The first error since the turn began in storing, folding or showing an event."""
        self.writer = Writer(archive.store, lambda text: self.emit(Notice(session, text)), self._stop_all)

    @functools.cached_property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.home, self.checkout.workspace, *self.checkout.added)

    @property
    def users_check(self) -> str:
        """What every coder's patch must pass."""
        return self.check or self.gate.project.read().check

    def open_handles(self) -> list[Handle]:
        """The handles of all open instances, at any depth."""
        return [handle for handle in self.handles.values() if handle.fate is None]

    def close(self) -> None:
        """Close the store of versions. Call it once the events, which keep those versions, are stored."""
        if "snapshots" in vars(self):
            self.snapshots.close()

    def emit(self, event: Event) -> None:
        """Store it, then show it. This never fails or waits, so that every ending can be told."""
        if isinstance(event, Notice) and self.early_notices is not None:
            self.early_notices.append(event)
        if not isinstance(event, Passing):
            self._give(event, (self.archive.append, *self.followers))
        self._unshown.append(event)
        # An event that a listener causes, as by answering a question, waits until all have seen this one.
        if len(self._unshown) == 1:
            while self._unshown:
                try:
                    self._give(self._unshown[0], self.listeners)
                finally:
                    self._unshown.popleft()

    def fail(self, error: Exception, run: str = "") -> None:
        """End the turn, and the task of `run`, because an event could not be handled."""
        stop, first = Stop("an error", explain(error)), not self.failure
        self.failure = self.failure or stop.failure
        for agent in (self.agents.get(run), main := self.agents.get(self.session)):
            if agent and agent.next_task:
                agent.next_task.stop(stop)
        if first and not (main and main.next_task):
            self.emit(Notice(self.session, stop.failure))

    async def wait_for_room(self) -> None:
        """Hold an agent before its next request while the store or the screen is too far behind."""
        while self.lagging():
            await trio.sleep(POLL_SECONDS)
        await self.writer.wait_for_room()

    def _stop_all(self, fault: Problem) -> None:
        for agent in self.agents.values():
            if agent.next_task:
                agent.next_task.stop(Stop("a failure of the store", str(fault)))

    def _give(self, event: Event, takers: Sequence[Callable[[Event], None]]) -> None:
        for take in takers:
            try:
                take(event)
            except Exception as error:
                self.fail(error, event.run)
