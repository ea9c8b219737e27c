"""The schema, as numbered steps. A store's `user_version` counts those it has had. Add steps; never change one."""

import sqlite3
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.locks import wait_for_lock

PATIENCE = 30
"""Seconds to wait for a lock that another process holds."""

MIGRATIONS = {
    1: """
        CREATE TABLE sessions (id TEXT PRIMARY KEY, workspace TEXT NOT NULL, title TEXT NOT NULL, used REAL NOT NULL);
        CREATE TABLE runs (id TEXT PRIMARY KEY, session TEXT NOT NULL);
        CREATE INDEX runs_by_session ON runs (session);
        CREATE TABLE events (
            id INTEGER PRIMARY KEY, run TEXT NOT NULL, kind TEXT NOT NULL, at REAL NOT NULL, body TEXT NOT NULL);
        CREATE INDEX events_by_run ON events (run, kind);
    """,
    2: """
        CREATE VIRTUAL TABLE search USING fts5 (text, content = '', tokenize = 'porter unicode61', columnsize = 0);
        CREATE TABLE searchable (session TEXT PRIMARY KEY, through INTEGER NOT NULL) WITHOUT ROWID;
    """,
    3: """
        CREATE TABLE jobs (id TEXT PRIMARY KEY, body TEXT NOT NULL);
        CREATE TABLE schedules (id TEXT PRIMARY KEY, body TEXT NOT NULL);
    """,
    # It also keeps out a release that can read neither the object store nor events of version 2.
    4: "CREATE TABLE past_edits (workspace TEXT NOT NULL, body TEXT NOT NULL, UNIQUE (workspace, body));",
}
VERSION = max(MIGRATIONS)


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection, path: Path) -> None:
    """All the missing steps, or none."""
    # SQLite does not wait for its turn when it changes the journal mode, so processes queue here.
    with path.with_suffix(".lock").open("w") as lock:
        if not wait_for_lock(lock, PATIENCE):
            raise Problem(f"another ivralo is preparing the store {path}. If it is suspended, resume or end it")
        if (version := version_of(db)) >= VERSION:
            return
        if not version and db.execute("SELECT 1 FROM sqlite_master").fetchall():
            raise sqlite3.DatabaseError("it holds another program's tables")
        db.execute("PRAGMA journal_mode = WAL")
        steps = "".join(MIGRATIONS[number] for number in range(version + 1, VERSION + 1))
        db.executescript(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {VERSION}; COMMIT;")
