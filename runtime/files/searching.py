"""Lines that match a pattern, over many files."""

import re
import time
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import ExitStack
from itertools import starmap
from pathlib import Path

import trio
from attrs import Factory, define, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.patterns import LinePattern
from ivralo.runtime.files.secrets import holds_secret
from ivralo.runtime.files.text import Shown, blocks, is_legacy, require_text
from ivralo.runtime.opening import open_file
from ivralo.runtime.text import NOTE_CHARS, count, excerpt, listed

_MOST_MATCHES = 200
_WIDTH = 300
_SECONDS = 30
_HINT_CHARS = 1500
_SEARCHED_TWICE = 1000
_NAMED = 15


@frozen
class Found(Shown):
    lines: int
    """How many matching lines are shown."""
    complete: bool
    """False if the search stopped early, or was not given every file."""


@define
class _Rows:
    """The lines of a result in grep's form, as many as fit."""

    prefix: str
    chars_left: int
    parted: bool
    """Whether `--` stands between lines that are not neighbours."""
    lines: list[str] = Factory(list)
    files: set[str] = Factory(set)
    matches: int = 0
    _last: tuple[str, int] = ("", 0)

    def add(self, name: str, number: int, text: str, is_match: bool) -> bool:
        """Add a line, or return False if it does not fit."""
        mark = ":" if is_match else "-"
        row = f"{self.prefix}{name}{mark}{number}{mark} {text}"
        if self.parted and self.lines and self._last != (name, number - 1):
            row = f"--\n{row}"
        self.chars_left -= len(row) + 1
        if self.chars_left < 0 or self.matches + is_match > _MOST_MATCHES:
            return False
        self.lines.append(row)
        self.files.add(name)
        self.matches, self._last = self.matches + is_match, (name, number)
        return True


def search(
    source: str,
    folder: Path,
    files: Mapping[str, bool],
    prefix: str,
    max_chars: int,
    cut: bool = False,
    context: int = 0,
    ruled_out: Set[str] = frozenset(),
    by_look: bool = False,
) -> Found:
    """Find the matching lines of `files`, and say what was not searched.

    `files` maps each path from `folder` to whether it may be shown even if it looks like a secret. `cut` says that
    the folder has more. Those in `ruled_out` count as searched.
    """
    pattern = LinePattern(source, by_look)
    rows = _Rows(prefix, max_chars - 2 * NOTE_CHARS, parted=bool(context))
    skipped: list[str] = []
    legacy: set[str] = set()
    notes = [pattern.note] if pattern.note else []
    gaps = ["[The folder has too many files, and some were not searched. Narrow the path.]"] if cut else []
    left = {name: files[name] for name in files.keys() - ruled_out} if ruled_out else files
    try:
        if not all(starmap(rows.add, _matches(pattern, folder, left, skipped, legacy, context))):
            gaps.append("[More matches are left out. Narrow the pattern or the path.]")
    except TimeoutError:
        gaps.append(f"[Stopped after {_SECONDS} s, with the rest not searched. Narrow the path.]")
    if skipped:
        notes.append(f"[Not searched, as binary, UTF-16, secret or unreadable: {count(len(skipped), 'file')}.]")
    if legacy and (not source.isascii() or legacy & rows.files):
        notes.append(f"[Not UTF-8, so only ASCII text is found in: {listed(sorted(legacy), 5)}]")
    if lines := rows.lines:
        summary = f"{'at least ' if gaps else ''}{count(rows.matches, 'line')} in {count(len(rows.files), 'file')}"
    elif gaps:
        lines, summary = ["The search did not finish, so it does not show that the text is absent."], "did not finish"
    else:
        searched = count(len(files) - len(skipped), "file")
        lines = [f"No matches in {searched}. An ignored file or folder is searched only when it is the path."]
        summary = "no matches"
    return Found("\n".join(lines + gaps + notes), summary, rows.matches, not gaps)


def near_misses(source: str, folder: Path, files: Mapping[str, bool], prefix: str, max_chars: int) -> str:
    """Where to go on after a search found nothing, so that the next one need not be another guess."""
    words = [word.lower() for word in re.findall(r"[A-Za-z]{4,30}", re.sub(r"\\.", " ", source))][:20]
    names = list(filter(re.compile("|".join(words), re.IGNORECASE).search, files)) if words else []
    hints = []
    is_worth_it = len(files) <= _SEARCHED_TWICE or not source.isascii()
    if is_worth_it and (similar := search(source, folder, files, prefix, _HINT_CHARS, by_look=True)).lines:
        return f"\nThese lines look like it, with other quotes, spaces, dashes or accents:\n{similar.text}"
    if names or len(files) <= _NAMED:
        title = "Files with such a name" if names else "The files are"
        hints.append(f"{title}: {excerpt(', '.join(prefix + name for name in sorted(names or files)[:_NAMED]), 600)}")
    if words and words != [source] and len(files) <= _SEARCHED_TWICE:
        loose = search("|".join(words), folder, files, prefix, _HINT_CHARS)
        if loose.lines:
            hints.append(f"Lines with one of its words, in any letter case:\n{loose.text}")
    text = "".join(f"\n{hint}" for hint in hints)
    return text if files and len(text) < max_chars - NOTE_CHARS else ""


def _matches(
    pattern: LinePattern, folder: Path, files: Mapping[str, bool], skipped: list[str], legacy: set[str], context: int
) -> Iterator[tuple[str, int, str, bool]]:
    """Each line's file, number and text, and whether it matches or is only within `context` lines of one that does."""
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
            start, last, until, earlier = 1, 0, 0, deque[tuple[int, str]](maxlen=context)
            for block in blocks(file):
                check_time()
                if name not in legacy and is_legacy(place, block):
                    legacy.add(name)
                if until >= start or pattern.may_match(block):
                    for number, line in enumerate(block.removesuffix("\n").split("\n"), start):
                        # A slow pattern can take minutes over one block.
                        check_time()
                        if number > last and (column := pattern.column(line)) is not None:
                            yield from ((name, at, excerpt(text, _WIDTH), False) for at, text in earlier if at > last)
                            last, until = number, number + context
                            yield name, number, excerpt(line, _WIDTH, column), True
                        elif last < number <= until:
                            last = number
                            yield name, number, excerpt(line, _WIDTH), False
                        earlier.append((number, line))
                elif context:
                    earlier.extend(enumerate(block.removesuffix("\n").split("\n"), start))
                start += block.count("\n")
