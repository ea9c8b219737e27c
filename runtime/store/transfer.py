"""Copying a session from one store to another."""

import json
import re

from attrs import frozen

from ivralo.runtime.store.database import Store, new_id


@frozen
class StoredSession:
    id: str
    workspace: str
    title: str
    runs: list[str]
    events: list[tuple[str, str, float, str]]
    """Run, kind, time and body, in their order."""


def export_session(store: Store, session: str) -> StoredSession | None:
    """None if it never began a turn."""
    events = "SELECT run, kind, at, body FROM events WHERE run IN (SELECT id FROM runs WHERE session = ?) ORDER BY id"
    for workspace, title in store.query("SELECT workspace, title FROM sessions WHERE id = ?", session):
        return StoredSession(session, workspace, title, store.runs(session), store.query(events, session))
    return None


def import_session(store: Store, session: StoredSession) -> str:
    """Gives its id here. A run whose id is taken gets another."""
    with store.transaction():
        if store.query("SELECT 1 FROM sessions WHERE id = ? AND workspace = ?", session.id, session.workspace):
            return session.id
        ids: dict[str, str] = {}
        for run in session.runs:
            ids[run] = run
            while store.query("SELECT 1 FROM runs WHERE id = ?", ids[run]) or ids[run] in {*session.runs} - {run}:
                ids[run] = new_id()
            store.query("INSERT INTO runs VALUES (?, ?)", ids[run], ids[session.id])
        changed = {old: new for old, new in ids.items() if old != new}
        for run, kind, at, body in session.events:
            store.append(ids[run], kind, _renamed(body, changed) if changed else body, at)
        store.touch(ids[session.id], session.workspace, session.title)
    return ids[session.id]


def _renamed(body: str, ids: dict[str, str]) -> str:
    """The JSON with each id replaced where it is a word of a text, and not within a digest or as a number."""
    word = re.compile(rf"\b(?:{'|'.join(map(re.escape, ids))})\b")

    def renamed(value: object) -> object:
        if isinstance(value, dict):
            return {key: renamed(one) for key, one in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        return word.sub(lambda old: ids[old[0]], value) if isinstance(value, str) else value

    return json.dumps(renamed(json.loads(body)))
