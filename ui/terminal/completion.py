"""The slash commands as the user meets them, and suggestions for commands, handles and `@paths`."""

import functools
import heapq
import os
import re
from collections.abc import Mapping

from attrs import frozen

MOST = 50

COMMANDS = {
    "/instances": "list the open instances; stop N|all; tell N TEXT",
    "/why": "follow a CLAIM down to its evidence",
    "/changeset": "show the gathered edits; open, accept or discard",
    "/undo": "take back the last turn's edits",
    "/handoff": "draft a brief, and start a clean session from it",
    "/model": "show the model, or switch to PROVIDER:NAME",
    "/compact": "replace the earlier conversation by a summary",
    "/new": "end this session and start another",
    "/help": "commands and keys",
    "/exit": "end the session and leave",
}
KEYS = {
    "!COMMAND": "run a command yourself; the agent sees its output",
    "@PATH": "complete the name of a file",
    "Enter": "send; during a turn, steer it",
    "Alt+Enter": "new line; so do Ctrl+J, and \\ before Enter",
    "Esc": "stop the turn",
    "Ctrl+T": "the team: open, tell or stop any agent",
    "Ctrl+O": "open any folded step",
    "Tab": "complete, or move between a question and the prompt",
    "↑ ↓ Ctrl+R": "history, and a search of it",
    "Ctrl+C": "clear the prompt, stop the turn, or (twice) leave",
}
_ARGUMENTS: dict[tuple[str, ...], Mapping[str, str]] = {
    ("/instances",): {"stop": "stop one and all that it opened", "tell": "send one a message"},
    ("/changeset",): {"open": "gather edits without asking", "accept": "keep them", "discard": "restore the files"},
}


@frozen
class Suggestion:
    text: str
    about: str
    replaces: int
    """How many characters before the cursor."""


def is_command(text: str) -> bool:
    """A message may start with an absolute path."""
    if (word := re.match(r"/[^\s/]+(?=\s)", text)) and word[0] not in COMMANDS and os.path.exists(word[0]):
        return False
    return bool(re.match(r"!|/[^\s/]*(\s|$)", text))


def suggest(typed: str, handles: Mapping[str, str], files: tuple[str, ...]) -> list[Suggestion]:
    if mention := re.search(r"(?:^|\s)@(\S*)\Z", typed[-300:]):
        return [Suggestion(f"@{path}", "", len(mention[1]) + 1) for path in _nearest(mention[1].lower(), files)]
    if not typed.startswith("/") or len(typed) > 100:
        return []
    *before, word = re.split(" +", typed)
    choices: dict[tuple[str, ...], Mapping[str, str]] = {
        (): COMMANDS,
        **_ARGUMENTS,
        ("/instances", "stop"): {**handles, "all": "every instance"},
        ("/instances", "tell"): handles,
    }
    offered = choices.get(tuple(before), {})
    return [Suggestion(text, about, len(word)) for text, about in offered.items() if text.startswith(word.lower())]


@functools.lru_cache(1)
def _nearest(part: str, files: tuple[str, ...]) -> list[str]:
    """Those whose own name starts with `part` come first."""
    found = (path for path in files if part in path.lower())
    return heapq.nsmallest(
        MOST, found, key=lambda path: (not path.rpartition("/")[2].lower().startswith(part), len(path), path)
    )
