"""Markdown with front matter, as people write it.

Much of that is not valid YAML: a description holds a colon, or runs on over lines that are not indented. So the front
matter is cut into entries at its keys, an entry is read only when it is asked for, and only one that is more than
plain, quoted or block text goes to a YAML parser. A flaw under a key that nobody reads costs nothing, and
most launches never import the parser.
"""

import os
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress

from attrs import frozen

from ivralo.runtime.errors import Problem

MOST_FRONT = 32_000
MOST_NESTING = 200

_OPENING = re.compile(r"(?:[\s\ufeff\u200b]|<!--(?s:.*?)-->)*+---[^\S\n]*\n")
_CLOSING = re.compile(r"^-{3,}[^\S\n]*$", re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z_][\w .-]{0,60})["']?[^\S\n]{0,60}[:=]""")
_LOOSE_KEY = re.compile(r"\W{0,60}+(\w[\w-]{0,60}(?: (?:tools|only|mode|model invocation)\b)?)(\W*)(.*)", re.IGNORECASE)
_INLINE_KEY = re.compile(r"""(?<![\w-])([\w-]{1,60})["']?[:=](?=(.{0,300}))""")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_WRAPPERS = ("'", '"', "|", ">")
_SIMPLY_WRAPPED = re.compile(r"""[|>][-+1-9]{0,2} *(?:\n|\Z)(.*)|"([^"\\]*)"|'([^']*)'""", re.DOTALL)
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def plain(name: str) -> str:
    """A name without its letter case and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def resembles(name: str, meant: str) -> bool:
    """Whether `name` is `meant`, or a slip away from it. A longer word allows more slips."""
    return _within(name, meant, min(1 + len(meant) // 10, 3))


def _within(one: str, other: str, slips: int) -> bool:
    """A slip adds, drops or changes a letter, or swaps two."""
    if one == other or not slips or abs(len(one) - len(other)) > slips:
        return one == other
    same = len(os.path.commonprefix([one, other]))  # noqa: RUF071
    one, other = one[same:], other[same:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:]), (one[1::-1] + one[2:], other)]
    return any(_within(*rest, slips - 1) for rest in rests)


def is_truth(text: str) -> bool:
    return plain(_COMMENT.sub("", text)) in _TRUTHS


@frozen
class Document:
    """Keys are asked for in their `plain` form. Each reader raises `Problem` rather than guess."""

    entries: dict[str, list[str]]
    body: str

    def without(self, key: str) -> "Document":
        return Document({name: values for name, values in self.entries.items() if name != key}, self.body)

    def prose(self, key: str) -> str:
        """Free text as one line. Quotes that do not pair up, or a `#`, are part of it."""
        text = self._raw(key) or ""
        with suppress(Problem):
            text = _unwrapped(key, text)
        # An escape can stand for half of a character, which no request could carry.
        return " ".join(text.split()).encode(errors="replace").decode()

    def word(self, key: str) -> str:
        """A short value, such as a name."""
        raw = self._raw(key) or ""
        text = _unwrapped(key, raw if raw.lstrip().startswith(_WRAPPERS) else _COMMENT.sub("", raw))
        if len(text) > 200 or not text.isprintable():
            raise Problem(f"{key} must be one short line of text")
        return text

    def flag(self, key: str) -> bool:
        return _truth(key, self.word(key) or "false")

    def names(self, key: str) -> dict[str, bool] | None:
        """A list in any spelling, or a table of switches."""
        if (raw := self._raw(key)) is None:
            return None
        if "\n" not in raw.rstrip() and not raw.lstrip().startswith("{"):
            return dict.fromkeys(_split(key, _COMMENT.sub("", raw)), True)
        value = _yaml(key, raw)
        if isinstance(value, dict):
            return {name: _truth(key, switch) for names, switch in value.items() for name in _split(key, names)}
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise Problem(f"{key} must be a list of names: put quotes around one that holds a colon and a space")
        # YAML cuts `[Bash(a, b)]` at its comma too.
        return dict.fromkeys(_split(key, ", ".join(map(str, items))), True)

    def table(self, key: str) -> object:
        """Texts, lists and tables at any depth. None if the key is absent."""
        return None if (raw := self._raw(key)) is None else _yaml(key, raw)

    def check_restriction(self, key: str, fits: Callable[[str], bool], known: tuple[str, ...] = ()) -> None:
        """Refuse a restriction that is mistyped or out of place, since a missing one allows everything.

        `key` is spelled as in the manual. `fits` tells its values from prose. Keys in `known` are no slips.
        """
        meant = plain(key)
        for name in self.entries:
            if name not in (meant, *known) and resembles(name, meant):
                raise Problem(f"its key {name!r} is not known: write {key}, or remove the line")
        for name, mark, value, flaw in self._strays():
            if resembles(name, meant) and (fits(value) or (name == meant not in self.entries and mark == ":")):
                raise Problem(flaw.format(key))

    def _strays(self) -> Iterator[tuple[str, str, str, str]]:
        """What could be an entry and is none: its key, the mark after it, its value, and what is wrong."""
        for first, *lines in (value.split("\n") for values in self.entries.values() for value in values):
            for found in _INLINE_KEY.finditer(_COMMENT.sub("", first)):
                yield plain(found[1]), "", found[2], "{} is inside another key's line: give it a line of its own"
            for line, name, mark, value in _loose_entries(lines):
                indented = "{} is indented under another key: start it at the left margin"
                yield name, mark, value, indented if line[0] == " " else "{0} cannot be read: write it as `{0}: ...`"
        # What is fenced is an example, unless the fence is around the front matter itself.
        text = self.body if not self.entries and self.body.startswith("```") else "".join(self.body.split("```")[::2])
        above, _, below = text.rpartition("\n---")
        flaw = "a line of --- ends the front matter before {}: move it up, or remove that line"
        if not self.entries:
            flaw = "{} is outside the front matter: start the file with a line of ---, the keys, and another ---"
        for part in (above, below):
            for line, name, mark, value in _loose_entries(part.split("\n")):
                # In a body, `Tools:` is a heading.
                if mark in (":", "=") and (line.lstrip()[0].islower() or (not self.entries and is_truth(value))):
                    yield name, mark * (part is above), value, flaw

    def _raw(self, key: str) -> str | None:
        values = self.entries.get(key, [])
        if len(values) > 1:
            raise Problem(f"{key} is given {len(values)} times: keep one")
        return values[0] if values else None


def parse(text: str) -> Document:
    """A text without front matter has no entries."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not (opening := _OPENING.match(text)):
        return Document({}, text.strip())
    first = text.count("\n", 0, opening.end()) + 1
    if not (closing := _CLOSING.search(text, opening.end(), opening.end() + MOST_FRONT)):
        raise Problem(
            f"its front matter, from line {first - 1}, does not end within {MOST_FRONT:,} characters: "
            "close it with a line of ---"
        )
    lines = textwrap.dedent(text[opening.end() : closing.start()].expandtabs(2).replace("\xa0", " ")).split("\n")
    pieces: list[tuple[str, list[str]]] = []
    for number, line in enumerate(lines, first):
        if line.lstrip().startswith("\x1b"):
            raise Problem(f"its front matter holds a terminal's colour codes, which could hide a key: {line!r:.60}")
        if key := _KEY.match(line):
            pieces.append((plain(key[1]), [line[key.end() :]]))
        elif pieces and not line.startswith("#"):
            pieces[-1][1].append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            raise Problem(
                f"its front matter must start with a line such as `name: ...`, not {line!r:.60} (line {number})"
            )
    entries: dict[str, list[str]] = {}
    for name, piece in pieces:
        entries.setdefault(name, []).append("\n".join(piece))
    return Document(entries, text[closing.end() :].strip())


def _loose_entries(lines: list[str]) -> Iterator[tuple[str, str, str, str]]:
    """Each line with its first word, the mark after that, and the rest, or else the next line."""
    for line, after in zip(lines, [*lines[1:], ""], strict=False):
        if not line.lstrip().startswith("#") and (found := _LOOSE_KEY.match(line)):
            yield line, plain(found[1]), found[2].strip(" \"'")[:1], found[3] or after


def _unwrapped(key: str, raw: str) -> str:
    """Text without the quotes or the block mark around it."""
    if not (text := raw.strip()).startswith(_WRAPPERS):
        return text
    if simple := _SIMPLY_WRAPPED.fullmatch(text):
        return "".join(simple.groups("")).strip()
    return str(_yaml(key, raw)).strip()


def _yaml(key: str, raw: str) -> object:
    """Texts, lists and tables only: no value turns into a number, a date or an object."""
    import yaml

    # The quick parser has no limit on depth, and would overflow the stack.
    quick = hasattr(yaml, "CBaseLoader") and len(re.findall(r"[\[{]|[-?:]\s", raw)) <= MOST_NESTING
    try:
        return yaml.load(f"value: {raw}\n", yaml.CBaseLoader if quick else yaml.BaseLoader)["value"]
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        why = getattr(error, "problem", None) or "it cannot be parsed"
        raise Problem(f"{key} is not valid YAML ({why}): check its quotes, brackets and indentation") from None


def _truth(key: str, value: object) -> bool:
    if not isinstance(value, str) or value.casefold() not in _TRUTHS:
        raise Problem(f"{key} takes true or false")
    return _TRUTHS[value.casefold()]


def _split(key: str, text: str) -> list[str]:
    """Cut at commas and line ends, but never inside parentheses, as in `Bash(git add, git commit)`."""
    items, start, depth = [], 0, 0
    for mark in re.finditer(r"[(),;\n]|\Z", text):
        if (depth := depth + (mark[0] == "(") - (mark[0] == ")")) < 0:
            break
        if depth == 0 and mark[0] != ")":
            items.append(text[start : mark.start()])
            start = mark.end()
    if depth:
        raise Problem(f"{key} has a parenthesis without its partner")
    return [name for item in items if (name := " ".join(item.split()).strip(" []'\"`‘’“”"))]
