"""An answer as it streams. A finished block is drawn once, and only a short unfinished one again and again, so the
cost is linear in the answer."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator

from ivralo.ui.terminal.highlight import Code
from ivralo.ui.terminal.lines import BLANK, DIM, PLAIN, Line, wrap

LONGEST_BLOCK = 4000
LONGEST_STYLED_PREVIEW = 1200

_FENCE = re.compile(r"( *)(`{3,}(?!.*`)|~{3,}) *(\S*)")
_MARKER = r"[-*+]|\d{1,9}[.)]"
_ITEM = re.compile(rf" *(?:{_MARKER}) ")
_ITEM_OR_HEADING = re.compile(rf"(?:{_MARKER}|#{{1,6}}) ")
_TABLE_RULE = re.compile(r"[ :-]*\|[ |:-]*")


class StreamedAnswer:
    def __init__(self, width: Callable[[], int], put: Callable[[Iterable[Line]], None]) -> None:
        """`put` is given the finished lines, which are made only as they are read."""
        self._width, self._put = width, put
        self.started = False
        """Whether any of it has been put."""
        self._row = ""
        self._block: list[str] = []
        self._size = 0
        self._gap = False
        self._code: Code | None = None
        self._fence = ""
        self._indent = 0
        self._margin = 0
        """Where the text of the latest list item starts, until the list ends."""
        self._preview: tuple[object, list[Line]] = None, []

    def add(self, text: str) -> None:
        *rows, self._row = (self._row + text).split("\n")
        for row in rows:
            self._take(self._cut(row.removesuffix("\r")))
        self._row = self._cut(self._row)
        if self._code:
            self._settle()

    def finish(self) -> None:
        if self._row:
            self.add("\n")
        self._settle()

    def preview(self) -> list[Line]:
        """What has come since the last finished block."""
        source, width = "\n".join([*self._block, self._row]).rstrip(), self._width()
        if self._preview[0] != (key := (source, width, self._gap, self._code)):
            if not source.strip("` "):
                lines = []
            elif self._code:
                lines = list(self._code_lines(self._code, self._dedent(source), self._indent, keep=False))
            elif len(source) > LONGEST_STYLED_PREVIEW:
                lines = list(wrap([(PLAIN, source)], width))
            else:
                lines = list(self._unfenced_lines(source))
            self._preview = key, [BLANK] * (self._gap and self.started and bool(lines)) + lines
        return self._preview[1]

    def _cut(self, row: str) -> str:
        """Put the start of a row that is too long to wait for, and return the rest."""
        start = 0
        while len(row) - start > LONGEST_BLOCK:
            end = row.rfind(" ", start + LONGEST_BLOCK // 2, start + LONGEST_BLOCK) + 1 or start + LONGEST_BLOCK
            self._block.append(row[start:end])
            self._settle()
            start = end
        return row[start:]

    def _take(self, row: str) -> None:
        if self._code:
            if row.strip().startswith(self._fence) and not row.strip().strip(self._fence[0]):
                self._settle()
                self._code, self._gap = None, True
            else:
                self._append(self._dedent(row))
        elif fence := _FENCE.match(row):
            self._settle()
            self._indent, self._fence, self._code, self._gap = len(fence[1]), fence[2], Code(fence[3]), True
        elif (item := _ITEM.match(row)) and _FENCE.match(row, item.end()):
            self._take(item[0])
            self._take(" " * item.end() + row[item.end() :])
        elif not row.strip():
            self._settle()
            self._gap = True
        else:
            ends_code = self._block and self._is_code(self._block[0]) and not self._is_code(row)
            if ends_code or _ITEM_OR_HEADING.match(row):
                self._settle()
            self._append(row)

    def _append(self, row: str) -> None:
        if self._size + len(row) > LONGEST_BLOCK:
            is_table = not self._code and len(self._block) > 2 and _TABLE_RULE.fullmatch(self._block[1])
            head = self._block[:2] if is_table else []
            self._settle()
            self._block, self._gap = head, bool(head)
        self._block.append(row)
        self._size += len(row) + 1

    def _settle(self) -> None:
        if not self._block:
            return
        source, self._block, self._size = "\n".join(self._block), [], 0
        if self._gap and self.started:
            self._put([BLANK])
        self.started, self._gap = True, False
        self._put(self._code_lines(self._code, source, self._indent) if self._code else self._unfenced_lines(source))
        if not self._code and not self._is_code(source):
            items = [item.end() for item in map(_ITEM.match, source.split("\n")) if item]
            self._margin = items[-1] if items else self._margin if source.startswith(" ") else 0

    def _is_code(self, row: str) -> bool:
        """Whether its indent alone makes it so."""
        return row.startswith(" " * (self._margin + 4))

    def _dedent(self, row: str) -> str:
        return row[: self._indent].lstrip(" ") + row[self._indent :]

    def _code_lines(self, code: Code, source: str, indent: int, *, keep: bool = True) -> Iterator[Line]:
        # No bar or box beside it, so that it can be copied.
        margin = [(DIM, " " * (4 + min(indent, 8)))]
        yield from wrap(code.colour(source, keep=keep), self._width(), margin, exact=True)

    def _unfenced_lines(self, source: str) -> Iterator[Line]:
        if not self._is_code(source):
            return self._prose_lines(source)
        rows = (row.removeprefix(" " * (self._margin + 4)) for row in source.split("\n"))
        return self._code_lines(Code(""), "\n".join(rows), self._margin)

    def _prose_lines(self, source: str) -> Iterator[Line]:
        from ivralo.ui.terminal.markdown import markdown_lines

        # An indented block goes on with the list item above it.
        bare = textwrap.dedent(source)
        indent = len(source.partition("\n")[0]) - len(bare.partition("\n")[0])
        yield from markdown_lines(bare, self._width(), 2 + min(indent, 8))


def answer_lines(text: str, width: int) -> Iterator[Line]:
    blocks: list[Iterable[Line]] = []
    answer = StreamedAnswer(lambda: width, blocks.append)
    answer.add(text)
    answer.finish()
    return (line for block in blocks for line in block)
