"""What the readers share: files as blocks of text, and results that fit."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import trio
from attrs import field, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_file
from ivralo.runtime.text import encodable

T = TypeVar("T")

_BLOCK = 1 << 16
_LONGEST_PIECE = 1 << 20
_OVERLAP = 1024


@frozen
class Shown:
    text: str = field(converter=encodable)
    summary: str
    own_lines: tuple[str, ...] = field(default=(), kw_only=True)
    """Headings in `text`, which say nothing of what was read."""


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Run `work`, which must not write, in a thread. A stop returns at once, and ends it at `check_cancelled`."""
    return await trio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)


def require_text(head: bytes, name: str) -> None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Problem(f"{name} is saved as UTF-16, which file tools do not handle: convert it to UTF-8")
    if b"\0" in head[:8192]:
        raise Problem(f"{name} is a binary file, not text")


def blocks(file: BinaryIO, end: float = float("inf")) -> Iterator[str]:
    """Whole lines at a time, ending in LF, through the line that holds the byte before `end`.

    Past a file's first block it needs a Trio thread.
    An enormous line comes in pieces that overlap a little, so that a search finds what lies across a cut.
    """
    start, overlap = file.tell(), b""
    while start < end and (data := file.read(int(min(_BLOCK, end - start)))):
        if start:
            trio.from_thread.check_cancelled()
        if not data.endswith(b"\n"):
            data += file.readline(_LONGEST_PIECE)
        text = (overlap + data).decode("utf-8" if start else "utf-8-sig", "replace")
        start, overlap = start + len(data), b"" if data.endswith(b"\n") else data[-_OVERLAP:]
        yield text.replace("\r\n", "\n") if "\r" in text else text


def holds_text(place: Path, text: bytes) -> bool:
    """Whether a file's first 16 MB hold `text`. False if it cannot be read."""
    with suppress(OSError, Problem), open_file(place) as file:
        return text in file.read(1 << 24)
    return False


def is_legacy(place: Path, text: str) -> bool:
    """Whether `text`, from this file, has replacement characters because the file is not UTF-8."""
    return "\ufffd" in text and not holds_text(place, "\ufffd".encode())
