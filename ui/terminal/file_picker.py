"""Choosing which files of a patch land."""

from collections.abc import Callable

from ivralo.ui.terminal.card import Card, stat_line
from ivralo.ui.terminal.lines import ACCENT, BOLD, DIM, Line, around, hints, moved, rule


class FilePicker:
    keys = hints(("↑↓", "move"), ("Space", "choose"), ("Enter", "apply the chosen"), ("Esc", "back"))

    def __init__(self, card: Card, take: Callable[[list[str]], None]) -> None:
        self.card, self._take = card, take
        self._stats = card.question.stats
        self._chosen = set[int]()
        self._at = 0

    def press(self, key: str) -> None:
        self._at = moved(self._at, len(self._stats), key)
        if key == " ":
            self._chosen ^= {self._at}
        elif key == "enter" and self._chosen:
            self._take([self._stats[index].path for index in sorted(self._chosen)])

    def lines(self, width: int, height: int) -> list[Line]:
        title = [
            (BOLD, "Files to apply"),
            (DIM, f" · {len(self._chosen)} of {len(self._stats)}; the rest stay in the worktree"),
        ]
        lines = [rule(width, title)]
        for index in around(self._at, len(self._stats), max(1, height - 1)):
            mark = f"{'›' if index == self._at else ' '} [{'x' if index in self._chosen else ' '}] "
            lines.append(stat_line(self._stats[index], width, [(f"{ACCENT} {BOLD}", mark)]))
        return lines
