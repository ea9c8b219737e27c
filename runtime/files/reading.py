"""A page of a file, with line numbers."""

import hashlib
import io
import os
from pathlib import Path
from typing import BinaryIO

from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.lookalikes import SHOWN_CR
from ivralo.runtime.files.notebooks import as_cells
from ivralo.runtime.files.text import Shown, blocks, is_legacy, require_text
from ivralo.runtime.opening import open_file
from ivralo.runtime.text import NOTE_CHARS, count

LARGEST_EDIT = 16 << 20
LONGEST_SHORT = 8 << 10
NOTEBOOK = "[A notebook, shown as cells. edit_file changes text within one cell's source.]"


@frozen
class Page(Shown):
    first: int
    last: int
    """The last line that it shows whole."""
    at_end: bool
    digest: str
    """Of the whole file; empty if that is too large to edit."""


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest_in_pieces(file: BinaryIO) -> str:
    """`hashlib.file_digest` would take a buffer of 256 KiB in each thread, however small the file."""
    file.seek(0)
    digest = hashlib.sha256()
    while piece := file.read(1 << 14):
        digest.update(piece)
    return digest.hexdigest()


def short_content(place: Path) -> bytes | None:
    """All of a file that is so short that handing it to a thread would cost more than showing it."""
    if _is_notebook(place):
        return None
    with open_file(place) as file:
        return data if len(data := file.read(LONGEST_SHORT + 1)) <= LONGEST_SHORT else None


def _is_notebook(place: Path) -> bool:
    return place.suffix.lower() == ".ipynb"


def read_page(place: Path, name: str, first: int, limit: int, max_chars: int, content: bytes | None = None) -> Page:
    """It needs a Trio thread, unless it is given the file's `short_content`."""
    with open_file(place) if content is None else io.BytesIO(content) as file:
        require_text(file.read(8192), name)
        # The digest comes first, so a change in between leaves the reader with a stale one, never a newer one.
        editable = content is not None or os.fstat(file.fileno()).st_size <= LARGEST_EDIT
        digest = _digest_in_pieces(file) if editable else ""
        file.seek(0)
        cells = as_cells(file) if _is_notebook(place) else None
        source = file if cells is None else io.BytesIO(cells.encode(errors="replace"))
        source.seek(0)
        lines, at_end = _numbered_lines(source, name, first, limit, max_chars - NOTE_CHARS)
    text, last = "\n".join(lines), first + len(lines) - 1
    if len(text) > max_chars - NOTE_CHARS:
        note = f"Line {first} is cut. Use search_files to see a part of it, or offset={first + 1} to go on."
        return Page(
            f"{text[: max_chars - NOTE_CHARS]}\n[{note}]", f"part of line {first}", first, first - 1, False, digest
        )
    if not at_end:
        text += f"\n[More lines follow. Go on with offset={last + 1}.]"
    notes = _notes(text, place) if cells is None else [NOTEBOOK]
    text = "\n".join([text.replace("\r", SHOWN_CR), *notes]) if text else ""
    summary = count(last, "line") if first == 1 and at_end else f"lines {first}-{last}"
    return Page(text or "[The file is empty.]", summary, first, last, at_end, digest, own_lines=tuple(notes))


def _notes(text: str, place: Path) -> list[str]:
    """Notes on what the lines do not show."""
    notes = {
        "[Not UTF-8: each \ufffd stands for other bytes.]": is_legacy(place, text),
        f"[{SHOWN_CR} stands for a CR.]": "\r" in text,
    }
    return [note for note, applies in notes.items() if applies]


def _numbered_lines(file: BinaryIO, name: str, first: int, limit: int, max_chars: int) -> tuple[list[str], bool]:
    """The lines from `first`, and whether they reach the end. Only a lone line may exceed `max_chars`."""
    shown: list[str] = []
    passed, unfinished = 0, False
    for block in blocks(file):
        ends, unfinished = block.count("\n"), not block.endswith("\n")
        if block and passed + ends + unfinished >= first:
            skip = max(first - passed - 1, 0)
            for number, line in enumerate(block.removesuffix("\n").split("\n")[skip:], passed + skip + 1):
                row = f"{number}\t{line}"
                max_chars -= len(row) + 1
                if len(shown) == limit or (max_chars < 0 and shown) or number < first + len(shown):
                    return shown, False
                shown.append(row)
        passed += ends
    if not shown and first > 1:
        raise Problem(f"{name} has only {count(passed + unfinished, 'line')}: give a smaller offset")
    return shown, True
