"""Changing a text file while keeping its encoding, byte order mark, line ends and mode."""

import codecs
import io
import os
import re
from bisect import bisect_left
from itertools import compress, count
from operator import ne
from pathlib import Path

from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.definitions import redefinitions
from ivralo.runtime.files.matching import Replacement, locate, locate_all
from ivralo.runtime.files.reading import LARGEST_EDIT
from ivralo.runtime.files.text import require_text
from ivralo.runtime.objects.snapshots import Snapshots, version_of
from ivralo.runtime.opening import open_file

_UNDECODED = re.compile("[\udc80-\udcff]")
_TOO_LARGE = f"file tools change files of up to {LARGEST_EDIT >> 20} MB. Use a command"


@frozen
class Original:
    data: bytes
    mode: int


def load(place: Path, name: str) -> Original | None:
    try:
        with open_file(place) as file:
            status = os.fstat(file.fileno())
            if status.st_size > LARGEST_EDIT:
                raise Problem(f"{name} is too large: {_TOO_LARGE}")
            data = file.read(status.st_size + 1)
    except FileNotFoundError:
        return None
    except IsADirectoryError:
        raise Problem(f"{name} is a folder: give the path of a file") from None
    except NotADirectoryError:
        raise Problem(f"{name} cannot exist, because one of its folders is a file: give another path") from None
    require_text(data, name)
    if not os.access(place, os.W_OK):
        raise Problem(f"{name} is read-only: its owner must make it writable first")
    return Original(data, status.st_mode)


def replaced(data: bytes, old: str | None, new: str, everywhere: bool = False) -> bytes:
    """`data` with `new` in place of the quote `old`, or of everything if that is None.

    With an empty quote, the definitions in `new` replace those of the same names.
    """
    if len(new) > LARGEST_EDIT:
        raise Problem(f"the new text is too large: {_TOO_LARGE}")
    if re.search("[\ud800-\udfff]", new):
        raise Problem("the new text holds half of a surrogate pair: write the character itself")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    raw = data[len(mark) :].decode(errors="surrogateescape")
    if not raw:
        return mark + new.encode()
    # The text as the model was shown it.
    seen = _UNDECODED.sub("\ufffd", raw.replace("\r\n", "\n"))
    new = new.replace("\r\n", "\n").removeprefix("\ufeff" if mark else "")
    if old is None:
        changes = [Replacement(0, len(seen), new)]
    elif not old:
        changes = redefinitions(seen, new)
    else:
        old = old.replace("\r\n", "\n")
        changes = locate_all(seen, old, new) if everywhere else [locate(seen, old, new)]
    if len(changes) * len(new) > 4 * LARGEST_EDIT:
        raise Problem(f"the result is too large: {_TOO_LARGE}")
    changes = [_narrowed(seen, change) for change in changes]
    added = {character for change in changes for character in change.text if not character.isascii()}
    if _UNDECODED.search(raw) and added - set(raw):
        raise Problem("the file is not UTF-8, so only ASCII text can be put in it. Change the ASCII parts alone")
    ending = "\r\n" if 2 * raw.count("\r\n") > raw.count("\n") else "\n"
    # Where each CRLF is in the text as it was seen.
    crlfs = [found.start() - number for number, found in enumerate(re.finditer("\r\n", raw))]
    parts, done = [], 0
    for change in changes:
        parts += [raw[done : change.start + bisect_left(crlfs, change.start)], change.text.replace("\n", ending)]
        done = change.end + bisect_left(crlfs, change.end)
    return mark + ("".join(parts) + raw[done:]).encode(errors="surrogateescape")


def _narrowed(seen: str, change: Replacement) -> Replacement:
    """Without what it leaves the same at either end, so that those bytes are not touched."""
    old, new = seen[change.start : change.end], change.text
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    return Replacement(change.start + head, change.end - tail, new[head : len(new) - tail])


def _alike(one: str, other: str) -> int:
    """How many characters they share at the start."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def save(snapshots: Snapshots, place: Path, original: Original | None, data: bytes) -> tuple[str | None, str]:
    """Write `data` in one step, and give the versions before and after."""
    before = snapshots.store(io.BytesIO(original.data), original.mode) if original else None
    after = snapshots.store(io.BytesIO(data), original.mode if original else None)
    if version_of(place) != before:
        raise Problem(f"{place.name} changed just now, so nothing was written. Read it and try again")
    snapshots.restore(place, after)
    return before, after
