"""Text that looks like other text: curly quotes, odd spaces, decomposed letters, and characters that do not show."""

import os
import re
import unicodedata
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.text import encodable

SHOWN_CR = "␍"
_PLAIN = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc",
    '"': "\u201c\u201d\u201e\u201f\u2033",
    " ": "\u00a0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    "...": "\u2026",
    "": f"\r{SHOWN_CR}\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff",
}
_TABLE = {ord(odd): plain for plain, odds in _PLAIN.items() for odd in odds}
_ODD = re.compile(r"[^\x00-\x0c\x0e-\x7f]")


def fold(text: str) -> str:
    """The text in a form that is the same for all texts that look alike."""
    return unicodedata.normalize("NFD", text.translate(_TABLE)) if _ODD.search(text) else text


class Folded:
    """A folded text, whose offsets can be turned into those of the original."""

    def __init__(self, original: str) -> None:
        self.original, self._folded_at, self._original_at = original, [0], [0]
        parts, done, length = [], 0, 0
        for odd in _ODD.finditer(original):
            if (plain := fold(odd[0])) != odd[0]:
                parts += [original[done : odd.start()], plain]
                length, done = length + odd.start() - done + len(plain), odd.end()
                self._folded_at.append(length)
                self._original_at.append(done)
        self.text = "".join(parts) + original[done:]

    def offset(self, folded: int) -> int:
        at = bisect_right(self._folded_at, folded) - 1
        nearest = self._original_at[at] + folded - self._folded_at[at]
        return min(nearest, self._original_at[at + 1]) if at + 1 < len(self._original_at) else nearest

    def part(self, start: int, end: int) -> str:
        return self.original[self.offset(start) if start else 0 : self.offset(end)]


def lookalike_path(place: Path) -> Path:
    """The path with each missing name replaced by the one name there that looks like it, if there is just one."""
    found = Path(place.anchor)
    for part in place.parts[1:]:
        if not os.path.lexists(found / part):
            with suppress(OSError):
                alike = [name for name in os.listdir(found) if fold(encodable(name)) == fold(encodable(part))]
                part = alike[0] if len(alike) == 1 else part
        found /= part
    return found
