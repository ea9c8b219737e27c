"""Runs and their events in SQLite, safe for several processes at once."""

import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ivralo.runtime.errors import Problem

SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, workspace TEXT NOT NULL, title TEXT NOT NULL, used REAL NOT NULL);
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, session TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS runs_by_session ON runs (session);
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, run TEXT NOT NULL, kind TEXT NOT NULL, at REAL NOT NULL, body TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS events_by_run ON events (run, kind);
PRAGMA user_version = 1;
"""


class StoreProblem(Problem):
    pass


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors():
            self._db = sqlite3.connect(path, isolation_level=None, timeout=30)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + SCHEMA)

    def close(self) -> None:
        self._db.close()

    def new_run(self, session: str | None) -> str:
        with self._errors():
            while True:
                run = secrets.token_hex(3)
                if self._db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?)", (run, session or run)).rowcount:
                    return run

    def touch(self, session: str, workspace: str, title: str) -> None:
        with self._errors():
            self._db.execute(
                "INSERT INTO sessions VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET used = excluded.used",
                (session, workspace, title, time.time()),
            )

    def latest(self, workspace: str) -> str | None:
        with self._errors():
            query = "SELECT id FROM sessions WHERE workspace = ? ORDER BY used DESC"
            return next((row[0] for row in self._db.execute(query, (workspace,))), None)

    def append(self, run: str, kind: str, body: str) -> None:
        with self._errors():
            self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (run, kind, time.time(), body))

    def runs(self, session: str) -> list[str]:
        with self._errors():
            return [
                row[0] for row in self._db.execute("SELECT id FROM runs WHERE session = ? ORDER BY rowid", (session,))
            ]

    def events(self, run: str, kinds: Sequence[str] = ()) -> list[tuple[str, str]]:
        only = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        with self._errors():
            return self._db.execute(
                f"SELECT kind, body FROM events WHERE run = ? {only} ORDER BY id", (run, *kinds)
            ).fetchall()

    def seconds_in_last(self, run: str, kind: str) -> float:
        query = "SELECT max(at) - max(CASE WHEN kind = ? THEN at END) FROM events WHERE run = ?"
        with self._errors():
            return float(self._db.execute(query, (kind, run)).fetchone()[0] or 0)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreProblem(f"cannot use the store {self.path}: {error}") from None
