"""Going on from just before an earlier turn, in a copy of the session."""

from collections.abc import Iterator

from attrs import evolve

from ivralo.actors import events as e
from ivralo.actors.agent.agent import NOTE, Agent
from ivralo.actors.agent.world import World
from ivralo.actors.coding.undo import changes_by_turn, land_the_rest, take_back
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import listed, one_line

_AGENTS_GONE = (
    "The instances and members from before have ended. Their handles no longer work, and new ones start at 1."
)
_FILES_DIFFER = "Files may have changed since the conversation above. Read a file again before you rely on it."


async def rewind(main: Agent, turn: int, restore: bool) -> tuple[str, str]:
    world, turns = main.world, changes_by_turn(main.world)
    if not 1 <= turn <= len(turns):
        raise Problem(f"there is no turn {turn}: this session has {len(turns)}")
    told = await land_the_rest(main, turn) if restore else ""
    changes = [change for _, made in changes_by_turn(world)[turn - 1 :] for change in made]
    if restore and changes:
        told += await take_back(main, changes, f'every turn from "{one_line(turns[turn - 1][0], 60)}" on')
    archive, copy = world.archive, world.archive.new_run()
    end = archive.numbered(world.session, e.TaskStarted)[turn - 1][0]
    for event in (earlier := list(_before(world, end))):
        archive.append(evolve(event, run=copy))
    made = {change for event in earlier if isinstance(event, e.FilesChanged) for change in event.changes}
    later = (event for number, event in archive.numbered(world.session, e.Undone) if number > end)
    if undone := tuple(change for event in later for change in event.changes if change in made):
        archive.append(e.Undone(copy, undone))
        told += f"\nEarlier changes stay taken back, in {listed(sorted({change.path for change in undone}))}."
    notes = [_AGENTS_GONE] * any(one.effect is e.Effect.OPEN for one in archive.events(copy, e.CallEnded))
    for note in notes + [_FILES_DIFFER] * bool(undone or (changes and not restore)):
        archive.append(e.Noted(copy, NOTE + note))
    archive.touch(copy, main.checkout.workspace, turns[0][0])
    return copy, told.strip()


def _before(world: World[Agent], end: int) -> Iterator[e.Event]:
    """The main agent's events, and what the others did to the workspace, so that undo reaches that too."""
    archive = world.archive
    events: list[tuple[int, e.Event]] = archive.numbered(world.session)
    for run in archive.runs(world.session):
        if run != world.session:
            events += [one for one in archive.numbered(run, e.FilesChanged) if one[1].in_workspace]
    return (event for number, event in sorted(events, key=lambda one: one[0]) if number < end)
