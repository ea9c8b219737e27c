"""The real command in a real pseudo-terminal, with pyte as the screen."""

import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress

import pyte

from tests.support.server import IVRALO

ESC, ENTER, TAB, UP, DOWN, PAGE_DOWN = "\x1b", "\r", "\t", "\x1b[A", "\x1b[B", "\x1b[6~"
CTRL_C, CTRL_D, CTRL_O, CTRL_R, CTRL_T, CTRL_U = "\x03", "\x04", "\x0f", "\x12", "\x14", "\x15"
IDLE = "Ask for something"
LISTENING = "Tab to type a message instead"
END_OF_FRAME = b"\x1b[?2026l"
PATIENCE = 40

# Run in the child, as preexec_fn is not safe beside the server's threads.
_TAKE_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:  # Tests that run in the background inherit them ignored.
    signal.signal(number, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""


class Screen(pyte.Screen):
    """It keeps the rows that scroll away. pyte has no faint text, so that is recorded as `blink`."""

    def __init__(self, columns, lines):
        super().__init__(columns, lines)
        self.scrolled = []

    def row(self, index):
        return "".join(self.buffer[index][column].data for column in range(self.columns)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrolled.append(self.row(0))
        super().index()

    def select_graphic_rendition(self, *codes, **_):
        super().select_graphic_rendition(*(5 if code == 2 else code for code in codes))


class Terminal:
    def __init__(self, command, folder, size, environment):
        self.master, self.slave = os.openpty()
        os.set_blocking(self.master, False)
        self.screen = Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self._set_size(*size)
        self.settings = termios.tcgetattr(self.slave)
        self.raw = bytearray()
        self._fed = 0
        self.process = subprocess.Popen(
            [sys.executable, "-ISc", _TAKE_TERMINAL, *command],
            cwd=folder,
            env={**os.environ, "TERM": "xterm-256color", **environment},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
        )

    @property
    def rows(self):
        return [self.screen.row(index) for index in range(self.screen.lines)]

    @property
    def shown(self):
        return "\n".join(self.rows).rstrip()

    @property
    def text(self):
        """The scrollback and the screen."""
        return "\n".join([*self.screen.scrolled, self.shown])

    @property
    def typed(self):
        """The row that the cursor is in."""
        return self.screen.row(self.screen.cursor.y).removeprefix("›").strip()

    def read(self, seconds=0.0):
        """Whether anything came. Only whole frames are shown, as in a terminal with synchronised output."""
        came = bool(select.select([self.master], [], [], seconds)[0])
        with suppress(BlockingIOError):
            self.raw += os.read(self.master, 1 << 16)
        begun, ended = self.raw.rfind(b"\x1b[?2026h", self._fed), self.raw.rfind(END_OF_FRAME, self._fed)
        whole = begun if begun > ended else len(self.raw)
        self._stream.feed(bytes(self.raw[self._fed : whole]))
        self._fed = whole
        return came

    def press(self, *keys):
        for key in keys:
            data = memoryview(key.encode())
            while data:
                if select.select([self.master], [self.master], [], PATIENCE)[0]:
                    self.read()
                with suppress(BlockingIOError):
                    data = data[os.write(self.master, data[:4096]) :]

    def paste(self, text):
        self.press(f"\x1b[200~{text}\x1b[201~")

    def send(self, text):
        """What followed in the same read would make it a paste."""
        self.press(text, ENTER)
        while select.select([self.slave], [], [], 0)[0] and self.process.poll() is None:
            self.read(0.005)

    def until(self, condition, what=""):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert time.monotonic() < deadline, f"never saw {what or condition}:\n{self.text}"
            assert self.read(0.05) or self.process.poll() is None or condition(), f"it has exited:\n{self.text}"
        return found

    def see(self, *texts):
        """Wait until all of them are on the screen at once."""
        self.until(lambda: all(text in self.shown for text in texts), texts)

    def saw(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times, text)

    def gone(self, text):
        self.until(lambda: text not in self.shown, f"the end of {text!r}")

    def turn(self, text, answer):
        self.send(text)
        self.until(lambda: answer in self.text and IDLE in self.shown, answer)

    def answer(self, key, *texts):
        """Wait for a question that shows `texts` and takes keys, and press `key`."""
        self.see(LISTENING, *texts)
        self.press(key)

    def resize(self, columns, lines):
        while self.read():
            pass
        # pyte drops rows from the top without moving the cursor; a terminal scrolls only to keep the cursor in view.
        screen = self.screen
        if excess := max(0, screen.cursor.y + 1 - lines):
            row, screen.cursor.y = screen.cursor.y, screen.lines - 1
            for _ in range(excess):
                screen.index()
            screen.cursor.y = row - excess
        screen.lines = lines
        screen.resize(lines, columns)
        self._set_size(columns, lines)

    def wait_for_exit(self):
        self.until(lambda: self.process.poll() is not None, "the exit")
        while self.read():
            pass
        return self.process.returncode

    def check_restored(self):
        assert termios.tcgetattr(self.slave) == self.settings
        assert not self.screen.cursor.hidden
        assert pyte.modes.DECAWM in self.screen.mode
        assert self.raw.rfind(b"\x1b[?2004l") > self.raw.rfind(b"\x1b[?2004h")
        assert self.screen.cursor.attrs == self.screen.default_char
        assert "Traceback" not in self.text

    def hang_up(self):
        os.close(self.master)
        self.master = None

    def close(self):
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()
        for descriptor in filter(None, (self.master, self.slave)):
            os.close(descriptor)

    def _set_size(self, columns, lines):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))


@contextmanager
def closed_port():
    """An address on loopback that refuses connections, and that nothing else can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def open_terminal(folder, *arguments, size=(80, 24), ready="tokens", program=IVRALO, **environment):
    with closed_port() as no_ollama:
        terminal = Terminal([program, *arguments], folder, size, {"OLLAMA_HOST": no_ollama, **environment})
        try:
            terminal.see(ready)
            yield terminal
            assert b"\x1b[2J" not in terminal.raw and b"\x1b[3J" not in terminal.raw
        finally:
            terminal.close()
