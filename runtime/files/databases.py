"""A SQLite database and its journals are whole only together."""

from collections.abc import Iterable

_ENDINGS = ("wal", "shm", "journal")


def database_of(name: str) -> str:
    """The file that this one goes with, if it is named as a journal: `dev.db` for `dev.db-wal`."""
    start, _, ending = name.rpartition("-")
    return start if ending in _ENDINGS else ""


def with_journals(names: Iterable[str]) -> set[str]:
    """These names, and all that would go with them if they were of databases."""
    mains = {database_of(name) or name for name in names}
    return mains | {f"{main}-{ending}" for main in mains for ending in _ENDINGS}
