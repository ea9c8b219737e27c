"""Many open models write their reasoning into the answer, in tags such as `<think>`. It is taken out again."""

import re
from collections.abc import Callable

from attrs import evolve

from ivralo.runtime.models.messages import Aside, Assistant, Reasoning

PROTOCOL = "tags"
_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
_LONE_END = re.compile(r"""(?<![ `"'(])</think>(?![`"'])""")
"""Where the server's template wrote the opening tag, the reply holds only this. In a sentence it is a word."""


class Splitter:
    """Passes on the pieces of a text as answer or as reasoning. One that may be part of a tag waits for the next."""

    def __init__(self, on_text: Callable[[str], None], on_aside: Callable[[Aside], None]) -> None:
        self._on_text, self._on_aside = on_text, on_aside
        self._held = self._closing = ""
        self._answering = False

    def take(self, piece: str) -> None:
        if self._answering:
            return self._on_text(piece)
        self._held += piece
        while self._held and (self._think() if self._closing else self._open()):
            pass

    def flush(self) -> None:
        if self._held.strip() and not self._closing:
            self._on_text(self._held)

    def _open(self) -> bool:
        start = self._held.lstrip()
        if tag := next((tag for tag in _TAGS if start.startswith(tag)), None):
            self._held, self._closing = start[len(tag) :], _TAGS[tag]
            return True
        if not any(tag.startswith(start) for tag in _TAGS):
            self._answering, text, self._held = True, self._held, ""
            self._on_text(text)
        return False

    def _think(self) -> bool:
        thought, closed, self._held = self._held.partition(self._closing)
        if closed:
            self._closing = ""
        else:
            thought, self._held = thought[: -len(self._closing)], thought[-len(self._closing) :]
        if thought:
            self._on_aside(Reasoning(thought))
        return bool(closed)


def without_tags(message: Assistant) -> Assistant:
    """The message with its tagged reasoning moved from its text to its layout."""
    thoughts, text = [], message.text
    while tag := next((tag for tag in _TAGS if text.lstrip().startswith(tag)), None):
        thought, _, text = text.lstrip()[len(tag) :].partition(_TAGS[tag])
        thoughts.append(thought)
    if not thoughts and (end := _LONE_END.search(text)):
        before = text[: end.start()]
        if "<think>" not in before and before.count("```") % 2 == 0:
            thoughts, text = [before], text[end.end() :]
    if not thoughts:
        return message
    return evolve(message, text=text.lstrip(), layout=(Reasoning("\n".join(thoughts), PROTOCOL), *message.layout))
