"""Globs, with `**` and `{a,b}`."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.lookalikes import fold
from ivralo.runtime.text import encodable


def glob_matcher(glob: str, prefix: str) -> Callable[[str], bool]:
    """For paths from a folder, which the glob may also name by `prefix`. Needs a Trio thread."""
    patterns = _patterns(fold(re.sub(r"\\([][()])", r"\1", glob)))

    def matches(name: str) -> bool:
        trio.from_thread.check_cancelled()
        forms = {fold(encodable(name)), fold(encodable(prefix + name))}
        return any(_matches_segments(pattern, form.split("/")) for pattern in patterns for form in forms)

    return matches if glob else bool


def _patterns(glob: str) -> list[list[str]]:
    """One list of segments for each choice among `{a,b}`. Without a slash, a glob matches at any depth."""
    pending = [glob.removeprefix("./")]
    patterns: list[list[str]] = []
    while pending:
        if len(glob) > 1000 or len(pending) + len(patterns) > 256:
            raise Problem("that glob is too long or has too many choices: give a simpler one, such as *.py")
        if choice := re.search(r"\{([^{}]*,[^{}]*)\}", one := pending.pop()):
            pending += [one[: choice.start()] + option + one[choice.end() :] for option in choice[1].split(",")]
        else:
            patterns.append((f"{one}**" if one.endswith("/") else one if "/" in one else f"**/{one}").split("/"))
    return patterns


def _matches_segments(pattern: list[str], parts: list[str]) -> bool:
    reached = {0}
    for segment in pattern:
        if segment == "**":
            reached = set(range(min(reached), len(parts) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(parts) and _fits(parts[at], segment)}):
            return False
    return len(parts) in reached


def _fits(name: str, segment: str) -> bool:
    """Brackets are a set of characters, or part of the name, as in `[id].tsx`."""
    return fnmatchcase(name, segment) or ("[" in segment and fnmatchcase(name, segment.replace("[", "[[]")))
