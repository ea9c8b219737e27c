"""Styled lines. All text reaches the screen through `fit` or `wrap`, which make control characters visible."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from prompt_toolkit.utils import get_cwidth

from ivralo.ui.text import visible

Line = Sequence[tuple[str, str]]
"""Pieces of text, each after its style."""

# Only the terminal's own palette is used, so that the user's theme decides, dark or light.
PLAIN, BOLD, DIM = "", "bold", "dim"
ACCENT, GOOD, WARN, BAD = "ansicyan", "ansigreen", "ansiyellow", "ansired"
INDENT: Line = [(PLAIN, "  ")]
BLANK: Line = []
SHORT_WORD = 20

_WORDS = re.compile(r"\n| +|[^ \n]+")
_ROWS = re.compile(r"\n|[^\n]+")


def cells(text: str) -> int:
    return len(text) if text.isascii() else sum(map(get_cwidth, text))


def width_of(line: Line) -> int:
    return sum(cells(text) for _, text in line)


def fit(line: Line, width: int) -> Line:
    """One row, with an ellipsis where it is cut."""
    pieces = [(style, visible(text[: width * 4 + 4]).replace("\n", " ").replace("\t", " ")) for style, text in line]
    if width_of(pieces) <= width:
        return pieces
    kept, room = [], width - 1
    for style, text in pieces:
        end = _end(text, 0, room)
        kept.append((style, text[:end] + ("…" if end < len(text) and width > 0 else "")))
        room -= cells(text[:end])
        if end < len(text):
            break
    return kept


def pad(line: Line, width: int) -> Line:
    line = fit(line, width)
    return [*line, (PLAIN, " " * (width - width_of(line)))]


def spread(left: Line, right: Line, width: int) -> Line:
    """`right` goes to the far edge, if there is room for it."""
    left = fit(left, width)
    gap = width - width_of(left) - width_of(right)
    return [*left, (PLAIN, " " * gap), *right] if gap >= 2 else left


def wrap(
    line: Line,
    width: int,
    first: Line = INDENT,
    rest: Line | None = None,
    *,
    exact: bool = False,
    carried: Line | None = None,
) -> Iterator[Line]:
    """As many rows as it takes, after the margins `first` and `rest`. `exact` keeps every space, as code needs.

    With `carried`, a row that only continues a line has that margin, and short words stay whole.
    """
    rest = [(PLAIN, " " * width_of(first))] if rest is None else rest
    room = max(2, width - width_of(first))
    row, used, spaces = list(first), 0, ""
    for style, text in line:
        for word in (found[0] for found in (_ROWS if exact else _WORDS).finditer(visible(text).replace("\t", "    "))):
            if not exact and word[0] == " ":
                spaces += word
                continue
            if word == "\n" or (not exact and used and used + len(spaces) + cells(word) > room):
                yield row
                row, used, spaces = list(rest), 0, ""
            word, spaces, start = "" if word == "\n" else spaces + word, "", 0
            while (end := _end(word, start, room - used)) < len(word):
                whole = word.rfind(" ", start, end + 1) + 1 or start
                if carried and 0 <= end - whole < SHORT_WORD and (used or whole > start):
                    end = whole
                yield [*row, (style, word[start:end])]
                row, used, start = list(carried or rest), 0, end
            row.append((style, word[start:]))
            used += cells(word[start:])
    yield row


def rule(width: int, title: Line = BLANK, style: str = DIM) -> Line:
    start = fit([(style, "── "), *title, (PLAIN, " ")], width) if title else []
    return [*start, (style, "─" * (width - width_of(start)))]


def hints(*pairs: tuple[str, str]) -> Line:
    """Keys and what they do."""
    return [piece for key, does in pairs for piece in ((DIM, " · "), (PLAIN, key), (DIM, f" {does}"))][1:]


def moved(chosen: int, total: int, key: str, page: int = 10) -> int:
    """The row of a list that is chosen after `key`."""
    step = {"up": -1, "down": 1, "pageup": -page, "pagedown": page}.get(key, 0)
    return max(0, min(total - 1, chosen + step))


def around(chosen: int, total: int, room: int) -> range:
    """The rows of a list that are shown, so that the chosen one is among them."""
    start = max(0, min(chosen - room // 2, total - room))
    return range(start, min(total, start + room))


class Scroll:
    """A window on rows that are made only when it reaches them."""

    def __init__(self, rows: Iterable[Line]) -> None:
        self._source = iter(rows)
        self._rows: list[Line] = []
        self._top = 0
        self._height = 1

    def move(self, key: str) -> None:
        page = max(1, self._height - 2)
        self._top += {"up": -1, "down": 1, "pageup": -page, "pagedown": page}.get(key, 0)

    def show(self, height: int, keys: str) -> list[Line]:
        """If some rows do not fit, the last one says so and names `keys`."""
        self._height = height = max(2, height)
        self._rows += islice(self._source, max(0, self._top + height + 1000 - len(self._rows)))
        if len(self._rows) <= height:
            return list(self._rows)
        self._top = max(0, min(self._top, len(self._rows) - height + 1))
        below = len(self._rows) - self._top - height + 1
        more = "the end" if not below else f"{below} more" if below < 1000 else "over 999 more"
        return [*self._rows[self._top : self._top + height - 1], [(WARN, f"  … {more}"), (DIM, f" · {keys} scroll")]]


def _end(text: str, start: int, room: int) -> int:
    """Where the part of `text` that begins at `start` and fits in `room` cells ends."""
    if text.isascii():
        return min(len(text), start + max(0, room))
    for index in range(start, len(text)):
        if (room := room - get_cwidth(text[index])) < 0:
            return index
    return len(text)
