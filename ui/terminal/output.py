"""The terminal's output, written a frame at a time, and the escape sequences that reach the desktop."""

import base64
import os
import select
from contextlib import suppress
from typing import TextIO

from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from ivralo.runtime.text import one_line
from ivralo.ui.text import visible

_BEGIN, _END = "\x1b[?2026h", "\x1b[?2026l"
"""A terminal that knows these shows what is between them all at once. The others ignore them."""
_OSC_9 = "\x1b]9;ivralo: {}\x1b\\"
_OSC_99 = "\x1b]99;;ivralo: {}\x1b\\"
_OSC_777 = "\x1b]777;notify;ivralo;{}\x1b\\"
_BY_NAME = {"kitty": _OSC_99, "iterm": _OSC_9, "ghostty": _OSC_9, "wezterm": _OSC_9, "warp": _OSC_9}
_BY_NAME |= {"foot": _OSC_777, "rxvt": _OSC_777}
_BY_VARIABLE = {"KITTY_WINDOW_ID": _OSC_99, "GHOSTTY_RESOURCES_DIR": _OSC_9, "WEZTERM_PANE": _OSC_9}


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


def notification(text: str) -> str:
    """Empty for a terminal that is not known to have them, since some print what they do not understand."""
    names = " ".join(os.environ.get(name, "") for name in ("TERM", "TERM_PROGRAM", "LC_TERMINAL")).lower()
    forms = [form for name, form in _BY_NAME.items() if name in names]
    forms += [form for name, form in _BY_VARIABLE.items() if name in os.environ]
    if not forms:
        return ""
    sequence = forms[0].format(visible(one_line(text)).replace(";", ","))
    return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\" if "TMUX" in os.environ else sequence


def clipboard(text: str) -> str:
    return f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\x07"
