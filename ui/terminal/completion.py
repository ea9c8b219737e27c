"""The slash commands as the user meets them, and suggestions for commands, handles and `@paths`."""

import functools
import heapq
import os
import re
from collections.abc import Callable, Mapping

from attrs import Factory, frozen

MOST = 50

KEYS = {
    "!COMMAND": "run a command yourself; the agent sees its output",
    "@PATH": "attach a file",
    "Enter": "send; during a turn, steer it",
    "Alt+Enter": "new line; so do Ctrl+J, and \\ before Enter",
    "Esc": "stop the turn; twice on an idle prompt, /rewind",
    "Ctrl+G": "write the prompt in your editor",
    "Ctrl+T": "the team: open, tell or stop any agent",
    "Ctrl+O": "open any folded step",
    "Tab": "complete, or move between a question and the prompt",
    "Shift+Tab": "turn plan mode on or off",
    "↑ ↓ Ctrl+R": "history, and a search of it",
    "Ctrl+C": "clear the prompt, stop the turn, or (twice) leave",
}


@frozen
class SlashCommand:
    """A row of the table in `slash`."""

    about: str
    run: Callable[..., None]
    takes_words: bool = False
    """`run` is given the rest of the line."""
    actions: Mapping[str, str] = Factory(dict)
    """The first words that it takes, each with what it does."""
    handle_actions: Mapping[str, Mapping[str, str]] = Factory(dict)
    """Actions that an instance's handle follows, each with what else may stand there."""
    synonym: str = ""
    from_file: bool = False


@frozen
class Suggestion:
    text: str
    about: str
    replaces: int
    """How many characters before the cursor."""


def is_command(text: str, commands: Mapping[str, SlashCommand]) -> bool:
    """A message may start with an absolute path."""
    if (word := re.match(r"/[^\s/]+(?=\s)", text)) and word[0] not in commands and os.path.exists(word[0]):
        return False
    return bool(re.match(r"!|/[^\s/]*(\s|$)", text))


def suggest(
    typed: str, commands: Mapping[str, SlashCommand], handles: Mapping[str, str], files: tuple[str, ...]
) -> list[Suggestion]:
    if mention := re.search(r"(?:^|\s)@(\S*)\Z", typed[-300:]):
        return [Suggestion(f"@{path}", "", len(mention[1]) + 1) for path in _nearest(mention[1].lower(), files)]
    if not typed.startswith("/") or len(typed) > 100:
        return []
    *before, word = re.split(" +", typed)
    choices: dict[tuple[str, ...], Mapping[str, str]] = {(): {name: one.about for name, one in commands.items()}}
    for name, command in commands.items():
        choices[name,] = command.actions
        choices |= {(name, action): {**handles, **others} for action, others in command.handle_actions.items()}
    offered = choices.get(tuple(before), {})
    return [Suggestion(text, about, len(word)) for text, about in offered.items() if text.startswith(word.lower())]


@functools.lru_cache(1)
def _nearest(part: str, files: tuple[str, ...]) -> list[str]:
    """Those whose own name starts with `part` come first."""
    found = (path for path in files if part in path.lower())
    return heapq.nsmallest(
        MOST, found, key=lambda path: (not path.rpartition("/")[2].lower().startswith(part), len(path), path)
    )
