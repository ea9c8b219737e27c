"""The terminal's input."""

import re
import select
from collections.abc import Iterator
from itertools import takewhile

from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

BURST = 256
"""Nobody types this many keys between two reads."""
QUIET = 0.05
LONGEST_SEQUENCE = 24

_LINES = re.compile(r"(?!(\r?/[\w:-]+|[a-z0-9]?)\r[^\r\n]*\r?\Z)[^\r\n]*[\r\n]+[^\r\n]")
_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MODIFIED_ENTER = re.compile(r"\x1b\[13;\d+u")
_BY_WORD: dict[str, Keys] = {Keys.Left: Keys.ControlLeft, Keys.Right: Keys.ControlRight}


class Input(Vt100Input):
    def read_keys(self) -> list[KeyPress]:
        return list(_part_escapes(list(_join_sequences(self._read_with_paste()))))

    def _read_with_paste(self) -> list[KeyPress]:
        """Not every terminal marks a paste. Key by key, a long one would take minutes, and send each of its lines."""
        keys = super().read_keys()
        if not _starts_paste(_letters(keys)):
            return keys
        pasted = ""
        while True:
            text = _letters(keys)
            pasted, keys = pasted + text, keys[len(text) :]
            if keys or self.closed or not select.select([self.fileno()], [], [], QUIET)[0]:
                break
            keys = super().read_keys()
        enter = [KeyPress(Keys.Enter, "\r")] if pasted.endswith("\r") else []
        return [KeyPress(Keys.BracketedPaste, pasted.removesuffix("\r")), *enter, *keys]


def _starts_paste(text: str) -> bool:
    """Fingers put no line and the start of the next in one read. A script that sends commands or answers may."""
    return len(text) >= BURST or bool(_LINES.match(text))


def _join_sequences(keys: list[KeyPress]) -> Iterator[KeyPress]:
    """The parser starts Alt+arrow, and every sequence that it does not know, with an Esc, which would stop the turn."""
    index = 0
    while index < len(keys):
        key, index = keys[index], index + 1
        if key.key != Keys.Escape:
            yield key
        elif len(key.data) > 1:
            named, index = keys[index].key, index + 1
            yield KeyPress(_BY_WORD.get(named, named), "")
        elif found := _SEQUENCE.match(key.data + _letters(keys[index : index + LONGEST_SEQUENCE])):
            index += found.end() - 1
            if _MODIFIED_ENTER.match(found[0]):
                yield KeyPress(Keys.Enter, found[0])
        else:
            yield key


def _letters(keys: list[KeyPress]) -> str:
    return "".join(key.data for key in takewhile(_is_text, keys))


def _part_escapes(keys: list[KeyPress]) -> Iterator[KeyPress]:
    """Over a slow link, Esc and the next words come together, and would be read as Alt with their first letter."""
    for index, key in enumerate(keys):
        yield key
        if key.key == Keys.Escape and [isinstance(one.key, Keys) for one in keys[index + 1 : index + 3]] == [False] * 2:
            yield KeyPress(Keys.Ignore, "")


def _is_text(key: KeyPress) -> bool:
    return not isinstance(key.key, Keys) or key.data in ("\r", "\n", "\t")
