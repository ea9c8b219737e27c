"""What the user is typing: its history, long pastes, suggestions and wrapping, and the user's own editor."""

import os
import re
import signal
import subprocess
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.layout.utils import explode_text_fragments

from ivralo.runtime.errors import Problem
from ivralo.runtime.programs import trusted_environment
from ivralo.runtime.text import count
from ivralo.ui.terminal.completion import Suggestion
from ivralo.ui.terminal.lines import cells

SHOWN_LINES, SHOWN_CHARACTERS = 12, 2000
"""A longer paste stands in the prompt as one mark."""
REMEMBERED = 20_000
"""Characters. A longer message stays out of the history's file."""

_MARK = re.compile(r"\[paste \d+: [^\]\n]{1,60}\]")
LONGEST_WRAPPED = 5000


class _History(FileHistory):
    """Never worth an error."""

    def __init__(self, path: Path, expand: Callable[[str], str]) -> None:
        super().__init__(path)
        self._expand = expand

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            if len(string := self._expand(string)) <= REMEMBERED:
                super().store_string(string)


class Editor(Buffer):
    """The mark of a paste is deleted whole: what was left of it would be sent in place of the text."""

    def __init__(self, history: History | None = None) -> None:
        # Without a handler that keeps the text, the Emacs keys that accept a line would only empty it.
        super().__init__(history=history, multiline=True, accept_handler=lambda _: True)
        self._before = ""
        self.on_text_changed += self._delete_marks_whole

    def _delete_marks_whole(self, _: Buffer) -> None:
        before, self._before = self._before, self.text
        if (gone := len(before) - len(self.text)) <= 0 or "[paste " not in before:
            return
        start = len(os.path.commonprefix([before, self.text]))  # noqa: RUF071
        if before[start + gone :] == self.text[start:]:
            start, end = min(start, self.cursor_position), min(start, self.cursor_position) + gone
            for mark in _MARK.finditer(before):
                if max(start, mark.start()) < min(end, mark.end()):
                    start, end = min(start, mark.start()), max(end, mark.end())
            if end - start > gone:
                self._before = before[:start] + before[end:]
                self.document = Document(self._before, start)


class Prompt:
    def __init__(self, history: Path, suggest: Callable[[str], list[Suggestion]]) -> None:
        self.buffer = Editor(_History(history, self.expand))
        self.chosen: int | None = None
        """The suggestion that the user has moved to."""
        self._suggest = suggest
        self._pastes: dict[str, str] = {}
        self._suggesting = False
        self.buffer.on_text_changed += self._changed
        self.buffer.on_text_insert += self._inserted

    @property
    def suggestions(self) -> list[Suggestion]:
        return self._suggest(self.buffer.document.text_before_cursor) if self._suggesting else []

    @property
    def unfinished(self) -> bool:
        """Whether Enter should take a suggestion: one was moved to, or the last word is only the start of one."""
        before, found = self.buffer.document.text_before_cursor, self.suggestions
        if not found or self.chosen is not None:
            return bool(found)
        return found[0].replaces > 0 and all(one.text != before[-one.replaces :] for one in found)

    def dismiss(self) -> None:
        self._suggesting = False

    def move(self, step: int) -> None:
        self.chosen = ((self.chosen or 0) + step) % len(self.suggestions)

    def complete(self) -> None:
        self._suggesting = True
        if found := self.suggestions:
            suggestion = found[(self.chosen or 0) % len(found)]
            self.buffer.delete_before_cursor(suggestion.replaces)
            self.buffer.insert_text(suggestion.text + ("" if suggestion.text.endswith("/") else " "))

    def paste(self, text: str) -> None:
        self.buffer.insert_text(self.shortened(text))
        self.dismiss()

    def expand(self, text: str) -> str:
        return _MARK.sub(lambda mark: self._pastes.get(mark[0], mark[0]), text)

    def take(self) -> str:
        """Empty the prompt, and keep its text in the history."""
        text = self.buffer.text
        self.buffer.reset(append_to_history=True)
        self.dismiss()
        return text

    def remember(self, text: str) -> None:
        if text.strip():
            self.buffer.history.append_string(text)
            self.buffer.reset(self.buffer.document)  # Or the arrows would go through the history as it was.

    def set(self, text: str, cursor: int | None = None) -> None:
        self.buffer.document = Document(text, cursor)
        self.dismiss()

    def give_back(self, text: str) -> None:
        """Put `text` ahead of whatever has been typed since."""
        self.set("\n".join(filter(None, [self.shortened(text), self.buffer.text])))

    def shortened(self, text: str) -> str:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if (lines := text.count("\n") + (not text.endswith("\n"))) <= SHOWN_LINES and len(text) <= SHOWN_CHARACTERS:
            return text
        mark = f"[paste {len(self._pastes) + 1}: {count(lines, 'line')}, {len(text):,} characters]"
        self._pastes[mark] = text
        return mark

    def _changed(self, _: Buffer) -> None:
        self.chosen = None

    def _inserted(self, _: Buffer) -> None:
        # Only typing suggests, so that a command recalled from the history leaves the arrow keys alone.
        self._suggesting = True


class WordWrap(Processor):
    """prompt_toolkit wraps anywhere, so each word that would be split is padded down to the next row."""

    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width

    def apply_transformation(self, given: TransformationInput) -> Transformation:
        text, width = "".join(piece[1] for piece in given.fragments), self._width()
        if not width // 2 < len(text) <= LONGEST_WRAPPED:
            return Transformation(given.fragments)
        letters, column = explode_text_fragments(given.fragments), 0
        shown, places = [], list[int]()
        for word in re.finditer(r"[!-~\xa1-\u2e7f]+ ?|.", text, re.DOTALL):
            if column + (size := cells(word[0])) > width and size <= width:
                shown += [("", " ")] * (width - column)
                column = 0
            places += range(len(shown), len(shown) + len(word[0]))
            shown += [(one[0], one[1]) for one in letters[word.start() : word.end()]]
            column = (column + size) % width
        places.append(len(shown))
        return Transformation(
            list(shown), lambda at: places[min(at, len(places) - 1)], lambda at: max(0, bisect_right(places, at) - 1)
        )


def edited(text: str) -> str:
    """What the user makes of it in their editor. It blocks."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "prompt.md")).write_text(text, errors="replace")
        # This thread blocks signals, and the editor would inherit that.
        blocked = signal.pthread_sigmask(signal.SIG_SETMASK, ())
        try:
            command = ["/bin/sh", "-c", f'{editor} "$1"', "sh", str(file)]
            process = subprocess.Popen(command, env=trusted_environment(os.environ, Path.cwd()))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        if code := process.wait():
            raise Problem(f"{editor} ended with exit code {code}, so the prompt is as it was. EDITOR names the editor")
        return file.read_text("utf-8-sig", "replace").removesuffix("\n")
