"""Finished lines in prompt_toolkit's layout."""

import functools
from collections.abc import Callable
from typing import Any

from prompt_toolkit.layout.containers import Container
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.mouse_handlers import MouseHandlers
from prompt_toolkit.layout.screen import Char, Screen, WritePosition

from ivralo.ui.terminal.lines import Line

_char = functools.lru_cache(20_000)(Char)


class Rows(Container):
    """A `Window` would leave two objects a cell to the garbage collector in every frame, whose pauses hold up keys."""

    def __init__(self, lines: Callable[[], list[Line]]) -> None:
        self._lines = lines

    def reset(self) -> None:
        pass

    def get_children(self) -> list[Container]:
        return []

    def preferred_width(self, max_available_width: int) -> Dimension:
        return Dimension()

    def preferred_height(self, width: int, max_available_height: int) -> Dimension:
        return Dimension.exact(len(self._lines()))

    def write_to_screen(
        self, screen: Screen, mouse_handlers: MouseHandlers, write_position: WritePosition, *_: Any, **__: Any
    ) -> None:
        for y, line in enumerate(self._lines()[: write_position.height], write_position.ypos):
            row, x, last = screen.data_buffer[y], 0, 0
            for style, text in line:
                for letter in text:
                    if not (char := _char(letter, style)).width:  # An accent belongs to the letter before it.
                        row[last] = _char(row[last].char + letter, row[last].style)
                        continue
                    if char.width > 1:
                        row[x + 1] = _char("", "")
                    row[x], last, x = char, x, x + char.width
            screen.height = max(screen.height, y + 1)
