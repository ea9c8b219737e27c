"""Rebuilding a session from the store, whether it was closed or killed."""

from attrs import evolve, frozen

from ivralo.actors import events as e
from ivralo.actors.agent import Agent
from ivralo.actors.archive import Archive
from ivralo.actors.handles import Handle
from ivralo.actors.life import adopt
from ivralo.actors.record import Record
from ivralo.actors.report import Ending, write_report
from ivralo.actors.resident import settle_in
from ivralo.actors.taint import addresses_in
from ivralo.actors.world import World
from ivralo.runtime.text import one_line

KILLED = "ivralo ended abruptly while it worked"


@frozen
class _Run:
    who: e.RunStarted
    report: e.Reported | None
    fate: str | None


def restore(main: Agent) -> None:
    """Give every unfinished task its report, then give the main agent its history and its handles."""
    world = main.world
    world.resumed = True
    runs = [run for name in world.archive.runs(world.session) if (run := _finish(world, name))]
    residents = {run.who.run for run in runs if run.who.kind in ("main", "member")}
    world.coders = sum(run.who.kind == "coder" for run in runs)
    for run in runs:
        if run.who.handle is not None and run.report:
            handle = Handle(run.who.handle, run.who, None, run.report.status, run.report.kept, fate=run.fate)
            world.handles[handle.number] = handle
            if run.who.parent not in residents:
                handle.close("ended with its opener", world.emit)
    _recall(main)


def restore_members(main: Agent) -> None:
    """Later than the rest, since it takes the presets. A member holds what its preset grants today."""
    world = main.world
    for run in world.archive.runs(world.session):
        for who in world.archive.events(run, e.RunStarted):
            assert isinstance(who, e.RunStarted)
            if who.kind == "member" and (preset := world.library.presets.get(who.specialist)):
                member = adopt(main, preset, evolve(who, grants=tuple(sorted(preset.grants))), main.budget)
                _recall(member)
                settle_in(member, main.nursery)


def _recall(agent: Agent) -> None:
    world, collected = agent.world, set()
    for event in world.archive.events(agent.run):
        agent.record.apply(event)
        if isinstance(event, e.CallEnded):
            collected.add(event.source)
            world.known_addresses.update(event.links)
        elif isinstance(event, e.Heard) and event.origin == "user":
            world.known_addresses.update(addresses_in(event.text))
    agent.judged = agent.record.taint
    for handle in world.handles.values():
        if handle.who.parent == agent.run:
            agent.handles.add(handle)
            if handle.fate or handle.who.run in collected:
                agent.handles.collected(handle)
            else:
                agent.handles.mark_ready(handle)


def _finish(world: World, run: str) -> _Run | None:
    outline = world.archive.events(run, e.RunStarted, e.TaskStarted, e.Reported, e.Closed)
    if not outline or not isinstance(who := outline[0], e.RunStarted):
        return None
    fate = next((event.fate for event in outline if isinstance(event, e.Closed)), None)
    last = next((event for event in reversed(outline) if not isinstance(event, e.Closed)), who)
    if isinstance(last, e.Reported):
        return _Run(who, last, fate)
    if last is who and who.kind in ("main", "member"):
        return _Run(who, None, fate)
    record, seconds = _replay(world.archive, run), world.archive.seconds_in_last_task(run)
    for call in record.unanswered:
        text = f"Stopped: {KILLED}. The call may have taken effect in part."
        ended = e.CallEnded(run, call.id, one_line(call.name, 64), "", "stopped", "it did not finish", text)
        record.apply(ended)
        world.emit(ended)
    report = write_report(who, record, Ending("failed", KILLED), seconds, world.checkout.workspace)
    world.emit(report)
    return _Run(who, report, fate)


def _replay(archive: Archive, run: str) -> Record:
    record = Record()
    for event in archive.events(run):
        record.apply(event)
    return record
