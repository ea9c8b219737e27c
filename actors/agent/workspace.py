"""The record, for undo, of what the programs of the main agent or a member do in the workspace."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import Factory, define, evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.world import World
from ivralo.actors.events import Event, FileChange, FilesChanged, Notice, RanOutside, TaskStarted
from ivralo.actors.tools.context import Watched
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.databases import database_of
from ivralo.runtime.files.folders import delete
from ivralo.runtime.files.scratch import KEEP, abandoned_scratches, open_scratch
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.git.rewriting import Change, is_reachable, rewriting
from ivralo.runtime.git.watching import Watch
from ivralo.runtime.home import holds_user_folder
from ivralo.runtime.objects.snapshots import is_unknown, version_of
from ivralo.runtime.programs import repository_top
from ivralo.runtime.text import encodable, listed
from ivralo.runtime.tracebacks import explain

if TYPE_CHECKING:
    from ivralo.runtime.worker.process import Worker

LOOK_SECONDS = 30
_RECORD_SECONDS = 120


@define(eq=False)
class Inside:
    """Saves each original before a confined command's write lands on it."""

    _agent: Agent
    _own: dict[Path, str | None] = Factory(dict)
    """What has landed in this turn. Undo goes back by turns, so it never needs such a version of an ignored file."""
    _turn: int = 0
    _commands: int = 0
    """How many are under way."""
    _worker: object = None
    _since: int = 0
    """The turn from which `_worker` has had programs running."""
    _latest: int = 0
    """The latest turn that ran a command. What lands later may be its work, which no earlier turn must be given."""

    @asynccontextmanager
    async def command(self, running: AbstractAsyncContextManager[Worker]) -> AsyncIterator[Worker]:
        """Count what lands in the block as this turn's."""
        async with AsyncExitStack() as ending, running as worker:
            if worker is not self._worker:
                self._worker, self._since = worker, self._present_turn()
            self._commands, self._latest = self._commands + 1, self._present_turn()
            ending.callback(lambda: setattr(self, "_commands", self._commands - 1))
            yield worker

    def _present_turn(self) -> int:
        return list(self._agent.lineage())[-1].record.task.number

    @asynccontextmanager
    async def __call__(self, files: dict[Path, Path | None], ignored: set[Path]) -> AsyncIterator[None]:
        from ivralo.runtime.worker.project import Project

        agent, world, present = self._agent, self._agent.world, self._present_turn()
        earlier = self._latest if self._latest and not self._commands else None
        turn = earlier or present
        shared = 0 < self._since < turn
        if turn != self._turn:
            self._own, self._turn = {}, turn
        async with rewriting(world.snapshots, world.home, agent.checkout.root):
            # Stored first, so that a kill halfway leaves nothing that undo does not know of.
            if changes := await trio.to_thread.run_sync(self._save, files, ignored):
                folders = await trio.to_thread.run_sync(self._folders, files)
                agent.emit(FilesChanged(agent.run, changes, True, "confined", False, folders, earlier, shared))
            harmless = [place for place in files if Project.harmless and state_of(place) in Project.harmless]
            yield
            Project.harmless.update(filter(None, map(state_of, harmless)))  # The command had no secret to put there.

    def _folders(self, files: dict[Path, Path | None]) -> tuple[tuple[str, int | None], ...]:
        places = {*(place for place, new in files.items() if not new), *(place.parent for place in files)}
        states = {place: state_of(place) for place in places if is_reachable(place) and not _is_file(place)}
        root = self._agent.checkout.root
        return tuple((os.path.relpath(place, root), one and one.mode & 0o7777) for place, one in states.items())

    def _save(self, files: dict[Path, Path | None], ignored: set[Path]) -> tuple[FileChange, ...]:
        snapshots, root = self._agent.world.snapshots, self._agent.checkout.root
        states = {place: state_of(place) for place in files if is_reachable(place) and _is_file(place)}
        after = {place: version_of(new) if new else None for place, new in files.items()}
        before = {place: version_of(place) for place in states}
        changed = [place for place in files if before.get(place) != after[place]]
        own = {place for place in ignored if place in self._own and self._own[place] == before.get(place)}
        originals = [place for place in changed if place in states and place not in own]
        before |= zip(originals, snapshots.take_all(originals, leaving=True), strict=True)
        snapshots.take_all(new for place in changed if place not in ignored and (new := files[place]))
        self._own |= {place: after[place] for place in changed}
        # Builds go by times, so undo must also know of output that was written again with the same bytes.
        changed += sorted(place for place in ignored & states.keys() if before[place] == after[place])
        # Whoever next opens a database folds its journal into it, so its own bytes are part of the change.
        mains = {place.with_name(main) for place in changed if (main := database_of(place.name))}.difference(
            originals, own
        )
        whole = sorted(place for place in mains if is_reachable(place) and place.is_file())
        kept = dict(zip(whole, snapshots.take_all(whole), strict=True))
        before, after, changed = before | kept, kept | after, list(dict.fromkeys(changed + whole))
        times = {place: state.modified for place, state in states.items() if state}
        return tuple(
            FileChange(os.path.relpath(place, root), before.get(place), after[place], *more)
            for place in changed
            for more in [(True, times.get(place)) if place in ignored else ()]
        )


def _is_file(place: Path) -> bool:
    return os.path.islink(place) or os.path.isfile(place)


@define(eq=False)
class Outside:
    """Finds out what changed while a command ran with the user's own rights."""

    _agent: Agent
    _watch: Watch
    _has_background: Callable[[], bool]
    _failure: str = ""
    """Why the files cannot be watched in this task."""
    _is_watching: bool = False
    _since: float = 0
    _recorded: dict[str, FileChange] = Factory(dict)
    """What has been put on record since the look, from each file's first version to its last."""

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[Watched]:
        await self.record(goes_on=True)
        await self._look()
        try:
            yield (watched := Watched())
        finally:
            watched.complete = await self.record(goes_on=self._has_background())

    async def end_task(self) -> None:
        await self.record()
        self._failure = ""

    async def record(self, goes_on: bool = False) -> bool:
        """Store what has changed, even after a stop. False if that could not be found out.

        A watch that `goes_on` keeps its originals, since a program could write just before a new look.
        """
        agent, world = self._agent, self._agent.world
        if not self._is_watching:
            return False
        agent.emit(RanOutside(agent.run, self._since))
        self._since = time.time()
        self._is_watching, why = False, f"it took over {_RECORD_SECONDS} s"
        try:
            with trio.move_on_after(_RECORD_SECONDS, shield=True):
                written = {Path(os.path.normpath(agent.checkout.root / name)) for name in self._recorded}
                found = _as_recorded(await self._watch.changes(world.snapshots, written), agent.checkout.root)
                others = dict(self._recorded)
                first = (evolve(one, after=others[one.path].before) for one in found if one.path in others)
                if early := tuple(one for one in first if one.before != one.after and not is_unknown(one.before)):
                    agent.emit(FilesChanged(agent.run, early, True, "outside", found_late=True))
                own = (evolve(one, before=others[one.path].after) if one.path in others else one for one in found)
                if changes := tuple(one for one in own if one.before != one.after):
                    agent.emit(FilesChanged(agent.run, changes, True, "outside"))
                if lost := [one.path for one in changes if is_unknown(one.before)]:
                    world.emit(Notice(agent.run, f"/undo cannot bring back {listed(lost, 10)}: no copy was kept."))
                self._is_watching = goes_on
                return True
        except (Problem, OSError) as error:
            why = explain(error)
        finally:
            if not self._is_watching:
                world.followers = [one for one in world.followers if one != self._follow]
                (self._watch.folder / KEEP).unlink(missing_ok=True)
        world.emit(Notice(agent.run, f"/undo does not cover the last command: {why}"))
        return False

    def _follow(self, event: Event) -> None:
        if isinstance(event, FilesChanged) and event.in_workspace:
            for one in event.changes:
                first = self._recorded.get(one.path, one)
                self._recorded[one.path] = (
                    evolve(first, before=one.before) if event.found_late else evolve(first, after=one.after)
                )

    async def _look(self) -> None:
        agent, world = self._agent, self._agent.world
        if self._failure or holds_user_folder(self._watch.top):
            return
        self._failure = f"looking at the files took over {LOOK_SECONDS} s"
        try:
            with trio.move_on_after(LOOK_SECONDS):
                noted = await self._watch.look(self._is_watching)
                if self._is_watching:
                    for name in noted:
                        self._recorded.pop(os.path.relpath(self._watch.top / name, agent.checkout.root), None)
                    self._failure = ""
                    return
                (self._watch.folder / KEEP).write_bytes(os.fsencode(f"{agent.run} {agent.checkout.root}"))
                self._is_watching, self._recorded, self._failure, self._since = True, {}, "", time.time()
                world.followers = [*world.followers, self._follow]
                return
        except (Problem, OSError) as error:
            self._failure = explain(error)
        world.emit(Notice(agent.run, f"/undo does not cover this turn's commands: {self._failure}"))


@asynccontextmanager
async def open_watch(agent: Agent) -> AsyncIterator[Watch]:
    root, home = agent.checkout.root, agent.world.home
    async with open_scratch(home) as folder:
        yield Watch(repository_top(root) or root, home, folder)


@asynccontextmanager
async def open_outside(agent: Agent, has_background: Callable[[], bool]) -> AsyncIterator[Outside]:
    async with open_watch(agent) as watch:
        yield Outside(agent, watch, has_background)


def _as_recorded(changes: Iterable[Change], root: Path) -> tuple[FileChange, ...]:
    return tuple(FileChange(os.path.relpath(one.place, root), one.before, one.after) for one in changes)


async def recover_commands(world: World[Agent]) -> None:
    """Rescue what the commands of killed processes had written, and put on record what they had changed."""
    from ivralo.runtime.worker.salvage import salvage

    for folder in abandoned_scratches(world.home):
        try:
            if (folder / KEEP).exists() and (folder / "originals").exists():
                run, _, root = os.fsdecode((folder / KEEP).read_bytes()).partition(" ")
                with suppress(ValueError, EOFError), trio.move_on_after(LOOK_SECONDS):
                    found = (
                        await Watch.left_in(folder, world.home).changes(world.snapshots) if os.path.isdir(root) else []
                    )
                    if is_stored := bool(world.archive.events(run, TaskStarted)):
                        world.archive.append(RanOutside(run, (folder / KEEP).stat().st_mtime))
                    if found and is_stored:
                        changes = _as_recorded(found, Path(root))
                        world.archive.append(FilesChanged(run, changes, True, "outside", after_kill=True))
            elif (folder / KEEP).exists():
                for text in await trio.to_thread.run_sync(salvage, folder, world.home):
                    world.emit(Notice(world.session, encodable(text)))
            await delete(folder)
        except (Problem, OSError) as error:
            world.emit(Notice(world.session, f"What a killed command left is still in {folder}: {explain(error)}"))
