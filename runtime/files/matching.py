"""Finding the place that a quote means, although a model may get its spacing wrong. All text here ends lines in LF."""

import re
from difflib import SequenceMatcher
from itertools import accumulate

from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.lookalikes import SHOWN_CR, Folded, fold
from ivralo.runtime.text import excerpt

_NUMBER = re.compile(r" *\d+(\t|[:|→] ?| |$)")
_WORD = re.compile(r"\w+|[^\w\s]")
_SHOWN_LINES = 20


@frozen
class Replacement:
    start: int
    end: int
    text: str


def locate(text: str, old: str, new: str) -> Replacement:
    """The replacement of `old` by `new`. Raises `Problem` unless `old` means exactly one place."""
    if SHOWN_CR in old and SHOWN_CR not in text:
        old, new = old.replace(SHOWN_CR, "\r"), new.replace(SHOWN_CR, "\r")
    if starts := _occurrences(text, old):
        _require_one([text.count("\n", 0, start) + 1 for start in starts])
        return Replacement(starts[0], starts[0] + len(old), new)
    lines = text.split("\n")
    found = _by_lines(lines, old.split("\n"), new.split("\n"))
    if not found and all(_NUMBER.match(line) for line in old.split("\n") if line.strip()):
        found = _by_lines(lines, _unnumbered(old), _unnumbered(new))
    if not (found := found or _by_look(text, old, new)):
        raise _not_found(lines, old)
    return found


def locate_all(text: str, old: str, new: str) -> list[Replacement]:
    """A replacement for each occurrence of `old`. Only exact ones count, since nobody looks at each place."""
    if old not in text:
        raise _not_found(text.split("\n"), old)
    return [Replacement(*found.span(), new) for found in re.finditer(re.escape(old), text)]


def _not_found(lines: list[str], old: str) -> Problem:
    return Problem(f"`old` is not in the file. Copy it exactly from the nearest real text, {_nearest(lines, old)}")


def _by_look(text: str, old: str, new: str) -> Replacement | None:
    """Matches text that only looks the same. What the quote and its replacement share keeps the file's characters."""
    real, quote, wanted = Folded(text), fold(old), Folded(new)
    if not quote or not (starts := _occurrences(real.text, quote)):
        return None
    _require_one([real.text.count("\n", 0, start) + 1 for start in starts])
    found = Folded(text[(start := real.offset(starts[0])) : real.offset(starts[0] + len(quote))])
    steps = SequenceMatcher(None, quote, wanted.text, autojunk=len(quote) > 2000).get_opcodes()
    parts = (found.part(a, b) if how == "equal" else wanted.part(c, d) if d > c else "" for how, a, b, c, d in steps)
    return Replacement(start, start + len(found.original), "".join(parts))


def _occurrences(text: str, part: str) -> list[int]:
    """Where the first few start, overlapping ones included."""
    starts: list[int] = []
    while len(starts) < 6 and (start := text.find(part, starts[-1] + 1 if starts else 0)) >= 0:
        starts.append(start)
    return starts


def _require_one(numbers: list[int]) -> None:
    if len(numbers) > 1:
        where = ", ".join(map(str, numbers[:5])) + (" and more" if len(numbers) > 5 else "")
        fix = "Add a neighbouring line to `old` and `new`, or give replace_all=true"
        raise Problem(f"`old` matches several places, at lines {where}. {fix}")


def _unnumbered(quote: str) -> list[str]:
    return [line[match.end() :] if (match := _NUMBER.match(line)) else line for line in quote.split("\n")]


def _by_lines(lines: list[str], old: list[str], new: list[str]) -> Replacement | None:
    """Matches whole lines, whatever their white space and the blank lines between."""
    quoted = [line for line in old if line.strip()]
    filled = [index for index, line in enumerate(lines) if line.strip()]
    squeezed = _squeezed([lines[index] for index in filled])
    places = [squeezed.count("\n", 0, start) for start in _occurrences(squeezed, _squeezed(quoted))]
    if not quoted or not places:
        return None
    _require_one([filled[place] + 1 for place in places])
    matched = filled[places[0] : places[0] + len(quoted)]
    # Blank lines around the quote stay in the file, so the same ones around its replacement are not added again.
    for _ in range(2):
        new = new[min(_leading_blanks(old), _leading_blanks(new)) :][::-1]
        old = old[::-1]
    if new and not new[-1].strip():
        new = new[:-1]
    if (indented := _reindented(new, quoted, [lines[index] for index in matched])) is None:
        return None
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    start, end = offsets[matched[0]], offsets[matched[-1] + 1]
    return (
        Replacement(start, end - 1, "\n".join(indented)) if new else Replacement(start, min(end, offsets[-1] - 1), "")
    )


def _leading_blanks(lines: list[str]) -> int:
    return next((index for index, line in enumerate(lines) if line.strip()), len(lines))


def _squeezed(lines: list[str]) -> str:
    return "\n" + "".join("".join(line.split()) + "\n" for line in lines)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _reindented(new: list[str], quoted: list[str], real: list[str]) -> list[str] | None:
    """`new`, moved as the quote must move to become the real lines. None where that would be a guess."""
    moves = {(_indent(quote), _indent(line)) for quote, line in zip(quoted, real, strict=True)}
    filled = [line for line in new if line.strip()]
    if not filled or all(given == meant for given, meant in moves):
        return new
    if len(dict(moves)) < len(moves):
        if list(map(_indent, filled)) != list(map(_indent, quoted)):
            return None
        indents = map(_indent, real)
        return [next(indents) + line.lstrip() if line.strip() else "" for line in new]
    if _indent(filled[0]) == _indent(real[0]) != _indent(quoted[0]):
        return new
    known = dict(moves)
    moved = {indent: _moved(indent, known) for indent in set(map(_indent, filled))}
    if None in moved.values():
        return None
    return [f"{moved[_indent(line)]}{line.lstrip()}" if line.strip() else "" for line in new]


def _moved(indent: str, known: dict[str, str]) -> str | None:
    if indent in known:
        return known[indent]
    if all(given == meant.replace("\t", "    ") for given, meant in known.items()) and "\t" in "".join(known.values()):
        return indent.replace("    ", "\t")
    base = min(known, key=len)
    shifted_alike = all(meant == known[base] + given[len(base) :] for given, meant in known.items())
    if not shifted_alike or not (indent.startswith(base) or base.startswith(indent)):
        return None
    width = len(known[base]) + len(indent) - len(base)
    result = (known[base] + indent[len(base) :])[:width]
    return result if width >= 0 and len(set(result)) <= 1 else None


def _nearest(lines: list[str], old: str) -> str:
    """The stretch that shares most words with the quote, and a little around it."""
    wanted = set(_WORD.findall(old))
    height = min(old.strip().count("\n") + 1, _SHOWN_LINES, len(lines))
    words = (set(_WORD.findall(line[:1000])) for line in lines)
    totals = [0, *accumulate(4 * sum(map(len, each & wanted)) - len(each - wanted) for each in words)]
    best = max(range(len(lines) - height + 1), key=lambda start: totals[start + height] - totals[start])
    first = max(best - 2, 0)
    shown = "\n".join(excerpt(line, 200) for line in lines[first : best + height + 2])
    return f"from line {first + 1}:\n{shown.rstrip()}".replace("\r", SHOWN_CR)
