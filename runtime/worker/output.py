"""What a program printed, as a terminal would be left showing it, in bounded memory."""

import re
from collections import deque
from itertools import pairwise

from attrs import Factory, define

WHOLE = 8 << 20
"""The characters that are kept from the start. Past them, only the end is."""
_END = 1 << 16

_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_UP = re.compile(r"\x1b\[(\d{0,3})[AF]")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)|[()][0-~]|[=>78M])")
_FIELDS = re.compile(r"\S(?:[;\t]|,(?!\d{3} ))[^\s]")
"""Rows of a table, which old programs end in a CR."""
_PROGRESS = re.compile(r"\d%|\d ?/ ?\d")


def _folded(line: str) -> str:
    """Less each frame that the next one only redraws. Other text that ends in a CR stays, as a line of its own."""
    frames = [frame for frame in line.split("\r") if frame.strip()] or [""]
    letters = [re.sub(r"[\W\d_]+", "", frame) for frame in frames]
    redrawn = (
        (one == other or bool(_PROGRESS.search(frame))) and not _FIELDS.search(frame)
        for frame, (one, other) in zip(frames, pairwise(letters), strict=False)
    )
    return "\n".join([*(frame for frame, gone in zip(frames, redrawn, strict=False) if not gone), frames[-1]])


def _plain(text: str) -> str:
    if "\x1b" in text:
        text = _ESCAPE.sub("", _TO_LINE_START.sub("\r", text))
    if "\b" in text:  # A run of backspaces redraws a spinner or a count.
        text = re.sub(r"([^\x08\n]{0,80})(\x08+)", lambda run: run[1][: max(0, len(run[1]) - len(run[2]))], text)
    return "\n".join(_folded(line) if "\r" in line else line for line in text.split("\n")) if "\r" in text else text


@define
class OutputBuffer:
    """What has not been taken yet."""

    _start: deque[str] = Factory(deque)
    _size: int = 0
    _missing: int = 0
    _end: str = ""
    _line: str = ""
    """The last one, as it came, until it ends."""

    def __bool__(self) -> bool:
        return bool(self._start or self._end or self._line)

    @property
    def is_whole(self) -> bool:
        return not self._missing

    def add(self, text: str, skipped: int = 0) -> None:
        """`skipped` counts what was dropped just before `text`."""
        if skipped:
            self._missing, self._end, self._line = self._missing + len(self._end) + len(self._line) + skipped, "", ""
        lines, newline, self._line = (self._line + text).rpartition("\n")
        for number, part in enumerate(_UP.split(lines + newline)):
            self._erase(int(part or 1)) if number % 2 else self._keep(_plain(part))
        if len(self._line) > _END:
            done, mark, frame = self._line.rpartition("\r")
            done, newline, last = _plain(done if mark else frame).rpartition("\n")
            self._keep(done + newline)
            self._line = last + mark + frame * bool(mark)
            if len(self._line) > _END:
                self._keep(_plain(self._line))
                self._line = ""

    def take(self) -> str:
        self._keep(_plain(self._line))
        gap = f"\n[{self._missing:,} characters were not kept]\n" if self._missing else ""
        text = "".join(self._start) + gap + self._end
        self._start, self._size, self._missing, self._end, self._line = deque(), 0, 0, "", ""
        return text

    def _keep(self, text: str) -> None:
        if self._size < WHOLE and not self._missing:
            self._start += filter(None, [text])
            self._size += len(text)
        else:
            self._missing += max(len(self._end) + len(text) - _END, 0)
            self._end = (self._end + text)[-_END:]

    def _erase(self, lines: int) -> None:
        """The program moved up, to draw those lines again."""
        while lines and self._start and not self._end:
            self._size -= len(last := self._start.pop())
            if rest := last[: last.rfind("\n", 0, -1) + 1]:
                self._keep(rest)
            lines -= last.endswith("\n")
