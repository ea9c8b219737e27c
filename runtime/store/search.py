"""Full-text search. A session is indexed when it is searched, so that storing an event costs one plain insert."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress

from ivralo.runtime.store.database import Store, StoreBusy

_BATCH = 100
"""Events indexed in one transaction, for which other processes wait."""


def any_of(phrases: Iterable[str], prefixes: Iterable[str] = ()) -> str:
    """A query in which no character is an operator. Words match by their stems, in any letter case."""
    return " OR ".join([*map(_quoted, phrases), *(f"{_quoted(prefix)}*" for prefix in prefixes)]) or '""'


def search_events(
    store: Store, session: str, kinds: Sequence[str], text_of: Callable[[int], str], queries: Sequence[str]
) -> dict[int, set[int]]:
    """Each of the session's events of these kinds, with the indexes of the queries that its text matches."""
    rows = store.query(
        "SELECT events.id FROM runs JOIN events ON events.run = runs.id "
        f"WHERE session = ? AND kind IN ({', '.join('?' * len(kinds))}) ORDER BY events.id",
        session,
        *kinds,
    )
    numbers = [number for (number,) in rows]
    # What another process's lock keeps out of the index is searched in memory.
    with suppress(StoreBusy):
        _index(store, session, numbers, text_of)
    numbers += [number for number, *_ in store.unstored_events(store.runs(session), kinds)]
    found: dict[int, set[int]] = {number: set() for number in numbers}
    done = _indexed_through(store, session)
    rest = [number for number in numbers if number > done]
    statement = "SELECT rowid FROM search WHERE search MATCH ? AND rowid BETWEEN ? AND ?"
    for index, (query, places) in enumerate(zip(queries, search_texts(map(text_of, rest), queries), strict=True)):
        indexed = [number for (number,) in store.query(statement, query, min(numbers, default=0), done)]
        for number in found.keys() & [*indexed, *(rest[place] for place in places)]:
            found[number].add(index)
    return found


def search_texts(texts: Iterable[str], queries: Sequence[str]) -> list[set[int]]:
    """For each query, the indexes of the texts that match it."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5 (text, content='', tokenize='porter unicode61', columnsize=0)")
        db.executemany("INSERT INTO t (rowid, text) VALUES (?, ?)", enumerate(map(_storable, texts)))
        return [{row[0] for row in db.execute("SELECT rowid FROM t WHERE t MATCH ?", (query,))} for query in queries]


def _indexed_through(store: Store, session: str) -> int:
    return int(store.query("SELECT coalesce(max(through), 0) FROM searchable WHERE session = ?", session)[0][0])


def _index(store: Store, session: str, numbers: list[int], text_of: Callable[[int], str]) -> None:
    done = _indexed_through(store, session)
    numbers = [number for number in numbers if number > done]
    for start in range(0, len(numbers), _BATCH):
        texts = {number: _storable(text_of(number)) for number in numbers[start : start + _BATCH]}
        with store.transaction(wait=False):
            # Another process may be at the same work, or have emptied the index.
            if (now := _indexed_through(store, session)) < done:
                return
            for number, text in texts.items():
                if number > now and text:
                    store.query("INSERT INTO search (rowid, text) VALUES (?, ?)", number, text)
            store.query("INSERT OR REPLACE INTO searchable VALUES (?, ?)", session, done := max(now, *texts))


def _quoted(text: str) -> str:
    return '"' + _storable(text).replace('"', '""') + '"'


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", " ")
