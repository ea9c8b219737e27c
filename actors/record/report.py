"""The report: everything in it but the quoted answer is written from what really happened."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from attrs import evolve, frozen

from ivralo.actors.events import (
    Attempted,
    CallEnded,
    CallLine,
    Cost,
    Effect,
    Proof,
    Reported,
    RunStarted,
    Status,
    Verdict,
)
from ivralo.actors.record.record import Record, TaskRecord
from ivralo.runtime.text import count, listed, one_line

_MOST_NAMED = 200
_UNTRACKED = {Effect.RUN: "commands", Effect.MCP: "MCP tools"}
_ADDRESS = re.compile(r"://\S+")
_WORD = re.compile(r"[\w~./@+-]+")
_IN_A_FOLDER = re.compile(r"[^/]\.[A-Za-z]\w{0,9}$")
# Without a folder, only a known ending tells `setup.py` from `os.path` or `e.g`.
_ALONE = re.compile(
    r"\w\.(py|pyi|js|jsx|mjs|ts|tsx|go|rs|rb|java|kt|swift|php|cs|c|h|cc|cpp|hpp|sh|sql|html|css|vue|tf|proto"
    r"|md|rst|txt|csv|log|json|toml|yaml|yml|ini|cfg|conf|xml|lock)$"
)
_PRODUCT = re.compile(r"(Node|Next|Nuxt|Vue|React|Express|Three|D3|Chart)\.js|console\.log")


@frozen
class Ending:
    status: Status
    reason: str = ""


def write_report(
    who: RunStarted, record: Record, ending: Ending, seconds: float, workspace: Path, uncollected: Sequence[str] = ()
) -> Reported:
    task, settled = record.task, record.task.settled
    changed, effects = (
        tuple(task.changed),
        {call.effect for call in task.calls if call.status != "refused" and not call.tracked},
    )
    if task.worktree:  # Its patch holds all that its commands wrote.
        changed, effects = task.landed.files if task.landed else (), effects - {Effect.RUN}
    report = Reported(
        who.run,
        ending.status,
        ending.reason,
        task.answer,
        text="",
        calls=len(task.calls),
        refused=sum(call.status == "refused" for call in task.calls),
        tokens=task.tokens,
        seconds=seconds,
        undelivered=tuple(task.unread),
        taint=record.taint,
        kept=settled.kept if settled else task.worktree,
        task=task.number,
        label=who.label,
        cost=task.cost,
        call_list=tuple(
            CallLine(one.tool, one.subject, one.status, one.summary, one.would_change) for one in task.calls
        ),
        changed=changed,
        untracked=tuple(effect for effect in _UNTRACKED if effect in effects),
        without=who.without,
        lifted=who.lifted,
        conflicts=task.landed.conflicts if task.landed else (),
        uncollected=tuple(uncollected),
        unseen=tuple(_unseen_paths(task, workspace)) if who.parent else (),
        remarks=tuple(one_line(remark, 2000) for remark in task.remarks),
        checks=tuple(task.checks.values()),
        tests_changed=task.tests_changed,
        reached=tuple(task.reached),
        told=tuple(task.told) if who.parent else (),
    )
    report = _of_attempts(report, task.attempts) if task.attempts else report
    return evolve(report, text=_render(report, _answer_lines(report), _call_lines(report)))


def _of_attempts(own: Reported, attempts: Sequence[Attempted]) -> Reported:
    """The winner's report, or else the best with work to keep, with a line for each attempt."""
    reports = sorted((one.report for one in attempts), key=lambda report: report.label)
    winner = next((one.report for one in attempts if one.won), None)
    ranks: list[Proof | None] = ["proved", "untested", None, "weakened"]
    chosen = winner or min(reports, key=lambda report: (not report.kept, ranks.index(proof_of(report.checks))))
    lines = [_attempt_line(report, report is winner) for report in reports]
    ending = own if own.status != "done" else chosen
    return evolve(
        chosen,
        **{name: getattr(own, name) for name in ("run", "label", "seconds", "task", "taint", "told")},
        status=ending.status,
        reason=ending.reason,
        tokens=sum(report.tokens for report in reports),
        cost=sum((report.cost for report in reports), Cost()),
        reached=tuple(dict.fromkeys(host for report in reports for host in report.reached)),
        remarks=(
            *chosen.remarks,
            *([] if winner else ["No attempt won, so no patch was offered"]),
            *lines,
            *own.remarks,
        ),
        stands_for=chosen.run,
    )


def _attempt_line(report: Reported, won: bool) -> str:
    passed = all(verdict.passed and not verdict.stale for verdict in report.checks)
    checked = "not checked" if not report.checks else "check passed" if passed else "check failed"
    checked += f", {proof}" if (proof := proof_of(report.checks)) else ""
    return f"{report.label} · run {report.run} · {'won' if won else report.status} · {checked}"


def uncollected_line(label: str, kept: str | None) -> str:
    """How a report names an instance whose own report was never read."""
    return label + (f" (worktree kept: {kept})" if kept else "")


def proof_of(verdicts: Sequence[Verdict]) -> Proof | None:
    """Of a change that has had these checks."""
    return _deciding(verdicts).proof if verdicts else None


def changed_files(verdicts: Sequence[Verdict]) -> tuple[str, ...]:
    """Those in which an existing test was changed or deleted."""
    return tuple(dict.fromkeys(name.partition("::")[0] for verdict in verdicts for name in verdict.changed))


def check_lines(
    verdicts: Sequence[Verdict], tests_changed: Sequence[str] = ()
) -> Iterator[tuple[str, Literal["plain", "good", "bad"]]]:
    """What ivralo itself found out about a change, each line with its tone."""
    for verdict in verdicts:
        yield _joined([str(verdict)]), "good" if verdict.passed and not verdict.stale else "bad"
        yield from ((f"  {line}", "plain") for line in verdict.details)
    if changed := list(dict.fromkeys(name for verdict in verdicts for name in verdict.changed)) or tests_changed:
        yield f"Existing tests changed: {_joined(changed, 20)}", "bad"
    if verdicts and (last := _deciding(verdicts)).reason:
        tone: Literal["plain", "good", "bad"] = "plain" if last.proof == "untested" else "bad"
        yield f"Proof: {last.proof or 'none'}: {_joined([last.reason])}", "good" if last.proof == "proved" else tone


def _deciding(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: ("weakened", None, "proved", "untested").index(verdict.proof))


def headline(report: Reported) -> str:
    return (
        f"{report.label} · run {report.run} · {report.status} · {count(report.calls, 'call')}, {report.refused} refused"
        f" · {count(report.tokens, 'token')} · {report.cost} · {report.seconds:.1f} s"
    )


def call_line(call: CallEnded | CallLine) -> str:
    outcome = call.summary if call.status == "ok" else f"{call.status}: {call.summary}"
    return f"{call.tool} {call.subject}".rstrip() + f" → {outcome}"


def without_own_lines(call: CallEnded) -> str:
    """What the file or the program gave."""
    return "\n".join("" if line in call.own_lines else line for line in call.text.split("\n"))


def unmerged_lines(report: Reported) -> list[str]:
    """What is left for the user to merge."""
    return _list_lines({"Conflicts": report.conflicts, "Worktree kept": [report.kept] if report.kept else ()})


def fit_report(report: Reported, max_chars: int) -> str:
    """Cut the call list, then the answer. What ivralo says of changes, grants and the ending is never cut."""
    if len(report.text) <= max_chars:
        return report.text
    answer = _answer_lines(report)
    max_chars = max(max_chars - len(_render(report, [], [])) - 200, max_chars // 2)
    calls = _fit(_call_lines(report), max(max_chars // 4, max_chars - _length(answer)), report.run)
    return _render(report, _fit(answer, max_chars - _length(calls), report.run), calls)


def _render(report: Reported, answer: list[str], calls: list[str]) -> str:
    untracked = " and ".join(_UNTRACKED[effect] for effect in report.untracked)
    lines = [
        headline(report),
        *answer,
        "Calls:" if report.calls else "Calls: none",
        *calls,
        f"Changed: {_joined(report.changed) or 'nothing'}"
        + (f" by edits; what its {untracked} wrote is not tracked" if untracked else ""),
        *(line for line, _ in check_lines(report.checks, report.tests_changed)),
        *_list_lines({"Reached": report.reached}),
        *_would_have_changed(report),
        *_list_lines({"Without": report.without, "Lifted": report.lifted}),
        *unmerged_lines(report),
        *_list_lines({"Never collected": report.uncollected, "Not seen": report.unseen}),
        *(["Read the web"] if "web" in report.taint else []),
        *report.remarks,
        *(f"Told by the user: {one_line(text, 2000)}" for text in report.told if text not in report.undelivered),
        *(f"Undelivered: {one_line(text, 2000)}" for text in report.undelivered),
        *([f"Ended: {one_line(report.reason, 1000)}"] if report.reason else []),
    ]
    return "\n".join(lines)


def _answer_lines(report: Reported) -> list[str]:
    return [f"> {line}".rstrip() for line in report.answer.splitlines()]


def _call_lines(report: Reported) -> list[str]:
    return [f"  {call_line(call)}" for call in report.call_list]


def _list_lines(lists: dict[str, Sequence[str]]) -> list[str]:
    return [f"{title}: {_joined(items)}" for title, items in lists.items() if items]


def _would_have_changed(report: Reported) -> Iterator[str]:
    calls = [call for call in report.call_list if call.would_change]
    if calls:
        yield "Would have changed:"
    for call in calls:
        yield f"  {call.tool} {call.subject}".rstrip()
        if call.would_change != call.subject:
            yield from (f"    {line}" for line in call.would_change.splitlines())


def _fit(lines: list[str], max_chars: int, run: str) -> list[str]:
    if (excess := _length(lines) - max_chars) <= 0:
        return lines
    kept = "\n".join(lines)[: max(max_chars, 0)].splitlines()
    return [*kept, f"[{excess:,} characters cut; `ivralo show {run}` has them]"]


def _length(lines: Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _joined(items: Sequence[str], most: int = _MOST_NAMED) -> str:
    # A file's name may hold a line break, which must not start a line of the report.
    return re.sub(r"[^\S ]", lambda found: repr(found[0])[1:-1], listed(items, most))


def _unseen_paths(task: TaskRecord, workspace: Path) -> list[str]:
    """File paths that the answer cites although nothing showed them to its run."""
    cited = [word for word in dict.fromkeys(_words(_ADDRESS.sub(" ", task.answer), workspace)) if _is_path(word)]
    if not cited:
        return []
    shown = [*task.attachments, *task.changed, *(task.settled.landed if task.settled else ())]
    for call in task.calls:
        shown.append(call.would_change)
        # A command that fails has still run, and its traceback shows real files.
        if call.status == "ok" or call.source or (call.status == "error" and call.effect is Effect.RUN):
            shown += [call.text, *call.files]
    seen: set[str] = set()
    for word in set(_words("\n".join(shown), workspace)):
        parts = word.split("/")
        seen.update("/".join(parts[start:]) for start in range(len(parts)))
    return [path for path in cited if path not in seen]


def _words(text: str, workspace: Path) -> list[str]:
    words = _WORD.findall(text.replace(f"{workspace}/", ""))
    return [word.lstrip("+-@").rstrip(".").removeprefix("./") for word in words if "." in word and len(word) < 1024]


def _is_path(word: str) -> bool:
    return bool((_IN_A_FOLDER if "/" in word else _ALONE).search(word)) and not _PRODUCT.fullmatch(word)
