"""The team panel: a row for every agent."""

import time
from pathlib import PurePath

from ivralo.runtime.text import count
from ivralo.ui.terminal.dialog import OWN
from ivralo.ui.terminal.lines import (
    ACCENT,
    BOLD,
    DIM,
    PLAIN,
    WARN,
    Line,
    around,
    fit,
    hints,
    moved,
    pad,
    rule,
    width_of,
)
from ivralo.ui.terminal.steps import duration, name, status_style
from ivralo.ui.terminal.team import Run
from ivralo.ui.terminal.view import View

_TITLES = ("agent", "state", "waits on", "calls", "tokens", "cost", "worktree", "taint")
_WAITS, _NOTES = 2, 6


class Panel:
    keys = hints(("↑↓", "choose"), ("Enter", "transcript"), ("t", "tell"), ("s", "stop"), ("Esc", "close"))

    def __init__(self, view: View) -> None:
        self._view = view
        runs = [run for run, _ in view.team.tree()]
        self._chosen = next((run for run in runs[1:] if run.working), runs[-1])
        self._asking = False

    def press(self, key: str) -> None:
        view, run = self._view, self._chosen
        if self._asking:  # Left open, the question would take an `s` that is meant for another row.
            self._asking = False
            view.dialogs.withdraw(OWN)
        runs = [one for one, _ in view.team.tree()]
        self._chosen = runs[moved(runs.index(run), len(runs), key)]
        if key in ("enter", "o", "right"):
            view.browse(run.who.run)
        elif key in ("t", "s") and not run.working:
            view.flash(f"{run.who.label} is not working")
        elif key == "t":
            view.ask_text(f"Tell {run.who.label}", lambda text: view.driver(lambda one: one.tell(run.who.run, text)))
        elif key == "s":
            self._asking = True
            view.ask_to_stop([run], f"Stop {run.who.label}, and all that it opened?")

    def lines(self, width: int, height: int) -> list[Line]:
        team = self._view.team
        tree = list(team.tree())
        place = next(index for index, (run, _) in enumerate(tree) if run is self._chosen)
        room = max(1, height - 2)
        table: list[list[Line]] = [[[(DIM, title)] for title in _TITLES]]
        shown = [tree[index] for index in around(place, len(tree), room)]
        table += [_cells(run, depth) for run, depth in shown]
        sizes = [max(width_of(fit(row[column], 44)) for row in table) for column in range(len(_TITLES))]
        sizes[_WAITS] = max(sizes[_WAITS], 16)
        # On a narrow screen, worktree and taint go under the row.
        narrow = sum(sizes) + 2 * len(sizes) > width
        if narrow:
            sizes = sizes[:_NOTES]
            for column, least in ((_WAITS, 14), (0, 12)):
                sizes[column] = max(least, sizes[column] - max(0, sum(sizes) + 2 * len(sizes) - width))
        lines, chosen = list[Line](), 0
        for (run, depth), row in zip(shown, table[1:], strict=True):
            chosen = len(lines) if run is self._chosen else chosen
            lines.append(_row(row, sizes, run is self._chosen))
            worktree, taint = row[_NOTES:]
            if narrow and (worktree or taint):
                where = [(DIM, "worktree "), *worktree, (PLAIN, "  ")] if worktree else []
                lines.append([(PLAIN, "  " * (depth + 2)), *where, *taint])
        title = [(BOLD, "Team"), (DIM, f" · {count(len(tree), 'agent')}, {len(team.working)} working")]
        rows = [lines[index] for index in around(chosen, len(lines), room)]
        return [rule(width, title), _row(table[0], sizes, False), *rows]


def _row(row: list[Line], sizes: list[int], chosen: bool) -> Line:
    line = [(f"{ACCENT} {BOLD}", "› " if chosen else "  ")]
    for column, (cell, size) in enumerate(zip(row, sizes, strict=False)):
        if column == _WAITS and len(cell) == 2:
            cell = [*fit(cell[:1], size - width_of(cell[1:])), cell[1]]
        if _TITLES[column] in ("calls", "tokens", "cost"):
            cell = [(PLAIN, " " * (size - width_of(cell))), *cell]
        line += [(f"{style} {BOLD}" if chosen and not column else style, text) for style, text in pad(cell, size)]
        line.append((PLAIN, "  " if column + 1 < len(sizes) else ""))
    return line


def _cells(run: Run, depth: int) -> list[Line]:
    label = [(PLAIN, run.who.label)] if not depth else [(DIM, "  " * (depth - 1) + "└ "), name(run)]
    waits: Line = []
    if run.working and run.waits_on:
        waits = [(WARN if run.wait_kind == "user" else PLAIN, run.waits_on)]
        waits = [*waits, (DIM, f" {duration(time.monotonic() - run.since)}")]
    elif run.who.kind == "instance" and not run.working:
        waits = [(DIM, run.fate)] if run.fate else [(ACCENT, "report ready")]
    state = "idle" if run.resident and run.state == "done" else run.state
    taint = ", ".join(f"read {'the web' if source == 'web' else 'an account'}" for source in sorted(run.taint))
    cost = "unknown" if run.cost.unknown and not run.cost.dollars else str(run.cost)
    return [
        [*label, (DIM, " (colleague)" if run.who.kind == "colleague" else "")],
        [(status_style(state), state)],
        waits,
        [(PLAIN, f"{run.calls:,}")],
        [(PLAIN, f"{run.tokens:,}")],
        [(PLAIN, cost if run.tokens or run.cost.dollars else "")],
        [(DIM, PurePath(run.worktree).name)] if run.worktree else [],
        [(WARN, taint)] if taint else [],
    ]
