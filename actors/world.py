"""What all the agents of a session share."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from ivralo.actors.approvals import Standing
from ivralo.actors.archive import Archive
from ivralo.actors.dialogs import Dialogs
from ivralo.actors.events import Event, Passing
from ivralo.actors.handles import Handle
from ivralo.actors.library import Library
from ivralo.actors.models import Models
from ivralo.actors.settings import Settings
from ivralo.runtime.actor import Stop
from ivralo.runtime.checkout.checkout import Checkout
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Model
from ivralo.runtime.resources import Resources

if TYPE_CHECKING:
    from ivralo.actors.agent import Agent
    from ivralo.runtime.checkout.snapshots import Snapshots

MOST_READS = 24
"""At once. Each may run git, and macOS allows a process only 256 file descriptors."""


class World:
    def __init__(
        self,
        session: str,
        checkout: Checkout,
        settings: Settings,
        archive: Archive,
        resources: Resources,
        model: str | Model,
        standings: list[Standing],
        attended: bool,
    ) -> None:
        self.session = session
        self.checkout = checkout
        self.home = checkout.home
        self.settings = settings
        self.archive = archive
        self.resources = resources
        """They close only after every agent has ended."""
        self.attended = attended
        self.models = Models(self, model)
        self.dialogs = Dialogs(self.emit, standings)
        self.library = Library()
        self.streams = trio.CapacityLimiter(settings.limits.max_streams)
        self.workers = trio.CapacityLimiter(settings.limits.max_workers)
        self.reads = trio.Semaphore(MOST_READS)
        self.agents: dict[str, Agent] = {}
        """The living ones, by run."""
        self.handles: dict[int, Handle] = {}
        self.coders = 0
        self.resumed = False
        self.known_addresses: set[str] = set()
        self.changeset_open = False
        self.listeners: list[Callable[[Event], None]] = []
        self.fault: Problem | None = None
        """Why the store cannot be written."""
        self._unstored: deque[Event] = deque()

    @functools.cached_property
    def snapshots(self) -> Snapshots:
        from ivralo.runtime.checkout.snapshots import Snapshots

        return Snapshots(self.home / "snapshots")

    @property
    def skill_folders(self) -> tuple[Path, ...]:
        return self.library.skill_folders

    def emit(self, event: Event) -> None:
        """Store it, then show it. This never fails, so that every ending can be told."""
        if not isinstance(event, Passing):
            self._unstored.append(event)
            if not self.fault:
                self.flush()
        for listener in self.listeners:
            listener(event)

    def flush(self) -> None:
        """Write what is not yet stored. If that fails, all work stops, and the events wait for the next try."""
        try:
            while self._unstored:
                self.archive.append(self._unstored[0])
                self._unstored.popleft()
            self.fault = None
        except Problem as problem:
            self.fault = problem
            for agent in self.agents.values():
                if agent.task:
                    agent.task.stop(Stop("a failure of the store"))
