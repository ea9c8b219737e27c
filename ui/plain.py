"""An unattended turn as lines: progress for people on stderr, or JSON Lines on stdout."""

import json
import os
import sys
from contextlib import suppress
from typing import TextIO

from ivralo.actors import events as e
from ivralo.actors.record.report import call_line, check_lines, headline
from ivralo.actors.record.wire import event_json, result_json
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import one_line
from ivralo.ui.text import summary_lines, visible

BAR = 24


class ProgressLines:
    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._step: tuple[str, int] | None = None
        self._bar_is_open = False
        self._retry = ""

    def __call__(self, event: e.Event) -> None:
        if isinstance(event, e.Streamed | e.Reasoned | e.Waiting):
            return
        label = self._labels.get(event.run)
        prefix = f"{label} › " if label else ""
        match event:
            case e.RunStarted(parent=str()):
                self._labels[event.run] = event.label
            case e.TaskStarted() if label:
                self._say(f"{label} opened: {one_line(event.brief)}")
            case e.CallEnded():
                self._say(prefix + call_line(event), *(f"    {line}" for line in event.would_change.splitlines()))
            case e.Replied() if event.message.calls and event.message.text.strip() and not label:
                self._say(event.message.text.strip())
            case e.Reported() if label:
                self._say(headline(event) + (f" · {event.reason}" if event.reason else ""))
            case e.Checked():
                self._say(*(prefix + line for line, _ in check_lines([event.verdict])))
            case e.Compacted():
                self._say(f"{prefix}compacted its history")
            case e.Retrying() if (
                line := f"{event.reason}; trying again" + f" in {event.seconds:.0f} s" * bool(event.seconds)
            ) != self._retry:
                self._retry = line
                self._say(line)
            case e.Notice() | e.Remarked():
                self._say(prefix + event.text)
            case e.Preparing():
                self._progress(event)
            case e.TurnEnded() if event.status != "failed" or event.summary.tokens or event.summary.ended:
                self._say(*summary_lines(event.summary))

    def _progress(self, event: e.Preparing) -> None:
        share = min(1.0, event.done / event.total) if event.total else 0.0
        live = sys.stderr and sys.stderr.isatty()
        step, before = (event.step, int(share * (100 if live else 10))), self._step
        if step == before:
            return
        self._step, filled = step, round(share * BAR)
        line = event.step + (f" [{'█' * filled}{'·' * (BAR - filled)}] {share:4.0%}" if event.total else "")
        if live:
            start = "\n" if self._bar_is_open and before and before[0] != event.step else "\r"
            show(sys.stderr, f"{start}{visible(line)}")
            self._bar_is_open = True
        else:
            self._say(line)

    def _say(self, *lines: str) -> None:
        show(sys.stderr, "\n" * self._bar_is_open + visible("\n".join(lines)) + "\n")
        self._bar_is_open = False


def print_event(event: e.Event) -> None:
    if not isinstance(event, e.Streamed | e.Reasoned | e.Waiting | e.TurnEnded):
        show(sys.stdout, json.dumps(event_json(event)) + "\n")


def print_ending(ended: e.TurnEnded, as_json: bool) -> None:
    try:
        if as_json:
            _write(sys.stdout, json.dumps(result_json(ended)) + "\n")
        elif ended.answer and ended.status in ("done", "limit"):
            _write(sys.stdout, visible(ended.answer) + "\n")
    except BrokenPipeError:
        pass
    except OSError as error:
        raise Problem(f"the answer could not be written: {error.strerror}. `ivralo show {ended.run}` has it") from None


def show(stream: TextIO | None, text: str) -> None:
    # A reader that went away must not break the work, which is still stored.
    with suppress(OSError):
        _write(stream, text)


def _write(stream: TextIO | None, text: str) -> None:
    """Past the stream's buffer, where text that failed once would fail again as Python exits."""
    data = memoryview(text.encode(stream.encoding, "backslashreplace") if stream else b"")
    while stream and data:
        data = data[os.write(stream.fileno(), data) :]
