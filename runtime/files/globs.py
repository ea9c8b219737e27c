"""Globs, with `**` and `{a,b}`."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.lookalikes import fold
from ivralo.runtime.text import encodable


def glob_matcher(glob: str, prefix: str) -> Callable[[str], bool]:
    """A test for paths from a folder, which the glob may also name by `prefix`. Needs a Trio thread."""
    plain = fold(re.sub(r"\\([][()])", r"\1", glob))
    # Models write lists as `*.ts,*.tsx`, and leave files out with `!`, as in ripgrep.
    globs = [one.strip() for one in re.split(r",(?= ?!?\*)(?![^{]*})", plain)]
    wanted = [pattern for one in globs if not one.startswith("!") for pattern in _patterns(one)] or [["**"]]
    unwanted = [pattern for one in globs if one.startswith("!") for pattern in _patterns(one[1:])]

    def matches(name: str) -> bool:
        trio.from_thread.check_cancelled()
        forms = [form.split("/") for form in {fold(encodable(name)), fold(encodable(prefix + name))}]
        fits = [any(_matches_segments(one, form) for one in side for form in forms) for side in (wanted, unwanted)]
        return fits == [True, False]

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
