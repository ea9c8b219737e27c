"""Files that are whole only together: a SQLite database and its journals, and those of a git directory."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_file

_ENDINGS = ("wal", "shm", "journal")


def database_of(name: str) -> str:
    """The file that this one goes with, if it is named as a journal: `dev.db` for `dev.db-wal`."""
    start, _, ending = name.rpartition("-")
    return start if ending in _ENDINGS else ""


def with_journals(names: Iterable[str]) -> set[str]:
    """These names, and all that would go with them if they were of databases."""
    mains = {database_of(name) or name for name in names}
    return mains | {f"{main}-{ending}" for main in mains for ending in _ENDINGS}


def stray_journals(top: Path, names: Iterable[str]) -> set[str]:
    """The journals among these whose database is not. Beside another version of that, one would corrupt it."""
    found, among = set(), set(names)
    for name in (name for name in among if (main := database_of(name)) and main not in among):
        with suppress(OSError, Problem), open_file(top / database_of(name)) as file:
            found.update([name] * (file.read(15) in (b"SQLite format 3", b"")))
    return found


def unit_of(name: str) -> str:
    """The same for all files that must be written together or not at all."""
    folder, git, _ = f"{name}/".partition("/.git/")
    return f"{folder}/.git" if git else database_of(name) or name


def together_with(names: Iterable[str], among: Iterable[str]) -> set[str]:
    units = set(map(unit_of, names))
    return {name for name in among if unit_of(name) in units}
