"""`--check` for what the main agent and its members have changed in a turn."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import trio
from attrs import define

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import AgentPrograms
from ivralo.actors.agent.workspace import LOOK_SECONDS, open_watch
from ivralo.actors.coding.checks import MAY_LEAVE, MOST_RETURNS, Checker
from ivralo.actors.coding.undo import changes_by_turn, net_changes, written_by_others
from ivralo.actors.events import CallEnded, Effect, FileChange, FilesChanged, TaskStarted, TurnEnded
from ivralo.actors.record.report import Ending
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.tree import parents_of, state_of
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.rewriting import Change, is_reachable
from ivralo.runtime.git.watching import Watch
from ivralo.runtime.home import holds_user_folder
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.programs import repository_top
from ivralo.runtime.proof.sides import is_about_tests, is_code
from ivralo.runtime.sandbox.credentials import is_in_package

MOST_SMALL_RETURNS = 8
"""For a small model as the main agent, whose tries are short and mostly wrong."""


@define(eq=False)
class OwnCheck:
    _checker: Checker | None = None
    _sent_back: frozenset[Change] | None = None
    """The changes that it had made when it was last sent back."""
    _is_edited: bool = False
    """Whether someone else has saved code since the turns that were cut short."""
    _is_disturbed: bool = False
    """Whether anything else has been saved, moved or deleted since then."""
    _watch: Watch | None = None
    """Has the files as they were when this turn began."""

    async def begin(self, main: Agent) -> None:
        self._watch = None
        with trio.move_on_after(LOOK_SECONDS), suppress(Problem, OSError):
            watch = await main.world.resources.get(self, partial(open_watch, main))
            if not holds_user_folder(watch.top):
                await watch.look()
                self._watch = watch
        (turns, since), root = _unjudged_turns(main), main.checkout.root
        self._is_edited = self._is_disturbed = False
        earlier = changes_by_turn(main.world)[-turns:-1] if turns > 1 else []
        if own := {one.path for _, changes in earlier for one in changes}:
            ends = (one.time for one in main.world.archive.events(main.run, TurnEnded) if one.time > since)
            since = next(ends, since)
            names = (await Git(root).run("ls-files", "-zco", "--exclude-standard", check=False)).names
            others = {one for name in names for one in (name, *parents_of(name))} - own
            newer = (name for name in others if (one := state_of(root / name)) and one.modified > since * 1e9)
            saved = await trio.to_thread.run_sync(sorted, newer)
            self._is_edited, self._is_disturbed = any(map(is_code, set(saved) & set(names))), bool(saved)

    async def __call__(self, main: Agent, ending: Ending, returns: int) -> Ending | None:
        """None if the agent is sent back to mend a failure."""
        world = main.world
        if not world.check:
            return ending
        turns, since = _unjudged_turns(main)
        so_far = [changes for _, changes in changes_by_turn(world)[-turns:]]
        is_carried = any(so_far[:-1])
        if world.attended and not (is_carried or _may_have_changed(main)):
            return ending

        async def made() -> tuple[Sequence[Change], Sequence[str]]:
            for agent in _members(main):
                await AgentPrograms(agent).end_task()
            *earlier, own = (changes for _, changes in changes_by_turn(world)[-turns:])
            root, saved = main.checkout.root, world.snapshots
            changes, checker.unjudged_files = await trio.to_thread.run_sync(
                _carried, earlier, own, root, saved, self._is_edited
            )
            net = await trio.to_thread.run_sync(_net, changes, root, saved)
            present = {os.path.relpath(one.place, root): one.after for one in net}
            checker.shared_files = sorted(written_by_others([one for one in changes if one.path in present], present))
            checker.unsure_files = sorted(_written_outside(main, changes).intersection(present))
            checker.is_disturbed = self._is_disturbed and changes != own
            carried = {root / one.path for one in chain(*earlier)}
            checker.saved_beside = [one for one in await self._saved(saved, net) if one.place not in carried]
            return net, ()

        checker = self._checker = self._checker or Checker(main)
        checker.since = since
        await trio.to_thread.run_sync(_renew_put_back, list(chain(*so_far)), main.checkout.root, since)
        trial = await checker.judge(main, made, None, anew=bool(returns))
        is_over = returns >= (MOST_SMALL_RETURNS if main.small else MOST_RETURNS)
        is_over |= bool(returns) and trial.changes == self._sent_back and not main.small
        if trial.passed or not trial.fixable or ending.status != "done" or world.gate.planning or is_over:
            return ending
        self._sent_back = trial.changes
        main.note(f"The user's check fails on the workspace as it is now. {MAY_LEAVE}\n{trial.complaint()}")
        return None

    async def _saved(self, snapshots: Snapshots, own: Sequence[Change]) -> list[Change]:
        """The other changes since the turn began, of files that have copies."""
        changes = set(await self._watch.changes(snapshots) if self._watch else ()).difference(own)
        lost = snapshots.missing(version for one in changes for version in (one.before, one.after) if version)
        return sorted((one for one in changes if lost.isdisjoint((one.before, one.after))), key=lambda one: one.place)


def _unjudged_turns(main: Agent) -> tuple[int, float]:
    """This turn and those just before it that were cut short: how many they are, and when the first began."""
    starts: list[float] = []
    for event in main.world.archive.events(main.run, TaskStarted, TurnEnded):
        if isinstance(event, TaskStarted):
            starts.append(event.time)
        elif isinstance(event, TurnEnded) and event.status == "done":
            starts.clear()
    return len(starts), starts[0]


def _carried(
    earlier: Sequence[Sequence[FileChange]], own: list[FileChange], root: Path, saved: Snapshots, is_edited: bool
) -> tuple[list[FileChange], list[str]]:
    """The changes to judge, and the files of those earlier turns that count as old instead. It blocks.

    Once someone else has edited a turn's files or other code, no files ever existed with that edit but not the turn's.
    """
    turns = [list(filter(_matters, turn)) for turn in earlier]
    places = {one.path: at for one in chain(*turns) if is_reachable(at := Path(os.path.normpath(root / one.path)))}
    found = dict(zip(places, saved.take_all(places.values()), strict=True))
    while turns:
        found |= {one.path: one.before for one in reversed(own)}
        if is_edited or any(
            found.get(name) != after for name, after in {one.path: one.after for one in turns[-1]}.items()
        ):
            break
        own = turns.pop() + own
    first = {one.path: one.before for one in reversed(list(chain(*turns)))}
    return own, sorted(name for name, before in first.items() if found.get(name) != before)


def _net(changes: Sequence[FileChange], root: Path, snapshots: Snapshots) -> list[Change]:
    """From each file's first version to its present one, in the order of their writing. It blocks."""
    top, first = repository_top(root) or root, dict[Path, str | None]()
    for change in filter(_matters, changes):
        place = Path(os.path.normpath(root / change.path))
        first[place] = first.pop(place, change.before)
    lost = snapshots.missing(filter(None, first.values()))
    places = [place for place, old in first.items() if old not in lost and top in place.parents]
    present = [place for place in places if is_reachable(place)]
    now = dict(zip(present, snapshots.take_all(present), strict=True))
    return [Change(place, first[place], now.get(place)) for place in places if first[place] != now.get(place)]


def _renew_put_back(changes: Sequence[FileChange], root: Path, since: float) -> None:
    """Give the present time to each file that came back with its old one, or what was built between would stay."""
    ignored = {one.path: one.ignored for one in changes}
    for place in (root / one.path for one in net_changes(changes) if one.before == one.after and not ignored[one.path]):
        if (state := state_of(place)) and state.modified < since * 1e9 < state.changed and is_reachable(place):
            with suppress(OSError):
                os.utime(place, follow_symlinks=False)


def _written_outside(main: Agent, changes: Sequence[FileChange]) -> set[str]:
    """The files that changed while a command ran outside the sandbox, which the user may have saved meanwhile."""
    own, events = set(changes), main.world.archive.session_events(main.world.session, FilesChanged)
    return {one.path for event in events if event.command == "outside" for one in event.changes if one in own}


def _matters(change: FileChange) -> bool:
    """An ignored file is build output, unless it has a say in the tests."""
    name = change.path
    return not change.ignored or (is_code(name) and is_about_tests(os.path.basename(name)) and not is_in_package(name))


def _members(main: Agent) -> list[Agent]:
    return [main, *(child for child in main.children.values() if child.role.resident)]


def _may_have_changed(main: Agent) -> bool:
    """Whether it or a member has edited or run something in this turn. A coder's patch has had its own check."""
    world, effects = main.world, (Effect.EDIT, Effect.RUN, Effect.MCP)
    if not any(call.effect in (*effects, Effect.OPEN) for call in main.record.task.calls):
        return False
    members = {agent.run for agent in _members(main)}
    for event in reversed(world.archive.session_events(world.session, TaskStarted, CallEnded)):
        if isinstance(event, TaskStarted) and event.run == main.run:
            break
        if (
            isinstance(event, CallEnded)
            and event.status != "refused"
            and event.run in members
            and event.effect in effects
        ):
            return True
    return False
