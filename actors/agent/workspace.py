"""What the programs of the main agent or a member do in the workspace: the record for undo, and their sandbox."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import trio
from attrs import Factory, define

from ivralo.actors.agent.agent import Agent
from ivralo.actors.events import Event, FileChange, FilesChanged, Notice
from ivralo.actors.tools.context import Watched
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.watching import Before, Watch
from ivralo.runtime.home import holds_user_folder

if TYPE_CHECKING:
    from ivralo.runtime.worker.process import Worker
    from ivralo.runtime.worker.proxy import Network
    from ivralo.runtime.worker.workspace_view import Layout

LOOK_SECONDS = 30
_RECORD_SECONDS = 120
_RESTARTED = "[The sandbox was started anew, as files changed outside it. Its programs and throwaway files are gone.]"

Place = Literal["confined", "outside"]


@define(eq=False)
class Workspace:
    """Records what one agent's commands change in the workspace, and keeps their sandbox up to date."""

    _agent: Agent
    _has_background: Callable[[], bool]
    _before: Before | None = None
    _failure: str = ""
    """Why the files cannot be watched in this task."""
    _ongoing: tuple[Before, Place] | None = None
    """From after the last command, while others still run in the background."""
    _recorded: set[str] = Factory(set)
    """The files that others have put on record since then."""
    _layout: Layout | None = None
    """That of the open sandbox."""
    _outdated: bool = False
    _restarted: bool = False

    @asynccontextmanager
    async def watched(self, place: Place) -> AsyncIterator[Watched]:
        await self.record_background()
        if place == "outside" and not self._has_background():
            await self._restart()  # Its placeholders would be in the way.
        self._before, watched = await self._look(), Watched()
        try:
            yield watched
        finally:
            self._outdated |= place == "outside"
            if self._before:
                watched.complete = await self._record(self._before, place)
            if self._has_background() and (now := await self._look()):
                self._ongoing, self._recorded = (now, place), set()
                self._agent.world.followers = [*self._agent.world.followers, self._follow]

    async def record_background(self) -> None:
        if ongoing := self._ongoing:
            world, self._ongoing = self._agent.world, None
            world.followers = [one for one in world.followers if one != self._follow]
            await self._record(*ongoing)
            self._recorded = set()

    async def sandbox(self, network: Network) -> Worker:
        """The worker in the workspace's sandbox, started anew if it is out of date. Call it within `watched`."""
        from ivralo.runtime.worker.confinement import open_in_workspace
        from ivralo.runtime.worker.workspace_view import survey

        agent = self._agent
        if (before := self._before) is None:
            raise Problem(f"undo could not take back what it does, because {self._failure}. Use outside=true")
        needed = await survey(agent.checkout, before)
        if self._layout and (not self._layout.covers(needed) or (self._outdated and not self._has_background())):
            await self._restart()
        if self._restarted:
            self._agent.sandbox_notes.append(_RESTARTED)
        self._layout, self._outdated, self._restarted = self._layout or needed, False, False
        return await agent.resources.get(Workspace, partial(open_in_workspace, agent.checkout, before, needed, network))

    async def vacate(self, place: Path) -> None:
        if self._layout and self._layout.holds(place):
            await self._restart()

    async def end_task(self) -> None:
        """End the confined programs, since nothing would record what they did afterwards."""
        if self._layout:
            await self._agent.resources.close_and_wait(Workspace)
        await self.record_background()
        self._failure, self._layout, self._restarted = "", None, False

    async def _restart(self) -> None:
        if self._layout:
            await self._agent.resources.close_and_wait(Workspace)
            self._layout, self._restarted = None, True

    def _follow(self, event: Event) -> None:
        if isinstance(event, FilesChanged) and event.in_workspace:
            self._recorded.update(change.path for change in event.changes)

    async def _watch(self) -> Watch:
        @asynccontextmanager
        async def opened() -> AsyncIterator[Watch]:
            with closing(Watch(self._agent.checkout)) as watch:
                yield watch

        return await self._agent.world.resources.get(Watch, opened)

    async def _look(self) -> Before | None:
        if self._failure:
            return None
        if holds_user_folder(self._agent.checkout.root):
            self._failure = "the workspace holds the home folder"
            return None
        try:
            with trio.move_on_after(LOOK_SECONDS):
                return await (await self._watch()).look()
            self._failure = f"looking at the files took over {LOOK_SECONDS} s"
        except (Problem, OSError) as error:
            self._failure = str(error)
        self._agent.world.emit(Notice(self._agent.run, f"/undo does not cover this turn's commands: {self._failure}"))
        return None

    async def _record(self, before: Before, place: Place) -> bool:
        """Store what changed since `before`, even after a stop. False if that could not be found out."""
        agent, root = self._agent, self._agent.checkout.root
        with suppress(Problem, OSError), trio.move_on_after(_RECORD_SECONDS, shield=True):
            if self._layout and place == "confined":
                restored = self._layout.restore_links()
                agent.sandbox_notes += [f"[{name} is protected, and was put back.]" for name in restored]
            found, now = await (await self._watch()).changes(before, agent.world.snapshots)
            if self._layout and place == "confined":
                self._layout.adopt(before, now)
            changes = (FileChange(os.path.relpath(one.place, root), one.before, one.after) for one in found or ())
            if own := tuple(change for change in changes if change.path not in self._recorded):
                agent.emit(FilesChanged(agent.run, own, True, place))
            return found is not None
        return False
