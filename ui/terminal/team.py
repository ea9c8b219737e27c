"""What the screen knows of each agent: a fold over events that keeps only what is shown."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from typing import Literal

from attrs import Factory, define

from ivralo.actors import events as e
from ivralo.actors.policy.grants import CODING, ROLES
from ivralo.actors.record.record import total

RECENT_STEPS = 4
PRINTED = 2000


@define(eq=False)
class Step:
    by: Run
    tool: str
    subject: str
    status: e.CallStatus | None = None
    summary: str = ""
    child: Run | None = None
    """The agent that it set to work."""
    report: e.Reported | None = None
    """That agent's."""

    @property
    def live(self) -> bool:
        return self.report is None if self.child else self.status is None


@define(eq=False)
class Run:
    who: e.RunStarted
    state: str = "idle"
    """`idle`, `working`, or how its last task ended."""
    fate: str = ""
    waits_on: str = ""
    wait_kind: e.WaitKind | Literal["start", "retry"] = "other"
    since: float = 0.0
    opener: Step | None = None
    base: Run | None = None
    """The coder whose work it reviews or carries on."""
    children: list[Run] = Factory(list)
    calls: int = 0
    tokens: int = 0
    cost: e.Cost = Factory(e.Cost)
    worktree: str | None = None
    taint: e.Taint = frozenset()
    printed: str = ""
    """The end of its running command's output."""
    running: dict[str, Step] = Factory(dict)
    """By call."""
    recent: deque[Step] = Factory(lambda: deque(maxlen=RECENT_STEPS))
    opened: dict[int, Step] = Factory(dict)
    """The steps that set an agent to work, by their place among its calls."""
    begun: list[Step] = Factory(list)
    """The steps that are live."""

    @property
    def working(self) -> bool:
        return self.state == "working"

    @property
    def resident(self) -> bool:
        """Whether its steps stay in the transcript. Those of the others fold."""
        return ROLES[self.who.kind].resident

    @property
    def is_coder(self) -> bool:
        return not self.resident and self.who.kind != "attempt" and bool(CODING.intersection(self.who.grants))

    def wait(self, on: str, kind: e.WaitKind | Literal["start", "retry"] = "other") -> None:
        self.wait_kind = kind
        if on != self.waits_on:
            self.waits_on, self.since = on, time.monotonic()


class Team:
    def __init__(self, session: str) -> None:
        self.main = Run(e.RunStarted(session, "main", "main", "main agent"))
        self.runs = {session: self.main}
        self.working: dict[str, Run] = {}
        self.tokens, self.cost = 0, e.Cost()
        self._places: dict[Step, int] = {}

    def tree(self, run: Run | None = None, depth: int = 0) -> Iterator[tuple[Run, int]]:
        run = run or self.main
        yield run, depth
        for child in run.children:
            yield from self.tree(child, depth + 1)

    def running_instances(self) -> list[Run]:
        return [run for run in self.working.values() if run.who.kind == "instance"]

    def apply(self, event: e.Event) -> Step | None:
        """Returns the step that the event is about, if any."""
        if isinstance(event, e.RunStarted) and event.run not in self.runs:
            self.runs[event.run] = Run(event)
            self.runs.get(event.parent or "", self.main).children.append(self.runs[event.run])
        run = self.runs.get(event.run, self.main)
        match event:
            case e.Waiting():
                run.wait(event.on, event.kind)
            case e.Retrying():
                run.wait("a retry", "retry")
            case e.Settled():
                run.wait("")
            case e.Printed():
                run.printed = (run.printed + event.text)[-PRINTED:]
            case e.TaskStarted():
                return self._begin_task(run, event)
            case e.CallStarted():
                return self._begin_call(run, event)
            case e.CallEnded():
                return self._end_call(run, event)
            case e.Replied() | e.Compacted():
                run.tokens += total(event.usage)
                self.tokens += total(event.usage)
            case e.RequestEnded():
                run.cost += event.cost
                self.cost += event.cost
            case e.Tainted():
                run.taint |= {event.source}
            case e.WorktreeCut():
                run.worktree = event.path
            case e.WorktreeSettled():
                run.worktree = event.kept
            case e.Closed():
                run.fate = event.fate
            case e.Reported():
                return self._end_task(run, event)
        return None

    def _begin_task(self, run: Run, event: e.TaskStarted) -> Step | None:
        run.state, self.working[event.run] = "working", run
        run.wait("its start", "start")
        parent = self.runs.get(run.who.parent or "")
        run.opener = parent.running.get(event.call or "") if parent else None
        if parent and event.base is not None:
            run.base = next((one for one in parent.children if one.who.handle == event.base), None)
        if parent and run.opener:
            run.opener.child = run
            parent.opened[self._places[run.opener]] = run.opener
        return run.opener

    def _begin_call(self, run: Run, event: e.CallStarted) -> Step:
        step = run.running[event.call] = Step(run, event.tool, event.subject)
        self._places[step] = run.calls
        run.calls += 1
        run.begun.append(step)
        run.wait(event.tool)
        return step

    def _end_call(self, run: Run, event: e.CallEnded) -> Step:
        step = run.running.pop(event.call, None) or Step(run, event.tool, event.subject)
        self._places.pop(step, None)
        step.status, step.summary, run.printed = event.status, event.summary, ""
        self._retire(step)
        return step

    def _end_task(self, run: Run, event: e.Reported) -> Step | None:
        run.state, run.worktree = event.status, event.kept
        run.wait("")
        run.recent.clear()
        self.working.pop(event.run, None)
        if step := run.opener:
            step.report = event
            self._retire(step)
        return step

    def _retire(self, step: Step) -> None:
        if not step.live and step in step.by.begun:
            step.by.begun.remove(step)
            step.by.recent.append(step)
