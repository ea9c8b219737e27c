"""The newest lines of a log that pass a filter. A log is read from its end, so its size matters little."""

import bz2
import gzip
import lzma
import math
import os
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from ivralo.runtime.files.patterns import LinePattern
from ivralo.runtime.files.text import Shown, blocks, require_text
from ivralo.runtime.opening import open_file
from ivralo.runtime.ops.timestamps import time_of
from ivralo.runtime.text import NOTE_CHARS, count, excerpt, fitting

_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEGMENT = 4 << 20
_LOOK_BACK = 1 << 16
_MOST_LINES = 200
_WIDTH = 1000
_SECONDS = 30
_DAY = 86400


class LogReader:
    """Give it files newest first, then ask for the result."""

    def __init__(self, pattern: str, since: float, until: float, max_chars: int) -> None:
        self._pattern = LinePattern(pattern) if pattern else None
        self._since, self._until, self._max_chars = since, until, max_chars
        self._timed = math.isfinite(since) or math.isfinite(until)
        self._deadline = time.monotonic() + _SECONDS
        self._rows: list[tuple[str, str]] = []
        self._earliest = ""
        self._total = self._scanned = 0
        self._whole = True
        self._gap = False
        """Whether a part that should have been read was not: time ran out, or a file or program failed."""
        self._notes = {self._pattern.note} - {""} if self._pattern else set()

    def read_files(self, files: dict[Path, str]) -> Shown:
        for place, name in files.items():
            try:
                with open_file(place) as file:
                    self._read(file, name, _UNPACKERS.get(place.suffix))
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                self._gap = True
                self._notes.add(
                    f"[{place.name} could not be read to its end: {getattr(error, 'strerror', '') or error}]"
                )
        return self._result()

    def read_output(self, file: BinaryIO, name: str, notes: list[str]) -> Shown:
        """Filter what a program printed. `notes` say how that may fall short of the whole log."""
        self._notes.update(notes)
        self._gap = bool(notes)
        # The program had a time limit of its own, and what it printed until then must still be read.
        self._deadline = time.monotonic() + _SECONDS
        self._read(file, name, None)
        return self._result()

    def _read(self, file: BinaryIO, name: str, unpack: Callable[[BinaryIO], Any] | None) -> None:
        status = os.fstat(file.fileno())
        written = datetime.fromtimestamp(status.st_mtime)
        file.seek(0)
        if unpack:
            # Its lines are no newer than the file, give or take a time zone.
            if status.st_mtime + _DAY >= self._since and self._wants_more():
                with unpack(file) as unpacked:
                    self._scan(blocks(unpacked), name, written, None)
            return
        # A log that was truncated while open starts with a run of NULs.
        require_text(file.read(8192).strip(b"\0"), name)
        for end in range(status.st_size, 0, -_SEGMENT):
            if not self._wants_more():
                return
            start = max(end - _SEGMENT, 0)
            moment = self._enter(file, start, written)
            if moment is None or moment <= self._until:
                self._scan(blocks(file, end), name, written, moment)
            if moment is not None and moment < self._since:
                return

    def _wants_more(self) -> bool:
        # A small log is read whole, for the count and the first occurrence.
        if self._is_late() or (len(self._rows) >= _MOST_LINES and self._scanned >= _SEGMENT // 2):
            self._whole = False
        return self._whole

    def _is_late(self) -> bool:
        if late := time.monotonic() > self._deadline:
            self._whole, self._gap = False, True
            self._notes.add(f"[Stopped after {_SECONDS} s, with part of the log not read. Give since and until.]")
        return late

    def _enter(self, file: BinaryIO, start: int, written: datetime) -> float | None:
        """Go to the first line that begins at `start` or later, and give the last time stamped before it."""
        file.seek(max(start - _LOOK_BACK, 0))
        before = file.read(start - file.tell())
        if before and not before.endswith(b"\n"):
            before += file.readline(_LOOK_BACK)
        lines = reversed(before.decode(errors="replace").split("\n")) if self._timed else ()
        return next(filter(None, (time_of(line, written) for line in lines)), None)

    def _scan(self, pieces: Iterator[str], name: str, written: datetime, moment: float | None) -> None:
        newest: deque[str] = deque(maxlen=_MOST_LINES)
        try:
            for line in self._passing(pieces, written, moment):
                if not newest:
                    self._earliest = line
                newest.append(line)
                self._total += 1
        finally:
            self._rows += [(name, line) for line in reversed(newest)][: _MOST_LINES - len(self._rows)]

    def _passing(self, pieces: Iterator[str], written: datetime, moment: float | None) -> Iterator[str]:
        for piece in pieces:
            if self._is_late():
                return
            self._scanned += len(piece)
            block = piece.replace("\0", "")
            if self._pattern and not self._pattern.may_match(block):
                if self._timed:
                    moment = next(filter(None, (time_of(line, written) for line in block.split("\n")[::-1])), moment)
                continue
            for line in filter(None, block.split("\n")):
                if self._is_late():
                    return
                # A line with no time of its own, as in a traceback, belongs to the one before.
                if self._timed and (moment := time_of(line, written) or moment) is None:
                    self._notes.add("[Some lines have no time in a known format, so since and until let them pass.]")
                elif moment is not None and not self._since <= moment <= self._until:
                    continue
                if (column := self._pattern.column(line) if self._pattern else 0) is not None:
                    yield excerpt(line, min(_WIDTH, self._max_chars // 4), column)

    def _result(self) -> Shown:
        notes = fitting(sorted(self._notes), 2 * NOTE_CHARS)
        max_chars = (
            self._max_chars
            - 2 * NOTE_CHARS
            - sum(len(part) + 5 for part in {*notes, *(name for name, _ in self._rows)})
        )
        rows = self._rows[: len(fitting((line for _, line in self._rows), max_chars))][::-1]
        lines = []
        if not self._whole and len(self._rows) == _MOST_LINES:
            lines.append("[Earlier lines are left out. Give a pattern or until to see them.]")
        elif left := self._total - len(rows):
            first = f" The first is: {excerpt(self._earliest, 200)}" if self._whole else ""
            lines.append(f"[Left out: {count(left, 'earlier line')}. Give a pattern or until to see them.{first}]")
        for index, (name, line) in enumerate(rows):
            lines += [line] if index and rows[index - 1][0] == name else [f"{name}:", line]
        summary = count(len(rows), "line") + (f" of {self._total:,}" if self._whole and self._total > len(rows) else "")
        if not self._gap:
            return Shown("\n".join((lines or ["No lines match."]) + notes), summary)
        unknown = "The log was not read whole, so this does not show that such lines are absent."
        return Shown(
            "\n".join((lines or [unknown]) + notes), f"{summary} in part of the log" if lines else "did not finish"
        )
