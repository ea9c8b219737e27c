"""`/undo` and changesets. Both take back recorded changes, and ask before one would cost the user a later edit."""

import math
import os
import stat
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal

import trio
from attrs import Factory, define, evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import AgentPrograms, plan_of
from ivralo.actors.agent.world import World
from ivralo.actors.coding.versions import overwritten_in
from ivralo.actors.events import Event, FileChange, FilesChanged, RanOutside, TaskStarted, Undone
from ivralo.actors.policy.approvals import AllowRule, ApprovalRequest, Asker
from ivralo.actors.policy.grants import CODING
from ivralo.runtime.copying import is_being_written
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.databases import database_of, together_with, unit_of, with_journals
from ivralo.runtime.files.folders import allow, walk
from ivralo.runtime.files.tree import TICK_NS, state_of
from ivralo.runtime.git.ignoring import ignored_in
from ivralo.runtime.git.rewriting import Change, is_reachable, obstacles, rewrite, rewriting
from ivralo.runtime.objects.snapshots import digest_in, version_of
from ivralo.runtime.opening import open_folder
from ivralo.runtime.programs import repository_top
from ivralo.runtime.text import count, listed, one_line
from ivralo.runtime.tracebacks import explain

COMMANDS = "What commands outside the sandbox did to ignored files, to git or elsewhere cannot be undone."
_BACKGROUND = "\nA background program wrote that. While it goes on writing, use /rewind to go further back."
_MOST_NAMED, _MOST_SHOWN = 5, 200


@define(eq=False)
class _Changeset:
    """It listens to the session for as long as it is open."""

    after_turn: int
    rule: AllowRule = Factory(lambda: AllowRule("changeset", "edit_file"))
    changes: list[FileChange] = Factory(list)

    def __call__(self, event: Event) -> None:
        if isinstance(event, FilesChanged) and event.in_workspace and not 0 < (event.turn or 0) <= self.after_turn:
            _add(self.changes, event)
        elif isinstance(event, Undone):
            _strike([self.changes], event.changes)


async def undo(main: Agent) -> str:
    """Take back the changes to files of the latest turn that still has some."""
    latest = max((turn for turn, (_, changes) in enumerate(changes_by_turn(main.world), 1) if changes), default=1)
    unlanded = await land_the_rest(main, latest, can_repeat=True)
    every = changes_by_turn(main.world)
    # What has not landed may be all that the latest turn did.
    turns = [(prompt, changes) for prompt, changes in (every[-1:] if unlanded else every) if changes]
    if not turns:
        return f"{unlanded}Earlier changes wait for it." if unlanded else f"There is no change to undo. {COMMANDS}"
    prompt, changes = turns[-1]
    events = main.world.archive.session_events(main.world.session, FilesChanged)
    is_background = set(changes) <= {change for event in events if event.turn for change in event.changes}
    told = await take_back(main, changes, f'the turn "{one_line(prompt, 60)}"')
    return unlanded + told + _BACKGROUND * is_background


async def land_the_rest(main: Agent, turn: int, can_repeat: bool = False) -> str:
    """Offer to end the programs that keep writes from this turn on out of reach. Gives a line on those that go on."""
    world, told = main.world, ""
    starts = [one.time for one in world.archive.session_events(world.session, TaskStarted) if one.run == main.run]
    for programs in map(AgentPrograms, list(world.agents.values()) if turn <= len(starts) else ()):
        names, still_open = await programs.unlanded(starts[turn - 1]), set(await programs.still_writing())
        written = {one.path for _, changes in changes_by_turn(world)[turn - 1 :] for one in changes}
        busy = {name for name in written if main.checkout.root / name in still_open}
        # A server's log can wait for the next undo, unless nothing else is left to take back.
        if waiting := {*names, *(() if can_repeat and busy != written else busy)}:
            names = sorted(waiting.union(await programs.unlanded(0)))
            waits = f"A program in the sandbox has {listed(names)} open. Its writes can be undone once it ends."
            title = "End the sandbox's programs, and take back all that they wrote there, in earlier turns too"
            need = ApprovalRequest("undo", None, title, "", "diff", files=tuple(names), warnings=(waits,))
            if main.world.attended and await _agrees(main, need):
                await programs.end_confined()
            else:
                told += f"{waits} Undo leaves that.\n"
    return told


async def _agrees(main: Agent, need: ApprovalRequest) -> bool:
    return (await main.world.dialogs.ask(need, Asker(main.run, (main.run,), False), "ivralo", "")).yes


async def changeset(main: Agent, action: Literal["show", "open", "accept", "discard"]) -> str:
    world = main.world
    gathered = next((one for one in world.followers if isinstance(one, _Changeset)), None)
    if action == "open":
        if gathered:
            raise Problem("a changeset is already open: close it with /changeset accept or /changeset discard")
        return _open(world)
    if gathered is None:
        if action == "show":
            return "No changeset is open. /changeset open starts one."
        raise Problem(f"there is no changeset to {action}: /changeset open starts one")
    net = [change for change in net_changes(gathered.changes) if change.before != change.after and not change.ignored]
    ignored = [one for one in net_changes(gathered.changes) if one.ignored and one.before != one.after]
    unshown = _said("Wrote", [one for one in ignored if one.after])
    unshown += _said("Deleted", [one for one in ignored if not one.after])
    if action == "show":
        return await diff_of(world, net) + unshown.strip() or "The changeset is open, and holds no change yet."
    if action == "discard":
        told = await land_the_rest(main, gathered.after_turn + 1)
        told += await take_back(main, list(gathered.changes), "the changeset")
    else:
        told = f"Accepted the changeset, with its changes to {count(len(net), 'file')}. {unshown}".strip()
    world.followers = [other for other in world.followers if other is not gathered]
    # The user may have given an equal approval for the whole session.
    world.dialogs.rules[:] = [one for one in world.dialogs.rules if one is not gathered.rule]
    world.changeset_open = False
    main.post_note("The user closed the changeset.")
    return told


async def diff_of(world: World[Agent], changes: Sequence[FileChange]) -> str:
    """From each file's first version to its last."""
    net = [change for change in net_changes(changes) if change.before != change.after and not change.ignored]
    return await trio.to_thread.run_sync(_diff, world, [(one.path, one.before, one.after) for one in net])


def _diff(world: World[Agent], files: Sequence[tuple[str, str | None, str | None]]) -> str:
    gone = world.snapshots.missing(version for _, *both in files for version in both if version)
    return "".join(f"{one[0]} differs\n" if gone.intersection(one[1:]) else world.snapshots.diff(*one) for one in files)


def _open(world: World[Agent]) -> str:
    # Their patches would land unasked, and a discard would then take the only copy.
    coders = [one.who.label for one in world.agents.values() if one.who.handle and one.grants & CODING]
    if coders and world.attended:
        raise Problem(f"no changeset opens while a coder works. Wait for {listed(coders)}, or use /instances stop")
    gathered = _Changeset(world.agents[world.session].record.task.number)
    world.followers = [*world.followers, gathered]
    world.changeset_open = True
    world.dialogs.allow(gathered.rule)
    return (
        "A changeset is open: edits apply without asking until /changeset accept or /changeset discard. "
        "If the session ends first, they stay in your files."
    )


def changes_by_turn(world: World[Agent]) -> list[tuple[str, list[FileChange]]]:
    """Each turn's prompt, and what reached the workspace from its start until the next turn and is not yet undone."""
    turns: list[tuple[str, list[FileChange]]] = []
    for event in world.archive.session_events(world.session, TaskStarted, FilesChanged, Undone):
        if isinstance(event, TaskStarted) and event.run == world.session:
            turns.append((event.brief, []))
        elif isinstance(event, FilesChanged) and event.in_workspace and turns:
            _add(turns[min(event.turn or len(turns), len(turns)) - 1][1], event)
        elif isinstance(event, Undone):
            _strike([changes for _, changes in turns], event.changes)
    return turns


def _add(changes: list[FileChange], event: FilesChanged) -> None:
    """In the order in which they were made."""
    if not event.found_late:
        changes += event.changes
        return
    places = {(one.path, one.before): index for index, one in reversed(list(enumerate(changes)))}
    found = ((places.get((one.path, one.after)), one) for one in event.changes)
    for index, one in sorted(((at, one) for at, one in found if at is not None), key=lambda both: -both[0]):
        changes.insert(index, one)


def _strike(groups: Sequence[list[FileChange]], undone: Sequence[FileChange]) -> None:
    """Remove the latest occurrence of each change. What is taken back is nearly always at the very end."""
    for change in reversed(undone):
        places = ((group, index) for group in reversed(groups) for index in reversed(range(len(group))))
        for group, index in places:
            if group[index] == change:
                del group[index]
                break


def net_changes(changes: Sequence[FileChange]) -> list[FileChange]:
    """For each file, its first version and its last."""
    net: dict[str, FileChange] = {}
    for change in changes:
        net[change.path] = evolve(net.get(change.path, change), after=change.after)
    return list(net.values())


def written_by_others(changes: Sequence[FileChange], present: dict[str, str | None]) -> set[str]:
    """The files that someone else wrote after these changes, or between two of them."""
    expected, found = dict(present), set()
    for change in reversed(changes):
        if expected[change.path] != change.after:
            found.add(change.path)
        expected[change.path] = change.before
    return found


async def take_back(main: Agent, changes: list[FileChange], what: str) -> str:
    world, root, net = main.world, main.checkout.root, {change.path: change for change in net_changes(changes)}
    async with rewriting(world.snapshots, world.home, root):
        pass  # This finishes putting back an undo that was killed, which changes the very files to be looked at.
    # Under another version of its database, a journal that has come since would corrupt it.
    journals = await trio.to_thread.run_sync(
        lambda: {name for name in with_journals(net) - net.keys() if database_of(name) and (root / name).is_file()}
    )
    net |= {name: FileChange(name, None, None) for name in journals}
    places = {name: Path(os.path.normpath(root / name)) for name in net}
    taken, every = set(changes), world.archive.session_events(world.session, FilesChanged)
    events = [one for one in every if taken >= set(one.changes)]
    # The user or another program may have saved one of these while the command ran. The doubt follows a file's moves.
    unsure = taken & {one for event in every if event.command == "outside" or event.shared for one in event.changes}
    arrived = {digest_in(one.after) for one in unsure if one.after and not one.before}
    unsure |= {one for one in changes if one.after and digest_in(one.after) in arrived}
    aged = list[str]()
    folders = {root / name: mode for event in reversed(events) for name, mode in event.folders}
    try:
        present = await trio.to_thread.run_sync(
            lambda: {name: version_of(at) if is_reachable(at) else None for name, at in places.items()}
        )
        wanted = {name: Change(places[name], present[name], one.before) for name, one in net.items()}
        # What a program still has in its buffer or its journal would go to a file that is no longer there.
        busy = await trio.to_thread.run_sync(lambda: {name for name in net if is_being_written(places[name])})
        inside = {at for agent in list(world.agents.values()) for at in await AgentPrograms(agent).still_writing()}
        busy = together_with(busy | {name for name in net if places[name] in inside}, net)
        wanted = {name: one for name, one in wanted.items() if one.before != one.after and name not in busy}
        gone = await trio.to_thread.run_sync(
            world.snapshots.missing, [one.after for one in wanted.values() if one.after]
        )
        lost = [name for name, one in wanted.items() if one.after in gone]
        for name in [name for name in lost if net[name].before == net[name].after]:  # The turn only touched it.
            lost.remove(name)
            del wanted[name]
        # A command outside the sandbox can write a journal whose database is on no record.
        apart = [name for name in wanted if (own := database_of(name)) and own not in net and (root / own).is_file()]
        lost = sorted(together_with([*lost, *apart], wanted))
        dated = [places[name] for name in wanted if net[name].modified]
        since = min((state.changed for place in dated if (state := state_of(place))), default=None)
        late = {one.path for event in every if event.after_kill for one in event.changes if one in taken}
        used = await trio.to_thread.run_sync(_used_since, min((one.time for one in events), default=0), root, net)
        foreign = together_with(written_by_others(changes, present) | late | journals | used, wanted).difference(lost)
        made = {one.path for one in unsure if not one.before and one.path in wanted and not wanted[one.path].after}
        unrecorded = await _ignored_written(main, min((one.time for one in events if one.changes), default=math.inf))
        doubts = {name: wanted[name] for name in sorted(foreign | made)}
        left = {*lost, *await _spared(main, what, lost, unrecorded, doubts, foreign)}
        async with main.checkout.lock, rewriting(world.snapshots, world.home, root):
            # A program may go on writing, as to a log, without holding the file open.
            moving = await trio.to_thread.run_sync(
                lambda: {
                    name
                    for name in wanted.keys() - left
                    if is_reachable(places[name]) and version_of(places[name]) != present[name]
                }
            )
            busy |= together_with(moving, net)
            wanted = {name: one for name, one in wanted.items() if name not in busy}
            agreed = [change for name, change in wanted.items() if name not in left]
            blocked = await trio.to_thread.run_sync(obstacles, agreed)
            restored = {name: one for name, one in wanted.items() if name not in left and one.place not in blocked}
            replaced = [one.place for one in restored.values() if one.before]
            await trio.to_thread.run_sync(world.snapshots.take_all, replaced, True)
            # After an undo in part, what it takes away may be the only copy, as of a file that was moved.
            is_whole = not busy and len(restored) == len(wanted)
            doubtful = foreign | {one.path for one in unsure} if is_whole else net.keys()
            overwritten = {name: one.before for name, one in restored.items() if name in doubtful and one.before}
            saved = await trio.to_thread.run_sync(_set_aside, world, overwritten)
            passed_over = {*restored, *lost}
            unwritten = {name: one.after for name, one in wanted.items() if one.after and name not in passed_over}
            earlier = await trio.to_thread.run_sync(_set_aside, world, unwritten)
            between = await trio.to_thread.run_sync(
                _set_aside_between, world, [one for one in changes if one.path not in busy], unsure
            )
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(_restore, world, root, list(restored.values()), folders)
                main.emit(Undone(main.run, tuple(one for one in changes if one.path not in busy)))
            for name in (name for name in net.keys() - busy if name in restored or present[name] == net[name].before):
                if (modified := net[name].modified) and os.path.lexists(places[name]) and is_reachable(places[name]):
                    os.utime(places[name], ns=(modified, modified), follow_symlinks=False)
            if since and (times := [time for name in restored if (time := net[name].modified)]):
                aged = await _outdate_products(main, since, min(times), set(places.values()))
    except (Problem, OSError) as error:
        raise Problem(f"nothing was taken back: {explain(error)}") from None
    back, deleted = ([net[name] for name, one in restored.items() if bool(one.after) is kind] for kind in (True, False))
    told = f"{_said('Restored', back)}{_said('Deleted', deleted)}".strip() or "No file had to be restored."
    if lost:
        told += f" Not restored, because no copy was kept: {listed(lost)}."
    if unrecorded:
        told += f" Not taken back, if commands outside the sandbox changed it: {listed(unrecorded, 10)}."
    if kept := [name for name in wanted if name not in restored and name not in lost]:
        told += f" Left as they are, because they or their folders changed since: {listed(kept)}."
    if aged:
        told += f" Dated back, so that a build makes them again: {listed(aged)}."
    if busy:
        told += f" A program is still writing to {listed(sorted(busy))}. End it, and /undo takes that back too."
    main.post_note(f"The user took back {what}. {told}")
    where = [f"{name} as it was a moment ago is in {at}" for name, at in saved.items()]
    if len(saved) > _MOST_NAMED:
        where = [f"{listed(list(saved))}, as they were a moment ago, are in {os.path.commonpath(saved.values())}"]
    if earlier:
        where.append(f"What was not restored of {listed(list(earlier))} is in {os.path.commonpath(earlier.values())}")
    if between:
        place = os.path.commonpath(between.values())
        where.append(f"What may be someone else's in {listed(list(between))}, and was gone by the end, is in {place}")
    return "\n".join([f"Took back {what}. {told} {COMMANDS}", *where])


async def _ignored_written(main: Agent, first: float) -> list[str]:
    """The ignored files and folders that changed while commands ran outside, from the turn of that time on.

    They are too many to watch at each command, so their times tell. An earlier undo has named those of later turns.
    """
    events = main.world.archive.session_events(main.world.session, TaskStarted, RanOutside, Undone, FilesChanged)
    starts = [one.time for one in events if isinstance(one, TaskStarted) and one.run == main.run]
    start = max((time for time in starts if time <= first), default=0)
    end = min((time for time in starts if time > first), default=math.inf)
    undone = max((one.time for one in events if isinstance(one, Undone)), default=0)
    spans = [(one.since, one.time) for one in events if isinstance(one, RanOutside) and one.time > start]
    spans = [span for span in spans if not end < span[1] < undone]
    if first == math.inf or not spans or not (top := repository_top(root := main.checkout.root)):
        return []
    changes = (
        one for event in events if isinstance(event, FilesChanged) and event.time > start for one in event.changes
    )
    recorded = {os.path.normpath(root / one.path) for one in changes}

    def is_written(name: str) -> bool:
        if (place := top / name) == main.world.home or place.name == "__pycache__" or (place / "CACHEDIR.TAG").exists():
            return False
        files = chain([str(place)], () if place.is_symlink() else (one.path for one in walk(place)))
        states = filter(None, (state_of(one) for one in files if one not in recorded))
        # Only its folder's time tells of a deleted file, and any later write there moves that on.
        return any(
            since * 1e9 - TICK_NS / 4 < one.changed and (one.is_folder or one.changed < until * 1e9)
            for one in states
            for since, until in spans
        )

    names = await trio.to_thread.run_sync(sorted, filter(is_written, await ignored_in(top, ())))
    return [os.path.relpath(top / name, root) for name in names]


def _used_since(time: float, root: Path, names: Collection[str]) -> set[str]:
    """The git directories of these files in which another file is newer. It may rest on their objects."""

    def is_used(folder: str) -> bool:
        states = (state_of(one.path) for one in walk(root / folder) if os.path.relpath(one, root) not in names)
        return any(state and not state.is_folder and state.changed > time * 1e9 for state in states)

    return {unit for unit in set(map(unit_of, names)) if unit.endswith("/.git") and is_used(unit)}


async def _outdate_products(main: Agent, since: int, oldest: int, restored: Collection[Path]) -> list[str]:
    """Make what has been compiled `since` older than the restored files, from which a build then makes it again."""
    from ivralo.runtime.proof.caveats import compiled_since

    async with (project := (await plan_of(main)).project).lock:
        await project.refresh(lambda _: True)
        names = await trio.to_thread.run_sync(compiled_since, since, project, await project.ignored())
    for name in (names := sorted(name for name in names if project.top / name not in restored)):
        with suppress(OSError):
            os.utime(project.top / name, ns=(oldest - 10**9,) * 2, follow_symlinks=False)
    return names


def _said(verb: str, changes: list[FileChange]) -> str:
    named = [one.path for one in changes if not one.ignored]
    ignored = sorted({"".join(one.path.partition("/")[:2]) for one in changes if one.ignored})
    named += [f"ignored files in {name}" if name.endswith("/") else name for name in ignored]
    return f"{verb} {listed(named)}. " if named else ""


def _restore(world: World[Agent], root: Path, changes: list[Change], folders: dict[Path, int | None]) -> None:
    """Write the files, and put their `folders` back as they were."""
    present = {place: state_of(place) for place in folders}
    for place in sorted(place for place, mode in folders.items() if mode is None and is_reachable(place)):
        allow(place, stat.S_IRWXU if place.is_dir() else 0)
    rewrite(world.snapshots, world.home, root, changes)
    for place, mode in sorted(folders.items(), reverse=True):
        with suppress(OSError):
            if mode is None and is_reachable(place):
                place.rmdir()
            elif mode is not None and not ((now := present[place]) and now.is_folder and place.exists()):
                with open_folder(place, create=True):
                    place.chmod(mode)


def _set_aside(world: World[Agent], versions: dict[str, str]) -> dict[str, Path]:
    """Write each version as a plain file that the user can open, and give its place. A link's holds its target."""
    places, folder = {}, overwritten_in(world.home, world.session) / os.urandom(4).hex()
    for name, version in versions.items():
        places[name] = folder / name.lstrip("/").replace("../", "_up/")
        world.snapshots.restore(places[name], f"{stat.S_IFREG | 0o600:o}-{digest_in(version)}")
    return places


def _set_aside_between(world: World[Agent], changes: Sequence[FileChange], unsure: set[FileChange]) -> dict[str, Path]:
    """Set aside each version between two changes of a file that may be someone else's. Undo goes past those."""
    last, found, times = dict[str, FileChange](), dict[str, str](), Counter[str]()
    for one in changes:
        earlier, last[one.path] = last.get(one.path), one
        if earlier and one.before and (one.before != earlier.after or (earlier in unsure and not earlier.ignored)):
            times[one.path] += 1
            found[one.path + f".{times[one.path]}" * (times[one.path] > 1)] = one.before
    gone = world.snapshots.missing(found.values())
    return _set_aside(world, {name: version for name, version in found.items() if version not in gone})


async def _spared(
    main: Agent, what: str, lost: list[str], unrecorded: list[str], doubtful: dict[str, Change], foreign: set[str]
) -> Collection[str]:
    """The doubtful files that must stay as they are. One question covers them all, and names what is `lost`."""
    world, names = main.world, list(doubtful)
    if not (world.attended and (lost or unrecorded or doubtful)):
        return foreign
    shown = list(doubtful.items())[:_MOST_SHOWN]
    await trio.to_thread.run_sync(
        world.snapshots.take_all, [one.place for _, one in shown if one.before and _is_small(one)]
    )
    diff = await trio.to_thread.run_sync(_diff, world, [(name, one.before, one.after) for name, one in shown])
    warnings = [f"No copy was kept of {listed(lost)}, so undo cannot bring that back."] if lost else []
    if unrecorded:
        warnings.append(
            f"Commands outside the sandbox may have changed {listed(unrecorded, 10)}. Undo cannot take that back."
        )
    if made := [name for name in names if name not in foreign]:
        warnings.append(f"You or another program may have made {listed(made)} meanwhile. Undo deletes that.")
    title = f"Take back the other changes of {what}" if not doubtful else f"Delete {listed(names, 3)}"
    if foreign:
        title = f"You or a command changed {listed(sorted(foreign), 3)} since. Restore it anyway"
    need = ApprovalRequest("undo", None, title, diff, "diff", files=tuple(names), warnings=tuple(warnings))
    if await _agrees(main, need):
        return ()
    if not doubtful:
        raise Problem("you said no")
    return names


def _is_small(change: Change) -> bool:
    return change.place.lstat().st_size <= 1 << 20
