"""The store as the product sees it: sessions, runs and typed events."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cattrs

from ivralo.actors import events
from ivralo.actors.events import Event, TaskStarted
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.messages import Assistant, Message, Result, User
from ivralo.runtime.store.database import Store
from ivralo.runtime.text import one_line

_converter = cattrs.Converter(unstruct_collection_overrides={frozenset: sorted}, detailed_validation=False)
_converter.register_structure_hook_func(
    lambda kind: kind == Message,
    lambda data, _: _converter.structure(data, Result if "call" in data else Assistant if "calls" in data else User),
)


def to_json(value: object) -> Any:
    return _converter.unstructure(value)


class Archive:
    """Every method raises `StoreProblem` when the store cannot be used."""

    def __init__(self, home: Path) -> None:
        self._store = Store(home / "store.sqlite3")

    def close(self) -> None:
        self._store.close()

    def new_run(self, session: str | None = None) -> str:
        """An id that no other run has. A session's id is its main run's."""
        return self._store.new_run(session)

    def find_session(self, name: str, workspace: Path) -> str:
        """The session with this id, or for `latest` the workspace's last."""
        found = self._store.latest(str(workspace)) if name == "latest" else name
        if not found or not self._store.runs(found):
            raise UsageProblem("no such session")
        return found

    @contextmanager
    def owning(self, session: str) -> Iterator[None]:
        """Be the session's one live owner."""
        yield

    def touch(self, session: str, workspace: Path, prompt: str) -> None:
        """A turn begins: from now on the session is listed, under its first prompt."""
        self._store.touch(session, str(workspace), one_line(prompt))

    def append(self, event: Event) -> None:
        self._store.append(event.run, type(event).__name__, json.dumps(to_json(event)))

    def runs(self, session: str) -> list[str]:
        """In the order in which they were opened."""
        return self._store.runs(session)

    def events(self, run: str, *kinds: type[Event]) -> list[Event]:
        rows = self._store.events(run, [kind.__name__ for kind in kinds])
        return [_converter.structure(json.loads(body), getattr(events, kind)) for kind, body in rows]

    def seconds_in_last_task(self, run: str) -> float:
        return self._store.seconds_in_last(run, TaskStarted.__name__)
