"""The terminal's input."""

import select
from itertools import takewhile

from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

BURST = 256
"""Nobody types this many keys between two reads."""
QUIET = 0.05


class Input(Vt100Input):
    """Not every terminal marks a paste. Key by key, a long one would take minutes, and send each of its lines."""

    def read_keys(self) -> list[KeyPress]:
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


def _is_text(key: KeyPress) -> bool:
    return not isinstance(key.key, Keys) or key.data in ("\r", "\n", "\t")
