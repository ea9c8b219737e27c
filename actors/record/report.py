"""The report: everything in it but the quoted answer is written from what really happened."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from attrs import frozen

from ivralo.actors.events import CallEnded, Reported, RunStarted, Status
from ivralo.actors.record.citations import unseen_paths
from ivralo.actors.record.record import Record, TaskRecord
from ivralo.runtime.text import count, listed, one_line

_MOST_NAMED = 200
_COMMANDS = {"run_command", "run_python"}


@frozen
class Ending:
    status: Status
    reason: str = ""


def write_report(
    who: RunStarted, record: Record, ending: Ending, seconds: float, workspace: Path, uncollected: Sequence[str] = ()
) -> Reported:
    task = record.task
    refused = sum(call.status == "refused" for call in task.calls)
    kept = task.settled.kept if task.settled else task.worktree
    headline = (
        f"{who.label} · run {who.run} · {ending.status} · {count(len(task.calls), 'call')}, {refused} refused"
        f" · {count(task.tokens, 'token')} · {seconds:.1f} s"
    )
    lists = {
        "Without": who.without,
        "Lifted": who.lifted,
        "Conflicts": task.settled.conflicts if task.settled else (),
        "Worktree kept": [kept] if kept else (),
        "Never collected": uncollected,
        "Not seen": unseen_paths(task, workspace) if who.kind != "main" else (),
    }
    lines = [
        headline,
        *(f"> {line}".rstrip() for line in task.answer.splitlines()),
        "Calls:" if task.calls else "Calls: none",
        *(f"  {call_line(call)}" for call in task.calls),
        f"Changed: {_changed(task)}",
        *_would_have_changed(task),
        *(f"{title}: {_joined(items)}" for title, items in lists.items() if items),
        *(["Read the web"] if "web" in record.taint else []),
        *(one_line(remark, 2000) for remark in task.remarks),
        *(f"Undelivered: {one_line(text, 2000)}" for text in task.unread),
        *([f"Ended: {one_line(ending.reason, 1000)}"] if ending.reason else []),
    ]
    return Reported(
        who.run,
        ending.status,
        ending.reason,
        task.answer,
        "\n".join(lines),
        len(task.calls),
        refused,
        task.tokens,
        seconds,
        tuple(task.unread),
        record.taint,
        kept,
        task.number,
    )


def call_line(call: CallEnded) -> str:
    outcome = call.summary if call.status == "ok" else f"{call.status}: {call.summary}"
    return f"{call.tool} {call.subject}".rstrip() + f" → {outcome}"


def fit_report(report: Reported, max_chars: int) -> str:
    """Cut the call list, then the answer. What ivralo says of changes, grants and the ending is never cut."""
    if len(report.text) <= max_chars:
        return report.text
    headline, *rest = report.text.split("\n")
    answer = list(takewhile(lambda line: line.startswith(">"), rest))
    title, *rest = rest[len(answer) :]
    calls = list(takewhile(lambda line: line.startswith("  "), rest))
    facts = rest[len(calls) :]
    max_chars = max(max_chars - _length([headline, *facts]) - 200, max_chars // 2)
    calls = _fit(calls, max(max_chars // 4, max_chars - _length(answer)), report.run)
    return "\n".join([headline, *_fit(answer, max_chars - _length(calls), report.run), title, *calls, *facts])


def _fit(lines: list[str], max_chars: int, run: str) -> list[str]:
    if (excess := _length(lines) - max_chars) <= 0:
        return lines
    return [
        *"\n".join(lines)[: max(max_chars, 0)].splitlines(),
        f"[{excess:,} characters cut; `ivralo show {run}` has them]",
    ]


def _length(lines: Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _joined(items: Sequence[str]) -> str:
    # A file's name may hold a line break, which must not start a line of the report.
    return re.sub(r"[^\S ]", lambda found: repr(found[0])[1:-1], listed(items, _MOST_NAMED))


def _changed(task: TaskRecord) -> str:
    used = {call.tool for call in task.calls if call.status != "refused"}
    changed = list(task.changed)
    untracked = ["commands"] if used & _COMMANDS else []
    if task.worktree:  # Its patch holds all that its commands wrote.
        changed, untracked = list(task.settled.landed if task.settled else ()), []
    if any(tool.startswith("mcp__") for tool in used):
        untracked.append("MCP tools")
    caveat = f" by edits; what its {' and '.join(untracked)} wrote is not tracked" if untracked else ""
    return (_joined(changed) or "nothing") + caveat


def _would_have_changed(task: TaskRecord) -> Iterator[str]:
    calls = [call for call in task.calls if call.would_change]
    if calls:
        yield "Would have changed:"
    for call in calls:
        yield f"  {call.tool} {call.subject}".rstrip()
        if call.would_change != call.subject:
            yield from (f"    {line}" for line in call.would_change.splitlines())
