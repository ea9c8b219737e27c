"""A model's regular expression, matched line by line within bounds of time and memory."""

import math
import re

import regex
import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.lookalikes import fold

_LONGEST = 2000
_LARGEST_EXPANSION = 100_000
_LINE_SECONDS = 2.0
_BLOCK_SECONDS = 0.05
_PORTABLE = re.compile(
    r"(\(\?i\))?(?>\\[wWsSdDbBt!-/:-@\[-`{-~ ]|\((?![?*])|\(\?:|\{\d+,?\d*\}|\[(?!:)|[ -'*-Z\]-z|}~)])+"
    r"|[\w \x80-\U0010ffff]+"
)
"""What means the same to git's engine, in a file of ASCII text."""
_BY_CHARACTER = re.compile(r"\\[wWsSdDbB]|(?<!\\)(\\\\)*([$^]|\.(?!\*))")


class LinePattern:
    """Ignores case unless it has a capital. If it is no valid expression, it is plain text and `note` says so."""

    def __init__(self, source: str, by_look: bool = False) -> None:
        """With `by_look`, text that only looks the same matches too."""
        self._seen = fold if by_look else str
        _require_modest(source := self._seen(source))
        flags = regex.MULTILINE | (0 if any(map(str.isupper, re.sub(r"\\.", "", source))) else regex.IGNORECASE)
        self._source, self.note = source, ""
        try:
            self._compiled = regex.compile(source, flags)
        except (regex.error, RecursionError, ValueError, KeyError):
            self._compiled = regex.compile(regex.escape(source), flags)
            self.note = "[The pattern is not a valid regular expression, so it was taken as plain text.]"
        # These can fail in a block of lines although they match one of its lines alone.
        self._skims = not re.search(r"\\[AZzG]|\(\?(<?!|>|\w*-)|[*+?}]\+", source)

    @property
    def for_git(self) -> tuple[str, ...]:
        """Options with which `git grep` finds at least every file that this matches in. Empty if that is in doubt."""
        source, case = self._source, ["-i"] * bool(self._compiled.flags & regex.IGNORECASE)
        if self.note:
            source = re.sub(r"[^\w\x80-\U0010ffff]", r"\\\g<0>", source)
        if not _PORTABLE.fullmatch(source):
            return ()
        # Git sees bytes, and the CR of a line end. Where that can matter, every file that has such bytes is kept.
        beyond = ["-e", r"[\r\x80-\xff]"] * bool(_BY_CHARACTER.search(source) or not source.isascii())
        return "-P", *case, *["-e", source] * source.isascii(), *beyond

    def may_match(self, block: str) -> bool:
        try:
            return not self._skims or bool(
                self._compiled.search(self._seen(block), timeout=_BLOCK_SECONDS, concurrent=True)
            )
        except TimeoutError:
            return True

    def column(self, line: str) -> int | None:
        """Where it first matches."""
        trio.from_thread.check_cancelled()
        try:
            match = self._compiled.search(self._seen(line), timeout=_LINE_SECONDS, concurrent=True)
        except (TimeoutError, MemoryError):
            raise Problem(
                "the pattern takes too long to match. Simplify it: avoid repeats like (a+)+ or .*.*"
            ) from None
        return match.start() if match else None


def _require_modest(source: str) -> None:
    """The engine writes counted repeats out in full when it compiles, where no timeout applies."""
    if len(source) > _LONGEST:
        raise Problem(f"a pattern has at most {_LONGEST} characters: search for a short part of it")
    bare = re.sub(r"\\.", "x", re.sub(r"\s", "", source))
    size = len(bare) + sum(int(count) for count in re.findall(r"(?<!\))\{([0-9]+)", bare))
    repeats = math.prod(max(int(count or 2), 1) for count in re.findall(r"\)(?:\{([0-9]+)|\+)", bare))
    if size * repeats > _LARGEST_EXPANSION or re.search(r"\(\?(R|[+-]?\d|&|P[>&])", bare):
        raise Problem("the pattern recurses or repeats too much. Simplify it: use + or * in place of large counts")
