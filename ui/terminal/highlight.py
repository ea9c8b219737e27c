"""Code and diffs in colour."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from ivralo.ui.terminal.lines import BAD, BLANK, BOLD, DIM, GOOD, INDENT, PLAIN, Line, width_of, wrap

MOST_LEXED = 20_000
"""Characters at once. Some lexers take more than linear time, so more than this is shown plain."""

_STYLES = {
    "Comment": DIM,
    "Keyword": "ansimagenta",
    "Operator.Word": "ansimagenta",
    "Name.Builtin": "ansicyan",
    "Name.Function": "ansiblue",
    "Name.Class": "ansiblue",
    "Name.Decorator": "ansiblue",
    "Name.Tag": "ansiblue",
    "Name.Variable": "ansicyan",
    "Literal.String": GOOD,
    "Literal.Number": "ansiyellow",
    "Generic.Inserted": GOOD,
    "Generic.Deleted": BAD,
    "Generic.Subheading": DIM,
}
# git's own heading says nothing new where the usual two lines follow it.
_REPEATED_NAME = re.compile(r"^diff --git .*\n(?:(?:index|new file mode 100644|deleted file).*\n){0,2}(?=--- )", re.M)
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")


class Code:
    """Colours a piece of code that arrives some lines at a time."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._open = ""
        """Earlier lines that end inside a string or comment, which the next ones continue."""

    def colour(self, text: str, *, keep: bool = True) -> Line:
        """`text` is whole lines without the last line break. Without `keep` it is only a preview."""
        source, skip = f"{self._open}{text}\n", len(self._open)
        if (lexer := _lexer(self._language)) is None or len(source) > MOST_LEXED:
            self._open = ""
            return [(PLAIN, text)]
        pieces, position, kind = [], 0, ""
        for _, token, value in lexer.get_tokens_unprocessed(source):
            kind = ".".join(token)
            pieces.append((_style(kind), value[max(0, skip - position) : max(0, len(source) - 1 - position)]))
            position += len(value)
        if keep:
            unfinished = kind.startswith(("Literal.String", "Comment.Multiline")) and len(source) < MOST_LEXED // 5
            self._open = source if unfinished else ""
        # A lexer must never decide what the user gets to read.
        return pieces if "".join(value for _, value in pieces) == text else [(PLAIN, text)]


def detail_lines(text: str, syntax: str, width: int, margin: Line = INDENT, *, names: bool = True) -> Iterator[Line]:
    """`names` says whether a diff shows the names of its files."""
    text = text.replace("\r\n", "\n").removesuffix("\n")
    if syntax == "diff":
        return _diff_lines(text, width, margin, names)
    if syntax == "text":
        return wrap([(PLAIN, text)], width, margin, margin)
    # In a command, a line break starts another one, so it must not look like the edge of the screen.
    carried = [(DIM, "↳ ".rjust(width_of(margin)))]
    return wrap(Code(syntax).colour(text), width, margin, margin, exact=True, carried=carried)


def _diff_lines(diff: str, width: int, margin: Line, names: bool) -> Iterator[Line]:
    old = new = old_left = new_left = hunks = files = 0
    before = ""
    for row in _REPEATED_NAME.sub("", diff).split("\n"):
        # The counts tell a removed line that starts with "--" from a file's heading.
        if (old_left > 0 or new_left > 0) and row[:1] in " +-":
            sign = row[:1] or " "
            style = {"+": GOOD, "-": BAD}.get(sign, PLAIN)
            gutter = [*margin, (DIM, f"{old if sign == '-' else new:>4} "), (style, f"{sign} ")]
            yield from wrap([(style, row[1:])], width, gutter, [*margin, (PLAIN, " " * 7)], exact=True)
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
        elif hunk := _HUNK.match(row):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            if (hunks := hunks + 1) > 1:
                yield [*margin, (DIM, "   ⋮")]
        elif row.startswith("--- "):
            before = row[4:]
        elif row.startswith("+++ "):
            hunks, gone = 0, row[4:] == "/dev/null"
            name = (before if gone else row[4:]).rstrip("\t").removeprefix("a/" if gone else "b/")
            note = " (deleted)" if gone else " (new)" if before == "/dev/null" else ""
            if names:
                yield from [BLANK] * bool(files)
                files += 1
                yield from wrap([(BOLD, name), (DIM, note)], width, margin)
        elif not row.startswith("index "):
            yield from wrap([(DIM, row)], width, margin)


@functools.cache
def _style(kind: str) -> str:
    return _STYLES.get(kind) or (_style(kind.rpartition(".")[0]) if kind else PLAIN)


@functools.lru_cache(64)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_all_lexers, get_lexer_by_name

    # Asking for an unknown name would scan every installed package for plug-ins.
    known = any(language.lower() in aliases for _, aliases, _, _ in get_all_lexers(plugins=False))
    return get_lexer_by_name(language) if known else None
