"""Diffs for people: in the colours of their language, with the changed words marked and a rename as one line."""

import re
import shutil
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby

from ivralo.ui.terminal.highlight import Code, code_lines, language_of
from ivralo.ui.terminal.lines import BAD, BLANK, BOLD, DIM, GOOD, INDENT, PLAIN, Line, wrap

MARKED = "reverse"
_LONGEST_COMPARED = 400
# git's own heading says nothing new where the usual lines follow it.
_REPEATED_NAME = re.compile(r"^diff --git .*\n(?:(?:index|new file mode 100644|deleted file).*\n){0,2}(?=--- )", re.M)
_RENAME = re.compile(
    r"^diff --git .*\n((?:(?:old|new) mode.*\n)*)similarity index.*\nrename from (.*)\nrename to (.*)\n?"
    r"(?:index.*\n)?(?:--- .*\n\+\+\+ .*\n)?",
    re.M,
)
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_WORD = re.compile(r"\w+|\s+|.")
_SIGNS = {"+": GOOD, "-": BAD}


def detail_lines(text: str, syntax: str, width: int, margin: Line = INDENT, *, names: bool = True) -> Iterator[Line]:
    """`names` says whether a diff shows the names of its files."""
    text = text.replace("\r\n", "\n").removesuffix("\n")
    return _diff_lines(text, width, margin, names) if syntax == "diff" else code_lines(text, syntax, width, margin)


def print_diff(diff: str) -> None:
    from prompt_toolkit import print_formatted_text
    from prompt_toolkit.formatted_text import FormattedText

    lines = detail_lines(diff, "diff", shutil.get_terminal_size().columns - 1, BLANK)
    print_formatted_text(FormattedText([piece for line in lines for piece in (*line, (PLAIN, "\n"))]), end="")


def _diff_lines(diff: str, width: int, margin: Line, names: bool) -> Iterator[Line]:
    rows = _RENAME.sub(r"rename \2 → \3\n\1", _REPEATED_NAME.sub("", diff)).removesuffix("\n").split("\n")
    at = hunks = files = 0
    before = name = ""
    while at < len(rows):
        row, at = rows[at], at + 1
        if hunk := _HUNK.match(row):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            start = at
            # The counts tell a removed line that starts with "--" from a file's heading.
            while at < len(rows) and (old_left > 0 or new_left > 0) and (sign := rows[at][:1]) in " +-\\":
                old_left, new_left, at = old_left - (sign in " -"), new_left - (sign in " +"), at + 1
            if (hunks := hunks + 1) > 1:
                yield [*margin, (DIM, "   ⋮")]
            yield from _hunk_lines(rows[start:at], old, new, language_of(name), width, margin)
        elif row.startswith("--- "):
            before = row[4:]
        elif row.startswith(("+++ ", "rename ")):
            hunks, gone, renamed = 0, row[4:] == "/dev/null", row.startswith("rename ")
            name = (
                row[7:] if renamed else (before if gone else row[4:]).rstrip("\t").removeprefix("a/" if gone else "b/")
            )
            note = " (renamed)" if renamed else " (deleted)" if gone else " (new)" if before == "/dev/null" else ""
            if names or renamed:
                yield from [BLANK] * bool(files)
                files += 1
                yield from wrap([(BOLD, name), (DIM, note)], width, margin)
        elif not row.startswith("index "):
            yield from wrap([(DIM, row)], width, margin)


def _hunk_lines(rows: list[str], old: int, new: int, language: str, width: int, margin: Line) -> Iterator[Line]:
    code, partners = Code(language), _partners(rows)
    for index, row in enumerate(rows):
        sign, text = row[:1] or " ", row[1:]
        if sign == "\\":
            yield from wrap([(DIM, row)], width, margin)
            continue
        style = _SIGNS.get(sign, PLAIN)
        # A removed line is all of one colour, so that it is never taken for code that stays.
        pieces = [(BAD, text)] if sign == "-" else [(own or style, part) for own, part in code.colour(text)]
        if index in partners:
            pieces = _marked(pieces, _changed_columns(text, rows[partners[index]][1:]), f"{style} {MARKED}")
        gutter = [*margin, (DIM, f"{old if sign == '-' else new:>4} "), (style, f"{sign} ")]
        yield from wrap(pieces, width, gutter, [*margin, (PLAIN, " " * 7)], exact=True)
        old, new = old + (sign != "+"), new + (sign != "-")


def _partners(rows: list[str]) -> dict[int, int]:
    """For each removed line the added one in its place, and the other way round."""
    signs, partners = "".join(row[:1] or " " for row in rows), dict[int, int]()
    for block in re.finditer(r"(?<!-)(-+)(\++)", signs):
        for removed, added in zip(range(*block.span(1)), range(*block.span(2)), strict=False):
            partners |= {removed: added, added: removed}
    return partners


def _changed_columns(text: str, other: str) -> set[int]:
    """None of them if the lines have too little in common for that to help."""
    if max(len(text), len(other)) > _LONGEST_COMPARED:
        return set()
    words = _WORD.findall(text)
    matcher = SequenceMatcher(None, words, _WORD.findall(other), autojunk=False)
    same = {index for start, _, size in matcher.get_matching_blocks() for index in range(start, start + size)}
    changed = [index not in same for index, word in enumerate(words) for _ in word]
    return {column for column, differs in enumerate(changed) if differs} if matcher.ratio() >= 0.5 else set()


def _marked(pieces: Line, columns: set[int], style: str) -> list[tuple[str, str]]:
    letters = [(own, letter) for own, part in pieces for letter in part]
    runs = groupby(enumerate(letters), lambda pair: style if pair[0] in columns else pair[1][0])
    return [(shown, "".join(letter for _, (_, letter) in run)) for shown, run in runs]
