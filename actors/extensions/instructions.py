"""AGENTS.md and its like, with the files that they import."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from ivralo.actors.extensions.discovery import Complain, Place, loading
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.mentions import marked_in_prose
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.git.checkout import names_git
from ivralo.runtime.text import clip, encodable

LONGEST = 32_000
MOST_IMPORTED = 64_000
"""Characters, for one file with all that it leads to."""
MOST_IMPORTS = 100
DEEPEST = 5


@frozen
class Instructions:
    place: Place
    text: str
    """With its imports below it."""
    imports: tuple[Path, ...]


def read_instructions(choices: list[Place], complain: Complain, seen: set[Path]) -> Instructions | None:
    """The first that has any text. `seen` holds the files that the agent has already, and it grows."""
    for place in choices:
        with loading(place, complain):
            if (real := place.real()) in seen:
                return None
            if text := _text(place, complain):
                seen.add(real)
                imports = dict(_imports(place, text, complain, seen))
                parts = (f"--- {_name(place, path)} ---\n{imported}" for path, imported in imports.items())
                return Instructions(place, encodable("\n\n".join([text, *parts])), tuple(imports))
    return None


def _text(place: Place, complain: Complain) -> str:
    text = place.read().replace("\r\n", "\n").strip()
    if len(text) > LONGEST:
        complain(f"{place.path} is over {LONGEST:,} characters, so agents get its start and end")
    return clip(text, LONGEST, f"read {place.path}")


def _imports(first: Place, text: str, complain: Complain, seen: set[Path]) -> Iterator[tuple[Path, str]]:
    """Nearest first. A word after an `@` that names no file is only text."""
    waiting, room = [(first, text, 1)], MOST_IMPORTED
    for importer, text, depth in waiting:
        for _, path in marked_in_prose(text, importer.path.parent):
            place = importer.at(Path(os.path.normpath(path)))
            if (real := Path(os.path.realpath(place.path))) in seen or real.is_dir():
                continue
            seen.add(real)
            with loading(place, complain):
                _require_importable(place, real, importer)
                if depth > DEEPEST or len(waiting) > MOST_IMPORTS or len(found := _text(place, complain)) > room:
                    raise Problem(
                        f"{first.path} may import {MOST_IMPORTS} files, {MOST_IMPORTED:,} characters in all, "
                        f"{DEEPEST} levels deep: name it without the @, and agents read it when they need it"
                    )
                room -= len(found)
                waiting.append((place, found, depth + 1))
                yield place.path, found


def _require_importable(place: Place, real: Path, importer: Place) -> None:
    if top := place.repository:
        if not real.is_relative_to(top) or real.is_relative_to(place.home):
            raise Problem(f"{importer.path} imports it, but a repository's imports stay inside it")
        if names_git(real.relative_to(top)) or looks_secret(real) or looks_secret(place.path):
            raise Problem(f"{importer.path} imports it, but it is git's data or a secrets file")


def _name(first: Place, path: Path) -> str:
    return re.sub(r"\s", " ", os.path.relpath(path, first.repository) if first.repository else str(path))
