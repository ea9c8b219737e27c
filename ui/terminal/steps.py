"""How a step and an agent are worded, the same in the transcript, the live region and the panel."""

import time

from ivralo.actors import events as e
from ivralo.runtime.text import count
from ivralo.ui.terminal.lines import ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, WARN, Line, fit, width_of
from ivralo.ui.terminal.team import Run, Step

STATUS_STYLES = {"ok": GOOD, "done": GOOD, "error": BAD, "failed": BAD, "working": ACCENT, "idle": DIM}
_NAME_STYLES = ("ansiblue", "ansimagenta", "ansicyan")
_SPINNER = "◐◓◑◒"


def status_style(status: str) -> str:
    return STATUS_STYLES.get(status, WARN)


def spinner() -> str:
    return _SPINNER[int(time.monotonic() * 5) % len(_SPINNER)]


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds // 60:.0f} min"


def name(run: Run) -> tuple[str, str]:
    return _NAME_STYLES[(run.who.handle or 0) % len(_NAME_STYLES)], run.who.label


def prefix(run: Run) -> Line:
    return [] if run.who.kind == "main" else [name(run), (DIM, " › ")]


def call_line(start: Line, tool: str, subject: str, status: str | None, summary: str, width: int) -> Line:
    """The subject and the outcome share the room, so that a long one never hides the other."""
    outcome: Line = []
    if status:
        outcome = [(DIM, " → "), (DIM, summary) if status == "ok" else (status_style(status), f"{status}: {summary}")]
    head = [*start, (BOLD, tool), (PLAIN, f" {subject}" if subject else "")]
    head_room = max(width - width_of(fit(outcome, width)), width_of(fit(head[:-1], width)) + 20, width * 3 // 5)
    if status == "ok" and width_of(fit(head, width)) <= width - 8:
        head_room = width
    return fit([*fit(head, head_room), *outcome], width)


def step_line(step: Step, margin: Line, width: int) -> Line:
    # What an agent was opened for is followed by its own line, which tells the outcome. A colleague has none.
    own_line = step.child is not None and step.child.who.kind != "colleague"
    status = None if own_line else step.status
    return call_line([*margin, *prefix(step.by)], step.tool, step.subject, status, step.summary, width)


def fold_line(run: Run, report: e.Reported) -> Line:
    refused = f", {report.refused} refused" if report.refused else ""
    parts = (f"{count(report.calls, 'call')}{refused}", count(report.tokens, "token"), report.cost)
    figures = "".join(f" · {part}" for part in parts) + f" · {report.seconds:.1f} s"
    return [name(run), (DIM, " · "), (status_style(report.status), report.status), (DIM, figures)]
