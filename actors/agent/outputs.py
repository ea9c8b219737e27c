"""What an agent's programs printed, as results. What does not fit one can be read afterwards."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

from attrs import Factory, define

from ivralo.actors.tools.context import Outcome
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import NOTE_CHARS, joined_ends

if TYPE_CHECKING:
    from ivralo.runtime.worker.process import Command, Exit

MOST_KEPT = 16


@define
class Cut:
    packed: bytes
    position: int
    """Where reading goes on."""


@define
class Outputs:
    """Background commands and cut outputs share one row of ids."""

    by_id: dict[int, Command | Cut] = Factory(dict)
    _last: int = 0

    def add(self, entry: Command | Cut) -> int:
        self._last += 1
        self.by_id[self._last] = entry
        for old in [number for number, one in self.by_id.items() if isinstance(one, Cut)][:-MOST_KEPT]:
            del self.by_id[old]
        return self._last

    def fitted(self, text: str, max_chars: int) -> str:
        if len(text) <= max_chars:
            return text
        # Test runners and compilers sum up at the end, so that gets the larger share.
        room = max(max_chars - 140, 90)
        number = self.add(Cut(zlib.compress(text.encode(), 1), room // 3))
        advice = f"command_output with id {number} reads them, from offset {room // 3}."
        return joined_ends(text[: room // 3], text[-(room * 2 // 3) :], len(text), advice)


def read_cut(cut: Cut, offset: int | None, max_chars: int) -> Outcome:
    text, start = zlib.decompress(cut.packed).decode(), cut.position if offset is None else offset
    if not 0 <= start < len(text):
        raise Problem(f"that output has {len(text):,} characters: give an offset below that")
    end = cut.position = min(len(text), start + max(1, max_chars - NOTE_CHARS))
    note = f"[Characters {start:,} to {end:,} of {len(text):,}." + " Call again for the next." * (end < len(text)) + "]"
    return Outcome(f"{text[start:end]}\n{note}", f"characters {start:,} to {end:,}", own_lines=(note,))


def ending_words(ending: Exit | None, late: str) -> str:
    from ivralo.runtime.worker.supervisor import MOST_OUTPUT

    reasons = {
        "timeout": late,
        "output": f"stopped after {MOST_OUTPUT >> 20} MB of output",
        "space": "stopped because the disk is nearly full: remove what it wrote, or have the user free some space",
        "stopped": "stopped",
        "lost": "ended because its worker process was killed or its sandbox was closed",
    }
    return reasons.get(ending.why, f"exit code {ending.code}") if ending else "still running"
