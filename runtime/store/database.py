"""Runs and their events in SQLite, safe for several processes at once."""

import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from ivralo.runtime.errors import Problem
from ivralo.runtime.store import journal
from ivralo.runtime.store.journal import Journal, Write
from ivralo.runtime.store.migrations import PATIENCE, VERSION, migrate, version_of

DocumentTable = Literal["jobs", "schedules"]
"""A table of JSON documents, by id."""

UNSTORED = 1 << 62
"""Events in the backlog are numbered from here, after all that are stored."""

_WRITES = {
    "runs": "INSERT OR IGNORE INTO runs VALUES (?, ?)",
    "sessions": "INSERT INTO sessions VALUES (?, ?, ?, ?) "
    "ON CONFLICT DO UPDATE SET used = excluded.used, workspace = excluded.workspace",
    "events": "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)",
    "jobs": "UPDATE jobs SET body = ? WHERE id = ?",
    "schedules": "UPDATE schedules SET body = ? WHERE id = ?",
}
"""The writes that can wait in the backlog, by table."""
_CHECKED_WHOLE = 1 << 19
"""Bytes. So that launch stays quick, a larger store is checked whole only once a read has met damage. Until then,
opening checks the pages that writing starts from."""
_NEWEST_PAGES = "SELECT (SELECT max(id) FROM events), (SELECT max(rowid) FROM runs), (SELECT max(rowid) FROM sessions)"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, None)


class StoreProblem(Problem):
    pass


class StoreBusy(StoreProblem):
    """Another process holds the lock."""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.on_write: Callable[[], None] | None = None
        """While this is set, a session's writes never wait: each joins `backlog`, and this is called to `flush` it."""
        self.backlog: deque[Write] = deque()
        """Reads of runs and events see these too."""
        self.journal = Journal(path)
        self._unjournaled = 0
        """How many writes have joined the backlog since it was last copied to the journal."""
        self._suspect = path.with_suffix(".damaged")
        with self._errors():
            self._db = sqlite3.connect(path, isolation_level=None, timeout=0)
            try:
                with self._patiently():
                    self._prepare()
            except BaseException:
                self._close_untouched()
                raise
        with suppress(StoreProblem, OSError):  # A later start tries again.
            self.recover()

    def close(self) -> None:
        self.journal.close()
        self._db.close()

    def query(self, statement: str, *values: object) -> list[Any]:
        """Run a statement, waiting for a lock if need be. A read needs none, except just after a crash."""
        try:
            return self._query_nowait(statement, *values)
        except StoreBusy:
            with self._patiently():
                return self._query_nowait(statement, *values)

    @contextmanager
    def transaction(self, *, wait: bool = True) -> Iterator[None]:
        """Keep it short: every other process waits for it. Without `wait`, a lock raises `StoreBusy` at once."""
        with self._errors(), self._db:
            (self.query if wait else self._query_nowait)("BEGIN IMMEDIATE")
            yield

    def flush(self) -> None:
        """Write the backlog in order, with no wait. After a `StoreProblem` the rest is there for the next try."""
        while self.backlog:
            write = self.backlog.popleft()
            try:
                self._db.execute(_WRITES[write.table], write.values)
            except (sqlite3.DataError, sqlite3.ProgrammingError):
                raise  # No later try could store these values, and they would hold up all the others.
            except sqlite3.Error as error:
                self.backlog.appendleft(write)
                if isinstance(problem := self._problem(error), StoreBusy):
                    self._copy_to_journal()
                raise problem from None
        self._unjournaled = 0
        self.journal.remove()

    def in_memory_only(self) -> list[Write]:
        """The writes of the backlog that would end with this process."""
        return list(islice(reversed(self.backlog), self._unjournaled))[::-1]

    def recover(self, *, wait: bool = False) -> None:
        """Store what ended processes left in their journals. Without `wait`, a lock raises `StoreBusy` at once."""
        if not (paths := list(journal.abandoned(self.path))):
            return
        with self.transaction(wait=wait):
            for path in paths:
                self._replay(journal.read(path))
        for path in paths:
            path.unlink(missing_ok=True)

    def new_run(self, session: str | None) -> str:
        while True:
            run = new_id()
            if self.query("SELECT 1 FROM runs WHERE id = ?", run) or run in dict(self._queued("runs")):
                continue
            if self._write("runs", run, session or run):
                return run

    def touch(self, session: str, workspace: str, title: str) -> None:
        self._write("sessions", session, workspace, title, time.time())

    def sessions(self) -> list[tuple[str, str, str, float]]:
        """Id, workspace, title and time of last use; the latest first."""
        return self.query("SELECT id, workspace, title, used FROM sessions ORDER BY used DESC")

    def append(self, run: str, kind: str, body: str, at: float | None = None) -> None:
        self._write("events", run, kind, at or time.time(), body)

    def runs(self, session: str) -> list[str]:
        stored = [row[0] for row in self.query("SELECT id FROM runs WHERE session = ? ORDER BY rowid", session)]
        return stored + [run for run, owner in self._queued("runs") if owner == session]

    def runs_like(self, prefix: str, most: int) -> list[tuple[str, str]]:
        """Id and session of runs that have an event."""
        return self.query(
            "SELECT id, session FROM runs WHERE id BETWEEN ?1 AND ?1 || '~' "
            "AND EXISTS (SELECT 1 FROM events WHERE run = runs.id) LIMIT ?2",
            prefix,
            most,
        )

    def events(self, run: str, kinds: Sequence[str] = ()) -> list[tuple[int, str, float, str]]:
        """Number, kind, time and body. Numbers give the order of all events in the store."""
        only = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        stored = self.query(f"SELECT id, kind, at, body FROM events WHERE run = ? {only} ORDER BY id", run, *kinds)
        return stored + self.unstored_events([run], kinds)

    def unstored_events(self, runs: Sequence[str], kinds: Sequence[str] = ()) -> list[tuple[int, str, float, str]]:
        """Those in the backlog. Their numbers hold until the next `flush`."""
        rows = (
            (number, write.values) for number, write in enumerate(self.backlog, UNSTORED) if write.table == "events"
        )
        return [
            (number, kind, at, body)
            for number, (run, kind, at, body) in rows
            if run in runs and kind in (kinds or [kind])
        ]

    def event(self, number: int) -> tuple[str, float, str]:
        if number >= UNSTORED:
            _, kind, at, body = self.backlog[number - UNSTORED].values
        else:
            kind, at, body = self.query("SELECT kind, at, body FROM events WHERE id = ?", number)[0]
        return kind, at, body

    def seconds_in_last(self, run: str, kind: str) -> float:
        statement = "SELECT max(at) - max(CASE WHEN kind = ? THEN at END) FROM events WHERE run = ?"
        return float(self.query(statement, kind, run)[0][0] or 0)

    def add(self, table: DocumentTable, id: str, body: str) -> bool:
        """False if the id is taken."""
        return bool(self.query(f"INSERT OR IGNORE INTO {table} VALUES (?, ?) RETURNING id", id, body))

    def replace(self, table: DocumentTable, id: str, body: str) -> bool:
        """False if it has been removed."""
        return self._write(table, body, id)

    def remove(self, table: DocumentTable, id: str) -> None:
        self.query(f"DELETE FROM {table} WHERE id = ?", id)

    def documents(self, table: DocumentTable, prefix: str = "") -> list[str]:
        """The newest first."""
        statement = f"SELECT body FROM {table} WHERE id BETWEEN ?1 AND ?1 || '~' ORDER BY rowid DESC"
        return [row[0] for row in self.query(statement, prefix)]

    def damaged(self, how: object) -> StoreProblem:
        with suppress(OSError):
            if self.path.stat().st_size > _CHECKED_WHOLE:
                self._suspect.touch()
        return StoreProblem(
            f"the store {self.path} is damaged ({how}). ivralo does not repair or replace it: "
            "restore it from a backup, or move it away to start an empty one"
        )

    def _write(self, table: str, *values: object) -> bool:
        """False if it is known to have changed no row."""
        changes = self._db.total_changes
        if self.on_write:
            self.backlog.append(Write(table, values))
            self._unjournaled += 1
            self.on_write()
        else:
            self.query(_WRITES[table], *values)
        return bool(self.backlog) or self._db.total_changes > changes

    def _copy_to_journal(self) -> None:
        if writes := self.in_memory_only():
            with suppress(OSError):  # They stay in `in_memory_only`.
                self.journal.add(writes)
                self._unjournaled = 0

    def _replay(self, writes: list[Write]) -> None:
        """Some may be stored already. Only an event would then be there twice, and its time tells it apart."""
        runs = {write.values[0] for write in writes if write.table == "events"}
        stored = {row for run in runs for row in self.query("SELECT run, kind, at FROM events WHERE run = ?", run)}
        for write in writes:
            if write.table != "events" or write.values[:3] not in stored:
                self.query(_WRITES[write.table], *write.values)

    def _queued(self, table: str) -> list[tuple[Any, ...]]:
        return [write.values for write in self.backlog if write.table == table]

    def _query_nowait(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._problem(error) from None

    @contextmanager
    def _patiently(self) -> Iterator[None]:
        self._db.execute(f"PRAGMA busy_timeout = {PATIENCE * 1000}")
        try:
            yield
        finally:
            self._db.execute("PRAGMA busy_timeout = 0")

    def _prepare(self) -> None:
        """Nothing is written before the file is known to be a sound store of ours."""
        if (version := version_of(self._db)) > VERSION:
            raise StoreProblem(
                f"the store {self.path} is from a newer ivralo (format {version}; this one reads up to {VERSION}) "
                "and was left untouched: upgrade ivralo, or set IVRALO_HOME to another folder"
            )
        if version and (self.path.stat().st_size <= _CHECKED_WHOLE or self._suspect.exists()):
            if (verdict := self.query("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            self._suspect.unlink(missing_ok=True)
        elif version:
            self.query(_NEWEST_PAGES)
        self.query("PRAGMA synchronous = NORMAL")
        if version < VERSION:
            migrate(self._db, self.path)

    def _close_untouched(self) -> None:
        """The last connection to close copies into the file the log that a crash left, unless it can only read."""
        address = f"{self.path.absolute().as_uri()}?mode=ro"
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(address, uri=True, timeout=0)) as reader,
            closing(self._db),
        ):
            version_of(reader)
        self._db.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._problem(error) from None

    def _problem(self, error: sqlite3.Error) -> StoreProblem:
        code = error.sqlite_errorcode & 0xFF if hasattr(error, "sqlite_errorcode") else None
        if code in _DAMAGE and not isinstance(error, sqlite3.ProgrammingError):
            return self.damaged(error)
        advice = {
            sqlite3.SQLITE_FULL: ". The disk is full: free some space, then go on",
            sqlite3.SQLITE_IOERR: ". The disk may be full or over its quota: free some space, then go on",
            sqlite3.SQLITE_BUSY: ". Another program holds it: close that one, then go on",
        }
        kind = StoreBusy if code == sqlite3.SQLITE_BUSY else StoreProblem
        return kind(f"cannot use the store {self.path}: {error}{advice.get(code or 0, '')}")


def new_id() -> str:
    return os.urandom(3).hex()
