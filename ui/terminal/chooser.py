"""A list to choose one row from. Typing narrows it."""

from collections.abc import Callable, Sequence

from attrs import frozen

from ivralo.runtime.text import one_line
from ivralo.ui.terminal.lines import ACCENT, BOLD, DIM, PLAIN, Line, around, fit, hints, moved, pad, rule, width_of

MOST_ROWS = 12


@frozen
class Choice:
    text: str
    note: str
    take: Callable[[], object]


class Chooser:
    def __init__(self, title: str, does: str, choices: Sequence[Choice], close: Callable[[], object]) -> None:
        self.keys = hints(("↑↓", "choose"), ("Enter", does), ("type", "to search"), ("Esc", "close"))
        self._title, self._close = title, close
        self._all = self._shown = choices
        self._query, self._at = "", 0

    def press(self, key: str) -> None:
        if key == "enter" and self._shown:
            self._close()
            self._shown[self._at].take()
        elif key == "c-h":
            self.search(self._query[:-1])
        elif key == "c-u":
            self.search("")
        elif len(key) == 1:
            self.paste(key)
        else:
            self._at = moved(self._at, len(self._shown), key, MOST_ROWS)

    def paste(self, text: str) -> None:
        self.search((self._query + text)[:200])

    def search(self, query: str) -> None:
        words, self._query, self._at = query.casefold().split(), query, 0
        texts = ((one, f"{one.text} {one.note}".casefold()) for one in self._all)
        self._shown = [one for one, text in texts if all(word in text for word in words)]

    def lines(self, width: int, height: int) -> list[Line]:
        place = f" · {self._at + 1} of {len(self._shown)}" if self._shown else ""
        search = [(DIM, " · search: "), (ACCENT, self._query)] if self._query else []
        lines = [rule(width, [(BOLD, self._title), (DIM, place), *search])]
        rows = around(self._at, len(self._shown), max(1, min(MOST_ROWS, height - 1)))
        room = width - min(width // 2, max((width_of([(DIM, self._shown[row].note)]) for row in rows), default=0)) - 2
        for row in rows:
            one, style = self._shown[row], f"{ACCENT} {BOLD}" if row == self._at else PLAIN
            text = fit([(style, ("› " if style else "  ") + one_line(one.text, width))], room)
            lines.append([*pad(text, room + 2), (DIM, one.note)])
        return lines if self._shown else [*lines, [(DIM, "  Nothing matches.")]]
