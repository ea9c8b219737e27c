"""The prompt's comforts: wrapping between words, and the user's own editor."""

import os
import re
import signal
import subprocess
import tempfile
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.layout.utils import explode_text_fragments

from ivralo.runtime.errors import Problem
from ivralo.runtime.programs import trusted_environment
from ivralo.ui.terminal.lines import cells

LONGEST_WRAPPED = 5000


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
