"""Deleting sessions from the store, and giving their space back."""

from collections.abc import Collection

from ivralo.runtime.store.database import Store


def last_used(store: Store, session: str | None = None) -> dict[str, float]:
    """When each session, or just this one, last began a turn or stored an event. Some never began a turn."""
    only, values = ("WHERE session = ?", [session]) if session else ("", [])
    newest = "SELECT at FROM events WHERE id = (SELECT max(id) FROM events WHERE run = runs.id)"
    times = f"SELECT session, ({newest}) AS at FROM runs UNION ALL SELECT id, used FROM sessions"
    statement = f"SELECT session, max(at) FROM ({times}) {only} GROUP BY session HAVING max(at) IS NOT NULL"
    return dict(store.query(statement, *values))


def runs_with_events(store: Store) -> list[str]:
    return [run for (run,) in store.query("SELECT DISTINCT run FROM events")]


def remnants(store: Store) -> list[str]:
    """The runs of deleted sessions of which some events were spared."""
    return [run for (run,) in store.query("SELECT DISTINCT run FROM events WHERE run NOT IN (SELECT id FROM runs)")]


def delete_session(store: Store, session: str, spared: Collection[int], jobs: Collection[str]) -> None:
    """Delete it with its runs, these jobs, and all its events but those with these numbers; wholly or not at all."""
    with store.transaction():
        for run in store.runs(session):
            delete_events(store, run, spared)
        store.query("DELETE FROM runs WHERE session = ?", session)
        store.query("DELETE FROM sessions WHERE id = ?", session)
        for job in jobs:
            store.remove("jobs", job)
        if store.query("SELECT 1 FROM searchable WHERE session = ?", session):
            # The index keeps no text, and so cannot drop single entries. A session is indexed anew when it is searched.
            store.query("INSERT INTO search (search) VALUES ('delete-all')")
            store.query("DELETE FROM searchable")


def delete_events(store: Store, run: str, spared: Collection[int] = ()) -> None:
    store.query(f"DELETE FROM events WHERE run = ? AND id NOT IN ({', '.join(map(str, spared))})", run)


def shrink(store: Store) -> None:
    """Write the file anew, with no trace of what was deleted. Other processes' writes wait meanwhile."""
    store.query("VACUUM")
    store.query("PRAGMA wal_checkpoint(TRUNCATE)")
