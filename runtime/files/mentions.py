"""The files that a message names: after an `@`, or as a terminal pastes a file that is dropped on it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from attrs import frozen

_MOST_SCANNED = 100_000
_PATH = re.compile(
    r"""(?<![^\s(,])(?P<at>@?)(?:'(?P<single>[^'\n]{1,1024})'|"(?P<double>[^"\n]{1,1024})"|(?P<bare>(?:\\.|(?!,@)\S)+))"""
)
_CODE = re.compile(r"^ *(```|~~~).*?(^ *\1|\Z)|`[^`\n]*`", re.MULTILINE | re.DOTALL)


@frozen
class Mention:
    name: str
    place: Path
    marked: bool
    """It stood after an `@`."""


def mentions_in(text: str, folder: Path) -> list[Mention]:
    """The files and folders that the text names and that exist, each once."""
    found: dict[Path, Mention] = {}
    for marked, name in _candidates(text[:_MOST_SCANNED]):
        if not (marked or name.startswith(("/", "~/"))) or "\0" in name:
            continue
        for meant in name, name.rstrip(".,;:!?)"):
            if meant and os.path.exists(place := folder / os.path.expanduser(meant)):
                found.setdefault(place, Mention(meant, place, marked))
                break
    return list(found.values())


def _candidates(text: str) -> Iterator[tuple[bool, str]]:
    for match in _PATH.finditer(text):
        name = match["single"] or match["double"] or re.sub(r"\\(.)", r"\1", match["bare"])
        yield bool(match["at"]), unquote(name.removeprefix("file://")) if name.startswith("file:///") else name
    # Some terminals paste a path with its spaces as they are.
    yield from ((False, line.strip()) for line in text.splitlines() if " " in line.strip())


def marked_in_prose(markdown: str, folder: Path) -> list[tuple[str, Path]]:
    """The name and place of each `@path` outside code."""
    if "@" not in markdown:
        return []
    # Emphasis and links may stand around one.
    prose = re.sub(r"[*\[\]]", " ", _CODE.sub(" ", markdown))
    return [(one.name, one.place) for one in mentions_in(prose, folder) if one.marked]
