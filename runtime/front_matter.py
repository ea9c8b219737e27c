"""Markdown with front matter, as people write it.

Much of that is not valid YAML: a description holds a colon, or runs on over lines that are not indented. So the front
matter is cut into entries at its keys, an entry is read only when it is asked for, and only one that is more than
plain, quoted or block text goes to a YAML parser. A flaw under a key that nobody reads costs nothing, and
most launches never import the parser.
"""

import re
import textwrap
from contextlib import suppress

from attrs import frozen

from ivralo.runtime.errors import Problem

MOST_FRONT = 32_000
MOST_NESTING = 200

_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^-{3,}[^\S\n]*$", re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z_][\w .-]{0,60})["']?[^\S\n]{0,60}[:=]""")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_WRAPPERS = ("'", '"', "|", ">")
_SIMPLY_WRAPPED = re.compile(r"""[|>][-+1-9]{0,2} *(?:\n|\Z)(.*)|"([^"\\]*)"|'([^']*)'""", re.DOTALL)
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def plain(name: str) -> str:
    """A name without its letter case and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


@frozen
class Document:
    """Keys are asked for in their `plain` form. Each reader raises `Problem` rather than guess."""

    entries: dict[str, list[str]]
    body: str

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

    def keys_holding(self, key: str, word: str) -> list[str]:
        """Of a table, the keys that have this word anywhere below them. `*` if the word stands for the table."""
        if word not in (raw := self._raw(key) or ""):
            return []
        value = _yaml(key, raw)
        return [name for name in value if word in str(value[name])] if isinstance(value, dict) else ["*"]

    def check_not_misplaced(self, key: str) -> None:
        """A missing list can mean everything, so a misplaced one must not pass for missing."""
        if key in self.entries:
            return
        inner = (line for values in self.entries.values() for value in values for line in value.split("\n")[1:])
        if any(_key_of(line) == key for line in inner):
            raise Problem(f"{key} is indented under another key: start it at the left margin")
        # In a body, `Tools:` is a heading, and what is fenced is an example.
        stray = "".join(self.body.split("```")[::2]).rpartition("\n---")[0].split("\n")
        if any(line.lstrip()[:1].islower() and _key_of(line) == key for line in stray):
            raise Problem(f"a line of --- ends the front matter before {key}: remove that line")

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
    if not (closing := _CLOSING.search(text, opening.end(), opening.end() + MOST_FRONT)):
        raise Problem(f"its front matter does not end within {MOST_FRONT:,} characters: close it with a line of ---")
    lines = textwrap.dedent(text[opening.end() : closing.start()].expandtabs(2).replace("\xa0", " ")).split("\n")
    pieces: list[tuple[str, list[str]]] = []
    for line in lines:
        if key := _KEY.match(line):
            pieces.append((plain(key[1]), [line[key.end() :]]))
        elif pieces and not line.startswith("#"):
            pieces[-1][1].append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            raise Problem(f"its front matter must start with a line such as `name: ...`, not {line!r:.60}")
    entries: dict[str, list[str]] = {}
    for name, piece in pieces:
        entries.setdefault(name, []).append("\n".join(piece))
    return Document(entries, text[closing.end() :].strip())


def _key_of(line: str) -> str | None:
    return plain(key[1]) if (key := _KEY.match(line.strip())) else None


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
