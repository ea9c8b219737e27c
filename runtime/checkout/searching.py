"""Lines that match a pattern, over many files."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import trio

from ivralo.runtime.checkout.opening import open_file
from ivralo.runtime.checkout.patterns import LinePattern
from ivralo.runtime.checkout.secrets import holds_secret
from ivralo.runtime.checkout.text import NOTE_ROOM, Shown, blocks, excerpt, require_text
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import count

NO_MATCHES = "no matches"

_MOST_MATCHES = 200
_WIDTH = 300
_SECONDS = 30
_HINT_ROOM = 1500
_SEARCHED_TWICE = 1000
_NAMED = 15


def search(source: str, folder: Path, files: Mapping[str, bool], prefix: str, room: int) -> Shown:
    """`files` maps each path from `folder` to whether it may be shown even if it looks like a secret."""
    pattern = LinePattern(source)
    rows: list[str] = []
    found: set[str] = set()
    skipped: list[str] = []
    notes = [pattern.note] if pattern.note else []
    room -= 2 * NOTE_ROOM
    try:
        for name, number, text in _matches(pattern, folder, files, skipped):
            row = f"{prefix}{name}:{number}: {text}"
            if (room := room - len(row) - 1) < 0 or len(rows) == _MOST_MATCHES:
                notes.append("[More matches are left out. Narrow the pattern or the path.]")
                break
            rows.append(row)
            found.add(name)
    except TimeoutError:
        notes.append(f"[Stopped after {_SECONDS} s, with the rest not searched. Narrow the path.]")
    if skipped:
        notes.append(f"[Not searched, as binary, UTF-16, secret or unreadable: {count(len(skipped), 'file')}.]")
    if not rows:
        searched = count(len(files) - len(skipped), "file")
        nothing = f"No matches in {searched}. An ignored file is searched only when it is the path."
        return Shown("\n".join([nothing, *notes]), NO_MATCHES)
    summary = f"{count(len(rows), 'line')} in {count(len(found), 'file')}"
    return Shown("\n".join(rows + notes), summary)


def near_misses(source: str, folder: Path, files: Mapping[str, bool], prefix: str, room: int) -> str:
    """Where to go on after a search found nothing, so that the next one need not be another guess."""
    words = [word.lower() for word in re.findall(r"[A-Za-z]{4,30}", re.sub(r"\\.", " ", source))][:20]
    names = [name for name in files if any(word in name.lower() for word in words)]
    hints = []
    if names or len(files) <= _NAMED:
        title = "Files with such a name" if names else "The files are"
        hints.append(f"{title}: {excerpt(', '.join(prefix + name for name in sorted(names or files)[:_NAMED]), 600)}")
    if words and words != [source] and len(files) <= _SEARCHED_TWICE:
        loose = search("|".join(words), folder, files, prefix, _HINT_ROOM)
        if loose.summary != NO_MATCHES:
            hints.append(f"Lines with one of its words, in any letter case:\n{loose.text}")
    text = "".join(f"\n{hint}" for hint in hints)
    return text if files and len(text) < room - NOTE_ROOM else ""


def _matches(
    pattern: LinePattern, folder: Path, files: Mapping[str, bool], skipped: list[str]
) -> Iterator[tuple[str, int, str]]:
    deadline = time.monotonic() + _SECONDS
    for name in sorted(files):
        trio.from_thread.check_cancelled()
        with ExitStack() as stack:
            try:
                file = stack.enter_context(open_file(place := folder / name))
                require_text(head := file.read(8192), name)
                searchable = files[name] or not holds_secret(place, head)
            except (OSError, Problem):
                searchable = False
            if not searchable:
                skipped.append(name)
                continue
            file.seek(0)
            start, last = 1, 0
            for block in blocks(file):
                for index, line, column in pattern.matches(block):
                    if start + index > last:
                        last = start + index
                        yield name, last, excerpt(line, _WIDTH, column)
                start += block.count("\n")
                if time.monotonic() > deadline:
                    raise TimeoutError
