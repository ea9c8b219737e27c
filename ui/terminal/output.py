"""The terminal's output, written a frame at a time."""

import os
import select
from contextlib import suppress
from typing import TextIO

from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

_BEGIN, _END = "\x1b[?2026h", "\x1b[?2026l"
"""A terminal that knows these shows what is between them all at once. The others ignore them."""


class TerminalOutput(Vt100_Output):
    """A terminal that has been closed is no error: the session learns of that by its signal, or the end of input."""

    def __init__(self, stream: TextIO) -> None:
        depth = ColorDepth.DEPTH_1_BIT if os.environ.get("NO_COLOR") else ColorDepth.DEPTH_4_BIT
        super().__init__(stream, lambda: self.size, os.environ.get("TERM"), depth, enable_cpr=False)
        self.holding = False
        """While it is set, what is written waits for the end of the frame."""
        self.size = Size(24, 80)
        self.measure()

    def measure(self) -> bool:
        """Read the terminal's size, and say whether it has changed."""
        before = self.size
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self.fileno())
            self.size = Size(rows or 24, columns or 80)
        return self.size != before

    def discard(self) -> None:
        """Drop what has been written since the last flush."""
        self._buffer = []

    def erase_down(self) -> None:
        # Not from the first column: in the top row, tmux and others take that for a clear, and save the stale rows.
        self.write_raw("\x1b[K\x1b[C\x1b[J\r")

    def flush(self) -> None:
        if self.holding or not self._buffer:
            return
        data = memoryview("".join([_BEGIN, *self._buffer, _END]).encode(self.encoding(), "replace"))
        self._buffer = []
        with suppress(OSError):
            while data:
                try:
                    data = data[os.write(self.fileno(), data) :]
                except BlockingIOError:
                    select.select([], [self.fileno()], [])


def rewraps() -> bool:
    """Whether the terminal is known to wrap its rows anew when it narrows. If one is wrongly taken not to, a few stale
    rows stay; the other mistake would erase rows of the transcript."""
    marks = (
        "TMUX",
        "TERM_PROGRAM",
        "VTE_VERSION",
        "KONSOLE_VERSION",
        "WT_SESSION",
        "ALACRITTY_WINDOW_ID",
        "LC_TERMINAL",
    )
    names = ("tmux", "alacritty", "foot", "wezterm", "xterm-kitty", "xterm-ghostty")
    return any(mark in os.environ for mark in marks) or os.environ.get("TERM", "").startswith(names)
