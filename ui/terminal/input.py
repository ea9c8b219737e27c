"""The terminal's input."""

import select
from collections.abc import Iterator
from itertools import takewhile

from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

BURST = 256
"""Nobody types this many keys between two reads."""
QUIET = 0.05


class Input(Vt100Input):
    def read_keys(self) -> list[KeyPress]:
        return list(_part_escapes(self._read_with_paste()))

    def _read_with_paste(self) -> list[KeyPress]:
        """Not every terminal marks a paste. Key by key, a long one would take minutes, and send each of its lines."""
        keys = super().read_keys()
        if len(keys) < BURST or not all(map(_is_text, keys[:BURST])):
            return keys
        pasted = ""
        while True:
            text = [key.data for key in takewhile(_is_text, keys)]
            pasted, keys = pasted + "".join(text), keys[len(text) :]
            if keys or self.closed or not select.select([self.fileno()], [], [], QUIET)[0]:
                break
            keys = super().read_keys()
        enter = [KeyPress(Keys.Enter, "\r")] if pasted.endswith("\r") else []
        return [KeyPress(Keys.BracketedPaste, pasted.removesuffix("\r")), *enter, *keys]


def _part_escapes(keys: list[KeyPress]) -> Iterator[KeyPress]:
    """Over a slow link, Esc and the next words come together, and would be read as Alt with their first letter."""
    for index, key in enumerate(keys):
        yield key
        if key.key == Keys.Escape and [isinstance(one.key, Keys) for one in keys[index + 1 : index + 3]] == [False] * 2:
            yield KeyPress(Keys.Ignore, "")


def _is_text(key: KeyPress) -> bool:
    return not isinstance(key.key, Keys) or key.data in ("\r", "\n", "\t")
