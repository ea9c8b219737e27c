"""Choosing a model."""

from collections.abc import Callable, Sequence
from typing import Protocol

from attrs import frozen

from ivralo.ui.terminal.lines import ACCENT, BOLD, DIM, PLAIN, Line, around, hints, pad, rule, wrap
from ivralo.ui.terminal.post import Orders, Post


class Host(Protocol):
    """The view, as far as a menu uses it."""

    driver: Post[Orders]

    def ask_text(self, label: str, take: Callable[[str], None], start: str, /) -> None: ...


@frozen
class Option:
    model: str
    """One that is empty or ends in a colon is for the user to complete."""
    about: str


class ModelMenu:
    keys = hints(("↑↓", "choose"), ("Enter", "use it"), ("Tab", "edit its name"), ("Esc", "close"))

    def __init__(self, view: Host, title: str, options: Sequence[Option]) -> None:
        self._view, self._title, self._options = view, title, options
        self._chosen = 0

    def press(self, key: str) -> None:
        if len(key) == 1 and key.isalpha():
            # Dropped, the letters of a hasty message would leave its Enter to choose a download or a bill.
            return self._ask_name(key)
        if not self._options:
            return
        if key.isdecimal() and 0 < int(key) <= len(self._options):
            self._chosen = int(key) - 1
        self._chosen = (self._chosen + {"up": -1, "down": 1}.get(key, 0)) % len(self._options)
        model = self._options[self._chosen].model
        if key == "c-i" or (key == "enter" and model[-1:] in ":"):
            self._ask_name(model)
        elif key == "enter":
            self._use(model)

    def lines(self, width: int, height: int) -> list[Line]:
        names = [(option.model or "other") + "…" * (option.model[-1:] in ":") for option in self._options]
        size = min(width // 2, max(map(len, names), default=0))
        lines, chosen = list[Line](), 0
        for index, (name, option) in enumerate(zip(names, self._options, strict=True)):
            style = f"{ACCENT} {BOLD}" if index == self._chosen else PLAIN
            chosen = len(lines) if index == self._chosen else chosen
            start = [(style, "› " if style else "  "), (DIM, f"{index + 1} "), *pad([(style, name)], size + 2)]
            lines += wrap([(DIM, option.about)], width, start)
        shown = around(chosen, len(lines), max(1, height - 1))
        return [rule(width, [(BOLD, self._title)]), *(lines[index] for index in shown)]

    def _ask_name(self, start: str) -> None:
        self._view.ask_text("Model, as PROVIDER:NAME", self._use, start)

    def _use(self, model: str) -> None:
        self._view.driver(lambda driver: driver.use_model(model.strip()))
