"""Lines that match a pattern, over many files."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import trio
from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.patterns import LinePattern
from ivralo.runtime.files.secrets import holds_secret
from ivralo.runtime.files.text import Shown, blocks, require_text
from ivralo.runtime.opening import open_file
from ivralo.runtime.text import NOTE_CHARS, count, excerpt

_MOST_MATCHES = 200
_WIDTH = 300
_SECONDS = 30
_HINT_ROOM = 1500
_SEARCHED_TWICE = 1000
_NAMED = 15


@frozen
class Found(Shown):
    lines: int
    """How many matching lines are shown."""
    complete: bool
    """False if the search stopped early, or was not given every file."""


def search(
    source: str, folder: Path, files: Mapping[str, bool], prefix: str, max_chars: int, cut: bool = False
) -> Found:
    """Find the matching lines of `files`, and say what was not searched.

    `files` maps each path from `folder` to whether it may be shown even if it looks like a secret. `cut` says that
    the folder has more.
    """
    pattern = LinePattern(source)
    rows: list[str] = []
    found: set[str] = set()
    skipped: list[str] = []
    notes = [pattern.note] if pattern.note else []
    gaps = ["[The folder has too many files, and some were not searched. Narrow the path.]"] if cut else []
    max_chars -= 2 * NOTE_CHARS
    try:
        for name, number, text in _matches(pattern, folder, files, skipped):
            row = f"{prefix}{name}:{number}: {text}"
            if (max_chars := max_chars - len(row) - 1) < 0 or len(rows) == _MOST_MATCHES:
                gaps.append("[More matches are left out. Narrow the pattern or the path.]")
                break
            rows.append(row)
            found.add(name)
    except TimeoutError:
        gaps.append(f"[Stopped after {_SECONDS} s, with the rest not searched. Narrow the path.]")
    if skipped:
        notes.append(f"[Not searched, as binary, UTF-16, secret or unreadable: {count(len(skipped), 'file')}.]")
    if rows:
        lines = rows
        summary = f"{'at least ' if gaps else ''}{count(len(rows), 'line')} in {count(len(found), 'file')}"
    elif gaps:
        lines, summary = ["The search did not finish, so it does not show that the text is absent."], "did not finish"
    else:
        searched = count(len(files) - len(skipped), "file")
        lines = [f"No matches in {searched}. An ignored file is searched only when it is the path."]
        summary = "no matches"
    return Found("\n".join(lines + gaps + notes), summary, len(rows), not gaps)


def near_misses(source: str, folder: Path, files: Mapping[str, bool], prefix: str, max_chars: int) -> str:
    """Where to go on after a search found nothing, so that the next one need not be another guess."""
    words = [word.lower() for word in re.findall(r"[A-Za-z]{4,30}", re.sub(r"\\.", " ", source))][:20]
    names = [name for name in files if any(word in name.lower() for word in words)]
    hints = []
    if names or len(files) <= _NAMED:
        title = "Files with such a name" if names else "The files are"
        hints.append(f"{title}: {excerpt(', '.join(prefix + name for name in sorted(names or files)[:_NAMED]), 600)}")
    if words and words != [source] and len(files) <= _SEARCHED_TWICE:
        loose = search("|".join(words), folder, files, prefix, _HINT_ROOM)
        if loose.lines:
            hints.append(f"Lines with one of its words, in any letter case:\n{loose.text}")
    text = "".join(f"\n{hint}" for hint in hints)
    return text if files and len(text) < max_chars - NOTE_CHARS else ""


def _matches(
    pattern: LinePattern, folder: Path, files: Mapping[str, bool], skipped: list[str]
) -> Iterator[tuple[str, int, str]]:
    deadline = time.monotonic() + _SECONDS

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    for name in sorted(files):
        trio.from_thread.check_cancelled()
        check_time()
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
                check_time()
                lines = block.removesuffix("\n").split("\n") if pattern.may_match(block) else ()
                for number, line in enumerate(lines, start):
                    # A slow pattern can take minutes over one block.
                    check_time()
                    if number > last and (column := pattern.column(line)) is not None:
                        last = number
                        yield name, number, excerpt(line, _WIDTH, column)
                start += block.count("\n")
