"""Rebuilding a session from the store, whether it was closed or killed."""

from pathlib import Path

from attrs import frozen

from ivralo.actors import events as e
from ivralo.actors.agent.agent import MOST_CHARS, Agent
from ivralo.actors.agent.handles import Handle
from ivralo.actors.agent.world import World
from ivralo.actors.policy.grants import ROLES
from ivralo.actors.policy.taint import addresses_in
from ivralo.actors.record.record import Record
from ivralo.actors.record.report import Ending, fit_report, uncollected_line, write_report
from ivralo.runtime.files.text import holds_text
from ivralo.runtime.models.messages import Call
from ivralo.runtime.text import encodable, listed, one_line

KILLED = "ivralo ended abruptly while it worked"
MOST_TOLD = 30


@frozen
class _Run:
    who: e.RunStarted
    asked: tuple[int, str | None]
    """When its last task began, and the call that asked for it."""
    report: e.Reported | None
    closed: e.Closed | None


def restore(main: Agent) -> None:
    """Give every unfinished task its report, then give the main agent its history and its handles."""
    world = main.world
    world.resumed = True
    runs: list[_Run] = []
    children: dict[str | None, list[_Run]] = {}
    # The youngest first, so that an opener's report can tell of its children's.
    for name in reversed(world.archive.runs(world.session)):
        if run := _finish(world, name, children.get(name, [])[::-1]):
            runs.append(run)
            children.setdefault(run.who.parent, []).append(run)
    residents = {run.who.run for run in runs if ROLES[run.who.kind].resident}
    world.coders = sum(run.who.kind == "coder" for run in runs)
    for run in reversed(runs):
        if run.report and run.report.taint:
            calls = world.archive.events(run.who.run, e.CallEnded)
            world.gate.known_addresses.update(link for call in calls for link in call.links)
        if run.who.handle is not None and run.report:
            handle = Handle(run.who.handle, run.who, None, run.report.status, run.report.kept)
            handle.stands_for = run.report.stands_for
            if run.closed:
                handle.fate, handle.was_collected = run.closed.fate, run.closed.collected
            world.handles[handle.number] = handle
            if run.who.parent not in residents:
                handle.close("ended with its opener", world.emit)
    for event in world.archive.events(main.run, e.Oriented, e.Planning):
        if isinstance(event, e.Oriented):
            world.surroundings.facts = event
        elif isinstance(event, e.Planning):
            world.gate.planning = event.on
    recall(main)
    _tell_how_things_stand(main, runs[::-1])


def _tell_how_things_stand(main: Agent, runs: list[_Run]) -> None:
    """Say what the other agents left, to the user and to the model."""
    world, lines = main.world, list[str]()
    last_turn = next((run.asked[0] for run in runs if run.who.run == main.run), 0)
    read = {call.source for call in world.archive.events(main.run, e.CallEnded)}
    read |= {run.who.run for run in runs if run.report and run.report.stands_for in read - {None}}
    parents = {run.who.run: run.who.parent for run in runs}
    for run in runs:
        if (report := run.report) is None or run.who.run == main.run:
            continue
        own, label = run.who.parent == main.run, run.who.label
        unread = own and run.who.handle is not None and run.who.run not in read
        in_workspace = own or (parents.get(run.who.parent or "") == main.run and run.who.kind != "attempt")
        facts = []
        if (
            in_workspace
            and report.changed
            and (unread or run.asked[0] > last_turn)
            and not ROLES[run.who.kind].resident
        ):
            facts.append(f"its patch landed in {listed(report.changed)}")
        if marked := [name for name in report.conflicts if in_workspace and _has_markers(main.checkout.root / name)]:
            facts.append(f"conflict markers are still in {listed(marked)}")
        if report.kept and not report.stands_for and Path(report.kept).exists():
            facts.append(f"its worktree is kept: {report.kept}")
        if report.kept and (applied := _applied_since(world, run.who.run, last_turn)):
            facts.append(f"the user applied its worktree to {listed(applied)}")
        if unread:
            facts.append(f"its report ({report.status}) was never collected, and instance_report gives it")
        lines += [f"{label}: {'; '.join(facts)}."] * bool(facts)
    if lines:
        text = encodable("\n".join(["From before this session was resumed:", *lines[-MOST_TOLD:]]))
        world.emit(e.Notice(main.run, text))
        if not any(note.text.endswith(text) for note in main.record.notes):
            main.post_note(text)


def _applied_since(world: World[Agent], run: str, since: int) -> list[str]:
    """`ivralo worktrees apply` records its changes after the run's report."""
    events = world.archive.numbered(run, e.FilesChanged, e.Reported)
    after = max(since, *(number for number, event in events if isinstance(event, e.Reported)))
    late = (event for number, event in events if number > after and isinstance(event, e.FilesChanged))
    return [change.path for event in late for change in event.changes]


def _has_markers(place: Path) -> bool:
    from ivralo.runtime.git.merging import MARKER

    return holds_text(place, MARKER)


def recall(agent: Agent) -> None:
    """Give the main agent or a member its history, its unread notes and its handles."""
    world, collected = agent.world, set()
    events: list[e.Event] = world.archive.events(agent.run)
    for event in events:
        agent.fold(event)
        if isinstance(event, e.CallEnded):
            collected.add(event.source)
        elif isinstance(event, e.Heard) and event.origin == "user":
            world.gate.known_addresses.update(addresses_in(event.text))
    agent.call_taint = agent.record.taint
    for note in agent.record.notes:
        agent.actor.mailbox.post(note)
    for handle in world.handles.values():
        if handle.who.parent == agent.run:
            agent.handles.add(handle)
            if handle.was_collected and not {handle.who.run, handle.stands_for or ""} & collected:
                handle.fate = None  # The kill came before the report was in its opener's history.
            if handle.fate:
                agent.handles.collected(handle)
            else:
                agent.handles.mark_ready(handle)


def _finish(world: World[Agent], name: str, children: list[_Run]) -> _Run | None:
    who, report, closed = None, None, None
    asked: tuple[int, str | None] = (0, None)
    for number, event in world.archive.numbered(name, e.RunStarted, e.TaskStarted, e.Reported, e.Closed):
        match event:
            case e.RunStarted():
                who = event
            case e.TaskStarted():
                asked, report = (number, event.call), None
            case e.Reported():
                report = event
            case e.Closed():
                closed = event
    if who is None:
        return None
    if report is None and (asked[0] or not ROLES[who.kind].resident):
        report = _report_failure(world, who, children)
    return _Run(who, asked, report, closed)


def _report_failure(world: World[Agent], who: e.RunStarted, children: list[_Run]) -> e.Reported:
    record, replied, seconds = Record(), 0, world.archive.seconds_in_last_task(who.run)
    events: list[tuple[int, e.Event]] = world.archive.numbered(who.run)
    subjects: dict[str, str] = {}
    for number, event in events:
        record.apply(event)
        if isinstance(event, e.Replied):
            replied, subjects = number, {}
        elif isinstance(event, e.CallStarted):
            subjects[event.call] = event.subject

    def emit(event: e.Event) -> None:
        record.apply(event)
        world.emit(event)

    # A call's id is unique only within its reply.
    workers = {child.asked[1]: child for child in children if child.asked[0] > replied}
    for call in record.unanswered:
        worker = workers.get(call.id)
        report = worker.report if worker and worker.who.handle is None else None
        for source in sorted(report.taint - record.taint) if report else ():
            emit(e.Tainted(who.run, source))
        emit(_cut_short(who.run, call, subjects.get(call.id, ""), worker, report))
    reported = {one.report.run for one in record.task.attempts}
    for child in children:
        if child.who.kind == "attempt" and child.report and child.who.run not in reported:
            for source in sorted(child.report.taint - record.taint):
                emit(e.Tainted(who.run, source))
            emit(e.Attempted(who.run, child.report, bool(child.report.changed)))
    if record.task.worktree and not record.task.settled and not Path(record.task.worktree).exists():
        emit(e.WorktreeSettled(who.run))
    left = [
        uncollected_line(child.who.label, child.report.kept if child.report else None)
        for child in children
        if child.who.handle is not None
        and not (child.closed and child.closed.collected)
        and not ROLES[who.kind].resident
    ]
    emit(ending := write_report(who, record, Ending("failed", KILLED), seconds, world.checkout.workspace, left))
    return ending


def _cut_short(run: str, call: Call, subject: str, worker: _Run | None, report: e.Reported | None) -> e.CallEnded:
    """Work without a handle can be collected by no later call, so its `report` is the result of this one."""
    tool = one_line(call.name, 64)
    if worker and report:
        summary, text = f"{worker.who.label} {report.status}", fit_report(report, MOST_CHARS)
        return e.CallEnded(run, call.id, tool, subject, "ok", summary, text, source=report.run, source_task=report.task)
    rest = f"instance_report gives the report of {worker.who.label}" if worker else "It may have taken effect in part"
    return e.CallEnded(run, call.id, tool, subject, "stopped", "it did not finish", f"Stopped: {KILLED}. {rest}.")
