"""The store as the product sees it: sessions, runs and typed events."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

from attrs import evolve, frozen

from ivralo.actors.events import VERSION, Event, FilesChanged, RunStarted, TaskStarted
from ivralo.actors.record.upgrades import from_version_1
from ivralo.actors.record.wire import KINDS, dump, from_json, stored_kind
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.store.database import Store
from ivralo.runtime.text import encodable, one_line

T = TypeVar("T")
E = TypeVar("E", bound=Event)

MOST_CANDIDATES = 10


@frozen
class Conversation:
    id: str
    workspace: str
    title: str
    used: float


class Archive:
    """Every method raises `StoreProblem` when the store cannot be used."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.store = Store(home / "store.sqlite3")

    def close(self) -> None:
        self.store.close()

    def new_run(self, session: str | None = None) -> str:
        """An id that no other run has. A session's id is its main run's."""
        return self.store.new_run(session)

    def sessions(self, workspace: Path | None = None) -> list[Conversation]:
        """The latest first."""
        wanted = workspace and encodable(str(workspace))
        return [Conversation(*row) for row in self.store.sessions() if wanted in (None, row[1])]

    def find_session(self, name: str, workspace: Path) -> str:
        """The session to go on with: the one whose id starts with `name`, or for `latest` the workspace's last."""
        if name == "latest":
            if not (here := self.sessions(workspace)):
                raise UsageProblem(f"there is no session in {workspace} yet. `ivralo sessions` lists those elsewhere")
            return here[0].id
        everywhere = self.sessions()
        found = [one for one in everywhere if one.id.startswith(id_prefix(name))]
        if len(found) != 1:
            listed = found or self.sessions(workspace) or everywhere
            raise not_one("session", name, len(found), [f"{one.id}  {one.title}" for one in listed])
        # Its history, and what /undo would restore, speak of that folder's files. One that was moved may go on.
        if (home := found[0].workspace) != encodable(str(workspace)) and Path(home).is_dir():
            raise UsageProblem(f"session {found[0].id} belongs to {home}: resume it there, or add -C with that folder")
        return found[0].id

    def find_run(self, name: str) -> tuple[str, str]:
        """The run whose id starts with `name`, and its session."""
        found = self.store.runs_like(id_prefix(name), MOST_CANDIDATES + 1)
        if len(found) == 1:
            return found[0]
        listed = [f"{run}  {who.label} in session {at}" for run, at in found for who in self.events(run, RunStarted)]
        raise not_one("run", name, len(found), listed or [f"{one.id}  {one.title}" for one in self.sessions()])

    @contextmanager
    def owning(self, session: str) -> Iterator[None]:
        """Be the session's one live owner."""
        with locks.holding(self.lock(session)) as held:
            if held is None:
                raise Problem(f"session {session} is in use by another ivralo: end that one, or start a new session")
            if not self.runs(session):
                raise Problem(f"session {session} has just been deleted: start a new session")
            yield

    def in_use(self, session: str) -> bool:
        return locks.is_held(self.lock(session))

    def lock(self, name: str) -> Path:
        return self.home / "locks" / name

    def touch(self, session: str, workspace: Path, prompt: str) -> None:
        """A turn begins: from now on the session is listed, under its first prompt."""
        self.store.touch(session, encodable(str(workspace)), encodable(one_line(prompt)))

    def append(self, event: Event) -> None:
        self.store.append(event.run, stored_kind(type(event)), dump(event), event.time)

    def runs(self, session: str) -> list[str]:
        """In the order in which they were opened."""
        return self.store.runs(session)

    def events(self, run: str, *kinds: type[E]) -> list[E]:
        return [event for _, event in self.numbered(run, *kinds)]

    def numbered(self, run: str, *kinds: type[E]) -> list[tuple[int, E]]:
        """The numbers order the events of different runs. Events that only a later release knows are left out."""
        rows = self.store.events(run, list(map(stored_kind, kinds)))
        return [(row[0], cast(E, event)) for row in rows if (event := self._load_event(*row[1:]))]

    def session_events(self, session: str, *kinds: type[E]) -> list[E]:
        """Those of all its runs, in the order in which they happened."""
        found = (one for run in self.runs(session) for one in self.numbered(run, *kinds))
        return [event for _, event in sorted(found, key=lambda one: one[0])]

    def comes_first(self, run: str, kind: type[Event], other: type[Event]) -> bool:
        """Whether the run has stored an event of this kind before any of the other."""
        statement = "SELECT kind FROM events WHERE run = ? AND kind IN (?, ?) GROUP BY kind ORDER BY min(id) LIMIT 1"
        return self.store.query(statement, run, stored_kind(kind), stored_kind(other)) == [(stored_kind(kind),)]

    def edits(self, wanted: Callable[[Path], bool], also: dict[str, Path]) -> Iterator[tuple[Path, list[FilesChanged]]]:
        """The workspace and the edits of each session whose workspace is wanted, be it listed, in `also` or deleted."""
        for session, workspace in ({one.id: Path(one.workspace) for one in self.sessions()} | also).items():
            if wanted(workspace):
                yield workspace, self.session_events(session, FilesChanged)
        for (workspace,) in self.store.query("SELECT DISTINCT workspace FROM past_edits"):
            if wanted(Path(workspace)):
                rows = self.store.query("SELECT body FROM past_edits WHERE workspace = ?", workspace)
                yield Path(workspace), [self.load(body, FilesChanged) for (body,) in rows]

    def remember_edits(self, session: str) -> None:
        """Keep its edits' paths and digests past its deletion: a hook that it edited is still an agent's."""
        statement = "INSERT OR IGNORE INTO past_edits SELECT workspace, ? FROM sessions WHERE id = ?"
        with self.store.transaction():
            for edit in self.session_events(session, FilesChanged):
                self.store.query(statement, dump(evolve(edit, run="", time=0)), session)

    def event(self, number: int) -> Event | None:
        return self._load_event(*self.store.event(number))

    def seconds_in_last_task(self, run: str) -> float:
        return self.store.seconds_in_last(run, stored_kind(TaskStarted))

    def load(self, body: str, kind: type[T]) -> T:
        """A record that is no event, such as a job."""
        with self._reading(kind.__name__):
            return from_json(json.loads(body), kind)

    def _load_event(self, kind: str, at: float, body: str) -> Event | None:
        if kind not in KINDS:
            return None
        with self._reading(kind):
            data = json.loads(body) | {"time": at}
            if (version := data.get("version", 1)) == 1:
                data = from_version_1(kind, data, lambda: [one.brief for one in self.events(data["run"], TaskStarted)])
            try:
                return from_json(data, KINDS[kind])
            except Exception:
                if version > VERSION:
                    return None
                raise

    @contextmanager
    def _reading(self, kind: str) -> Iterator[None]:
        try:
            yield
        except Problem:
            raise
        except Exception:  # cattrs raises many kinds, a bare Exception among them.
            raise self.store.damaged(f"a record of the kind {kind} cannot be read") from None


def id_prefix(name: str) -> str:
    """What the user typed, as the start of an id. Nothing typed matches nothing."""
    return encodable(name.strip().lower()) or "?"


def not_one(noun: str, name: str, matches: int, candidates: Sequence[str]) -> UsageProblem:
    cause = f"more than one {noun} has an id that starts with" if matches else f"no {noun} has the id"
    lines = [*candidates[:MOST_CANDIDATES], *(["…"] if len(candidates) > MOST_CANDIDATES else [])]
    listing = "Use one of:" + "".join(f"\n  {line}" for line in lines) if lines else "There is none yet"
    return UsageProblem(f"{cause} {name!r:.60}. {listing}")
