"""Code in colour."""

import functools
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from ivralo.ui.terminal.lines import BAD, DIM, GOOD, PLAIN, Line, width_of, wrap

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


def code_lines(text: str, syntax: str, width: int, margin: Line) -> Iterator[Line]:
    if syntax == "text":
        return wrap([(PLAIN, text)], width, margin, margin)
    # In a command, a line break starts another one, so it must not look like the edge of the screen.
    carried = [(DIM, "↳ ".rjust(width_of(margin)))]
    return wrap(Code(syntax).colour(text), width, margin, margin, exact=True, carried=carried)


@functools.cache
def _style(kind: str) -> str:
    return _STYLES.get(kind) or (_style(kind.rpartition(".")[0]) if kind else PLAIN)


@functools.lru_cache(64)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_all_lexers, get_lexer_by_name

    # Asking for an unknown name would scan every installed package for plug-ins.
    known = any(language.lower() in aliases for _, aliases, _, _ in get_all_lexers(plugins=False))
    return get_lexer_by_name(language) if known else None


@functools.lru_cache(256)
def language_of(file: str) -> str:
    """Empty if its name tells none."""
    from pygments.lexers import get_all_lexers

    name = file.rpartition("/")[2]
    found = [
        aliases[0]
        for _, aliases, globs, _ in get_all_lexers(plugins=False)
        if aliases and any(fnmatchcase(name, glob) for glob in globs)
    ]
    return str(min(found, key=len, default=""))
