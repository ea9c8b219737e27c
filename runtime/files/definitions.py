"""Putting whole definitions in place of those with the same names, going by indentation alone."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from textwrap import dedent, indent

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.matching import Replacement

_NAMING = re.compile(r"\w([\w .*&<>]*?\w)?(?= *[(=:{])")
"""The start of a line that defines something, such as `def area`, `class Shape` or `LIMIT`."""
_CONTINUING = re.compile(r"[\])}{]|end\b")
_MOST_SHRINKING = 4
"""A definition that is shorter by this factor leaves out parts of the old one, such as other methods."""


def redefinitions(text: str, code: str) -> list[Replacement]:
    """The replacements that put each definition in `code` in place of the one in `text` with its name.

    New parts of `code`, such as imports, go before the next definition, and are dropped if none follows.
    """
    lines, new = text.split("\n"), dedent(code).split("\n")
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    names = [_name(line) for line in lines]
    changes, waiting = dict[int, Replacement](), list[str]()
    for first, last in _blocks(new):
        block = "\n".join(new[first:last])
        found = [number for number, name in enumerate(names) if name and name == _name(new[first])]
        shallowest = min((_depth(lines[number]) for number in found), default=0)
        found = [number for number in found if _depth(lines[number]) == shallowest]
        if len(found) != 1 or (shallowest and last - first == 1):
            waiting += [block] * (block not in map(str.strip, lines))
            continue
        end = _end(lines, start := found[0])
        if end - start > _MOST_SHRINKING * max(last - first, 10) or any(
            one.start < offsets[end] and offsets[start] < one.end for one in changes.values()
        ):
            raise Problem(f"`new` is only a part of `{names[start]}`: give the text that it replaces as `old`")
        whole = indent("\n".join([*waiting, block]), lines[start][:shallowest])
        changes[start], waiting = Replacement(offsets[start], offsets[end] - 1, whole), []
    if not changes:
        raise Problem("`old` is empty, and `new` redefines nothing in the file: give the text to replace as `old`")
    return [changes[start] for start in sorted(changes)]


def _blocks(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    number = 0
    while number < len(lines):
        if lines[number].strip():
            yield number, (number := _end(lines, number))
        else:
            number += 1


def _end(lines: Sequence[str], first: int) -> int:
    """Past the last line that belongs to the one at `first`."""
    end, depth = first + 1, _depth(lines[first])
    for number in range(end, len(lines)):
        if line := lines[number].strip():
            if (deeper := _depth(lines[number]) - depth) < 0 or not (deeper or _CONTINUING.match(line)):
                break
            end = number + 1
    return end


def _name(line: str) -> str:
    return found[0] if (found := _NAMING.match(line.strip()[:200])) else ""


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
