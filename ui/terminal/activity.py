"""The work in progress, as the live region shows it."""

import math
import time
from collections.abc import Iterator

from attrs import Factory, define

from ivralo.actors import events as e
from ivralo.runtime.text import count
from ivralo.ui.terminal.lines import ACCENT, DIM, PLAIN, WARN, Line, fit, hints, wrap
from ivralo.ui.terminal.steps import duration, fold_line, name, prefix, spinner, step_line
from ivralo.ui.terminal.team import RECENT_STEPS, Run, Step, Team
from ivralo.ui.terminal.transcript import output_lines

BAR = 24
ENDING = "Ending the session"


@define
class Status:
    """The lines that say what the session is busy with."""

    job: str = ""
    began: float = 0.0
    preparing: e.Preparing | None = None
    retry: tuple[str, float] = ("", 0.0)
    """Why the provider's agents pause, and until when."""
    unread: list[str] = Factory(list)
    """What the user has sent and the model has yet to read."""

    def apply(self, event: e.Event) -> None:
        match event:
            case e.Preparing():
                self.preparing = event
            case e.Retrying():
                self.retry = event.reason, time.monotonic() + event.seconds
            case e.Waiting(kind="model") | e.TurnEnded():
                self.preparing = None

    def unread_lines(self, width: int) -> list[Line]:
        note = " · not read yet"
        return [[*fit([(DIM, "› "), (PLAIN, text)], width - len(note)), (DIM, note)] for text in self.unread[-3:]]

    def lines(self, team: Team, width: int) -> list[Line]:
        now, lines = time.monotonic(), list[Line]()
        if (self.job or team.working) and (left := self.retry[1] - now) > 0:
            waiting = sum(run.wait_kind == "retry" for run in team.working.values())
            pause = f"Trying again in {math.ceil(left)} s" + (f", for {waiting} agents" if waiting > 1 else "")
            lines += list(wrap([(WARN, f"{pause}: {self.retry[0][:400]}")], width, [(WARN, "! ")]))[:3]
        if self.job and self.preparing:
            lines.append(_progress(self.preparing))
        lines += self.unread_lines(width)
        if self.job:
            on = team.main.waits_on if team.main.working else ""
            doing = f"Waiting on {on}" if on and team.main.wait_kind != "start" else self.job
            stop = hints(("Esc", "stops"))
            lines.append([(ACCENT, f"{spinner()} {doing}"), (DIM, f" · {duration(now - self.began)} · "), *stop])
        elif running := team.running_instances():
            still = f"{spinner()} {count(len(running), 'instance')} at work"
            lines.append([(ACCENT, still), (DIM, " · "), *hints(("Ctrl+T", "shows the team"))])
        return lines


def work_lines(team: Team, width: int, room: int) -> list[Line]:
    """Each running call, and under it the calls of the agent that it opened: as many as there is room for."""
    residents = [team.main, *(child for child in team.main.children if child.resident)]
    steps = [step for run in residents for step in run.begun if not (step.child and step.child.resident)]
    output = [line for run in residents if run.printed for line in output_lines(run.printed, width)]
    room -= len(output)
    for most in range(RECENT_STEPS, 0, -1):
        if len(steps) * 2 <= room:
            lines = [line for step in steps for line in _step_lines(step, [(ACCENT, "○ ")], 1, most, width)]
            if len(lines) <= room:
                return lines + output
    busy = [run for run in team.working.values() if run is not team.main]
    shown = busy if len(busy) <= room else busy[: max(0, room - 1)]
    lines = [_latest(run, width) for run in shown] or [step_line(step, [(ACCENT, "○ ")], width) for step in steps[:1]]
    if hidden := (len(busy) or len(steps)) - len(lines):
        lines.append([(DIM, f"  … and {hidden} more")])
    return lines + output


def _step_lines(step: Step, margin: Line, depth: int, most: int, width: int) -> Iterator[Line]:
    child = step.child if step.child and step.child.who.kind != "colleague" else None
    if child and step.report:
        yield fit([*margin, *fold_line(child, step.report)], width)
        return
    yield step_line(step, margin, width)
    if child:
        margin = [(DIM, "  │" * depth + " ")]
        earlier = list(child.recent)[max(0, len(child.recent) + len(child.begun) - most) :]
        for below in [*earlier, *child.begun]:
            yield from _step_lines(below, margin, depth + 1, most, width)
        attempts = [run for run in child.children if run.who.kind == "attempt" and run.working]
        yield from (_latest(run, width, margin) for run in attempts)
        if not (child.begun or attempts) and (not earlier or child.wait_kind in ("start", "work")):
            yield [*margin, *_waiting(child)]


def _latest(run: Run, width: int, margin: Line = ((ACCENT, "○ "),)) -> Line:
    step = run.begun[-1] if run.begun else run.recent[-1] if run.recent else None
    return step_line(step, margin, width) if step else [*margin, *_waiting(run)]


def _waiting(run: Run) -> Line:
    return [*prefix(run), (DIM, f"waiting on {run.waits_on}")] if run.waits_on else [name(run)]


def _progress(event: e.Preparing) -> Line:
    if not event.total:
        return [(PLAIN, f"  {event.step}")]
    share = min(1.0, event.done / event.total)
    filled = round(share * BAR)
    return [(ACCENT, "  " + "━" * filled), (DIM, "─" * (BAR - filled)), (PLAIN, f" {share:4.0%} {event.step}")]
