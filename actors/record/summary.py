"""What the whole tree did since the last summary, and what a session's requests have cost."""

import os
from collections.abc import Callable, Iterable, Iterator

from attrs import Factory, frozen

from ivralo.actors import events as e
from ivralo.actors.events import UNKNOWN_COST, Cost, Replied, RequestEnded, RunStarted
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.record import total
from ivralo.actors.record.report import call_line
from ivralo.runtime.models.messages import Usage


class Tally:
    """`who` gives the start of a living run."""

    def __init__(self, who: Callable[[str], e.RunStarted]) -> None:
        self._who = who
        self._clear()

    def __call__(self, event: e.Event) -> None:
        match event:
            case e.Replied() | e.Compacted():
                self._tokens += total(event.usage)
            case e.RequestEnded():
                self._cost += event.cost
            case e.CallEnded(status="refused"):
                who = self._who(event.run)
                self._refused.append((f"{who.label} › " if who.parent else "") + call_line(event))
            case e.FilesChanged(in_workspace=True):
                self._changed.update(dict.fromkeys(event.paths))
            case e.Reported(kept=str(kept)):
                self._kept.append(kept)
            case e.Closed():
                self._ended.add(event.run)

    def take(self, seconds: float, every: Iterable[e.Instance], still_open: Iterable[e.Instance]) -> e.Summary:
        summary = e.Summary(
            tuple(one for one in every if one.run in self._ended),
            tuple(still_open),
            self._tokens,
            seconds,
            tuple(self._changed),
            tuple(self._refused),
            tuple(filter(os.path.exists, dict.fromkeys(self._kept))),
            self._cost,
        )
        self._clear()
        return summary

    def _clear(self) -> None:
        self._tokens, self._cost = 0, e.Cost()
        self._ended: set[str] = set()
        self._changed: dict[str, None] = {}
        self._refused: list[str] = []
        self._kept: list[str] = []


@frozen
class Spent:
    agent: str
    model: str
    requests: int = 0
    usage: Usage = Factory(Usage)
    cost: Cost = Factory(Cost)

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            self.agent, self.model, self.requests + other.requests, self.usage + other.usage, self.cost + other.cost
        )


def spending(archive: Archive, session: str) -> list[Spent]:
    """By agent and model."""
    labels = {who.run: who.label for who in archive.session_events(session, RunStarted)}
    rows: dict[tuple[str, str], Spent] = {}
    ended = archive.session_events(session, RequestEnded)
    requests = [*_unpriced(archive, session), *((one.run, one.model, one.usage, one.cost) for one in ended)]
    for run, model, usage, cost in requests:
        one = Spent(*(key := (labels.get(run, run), model)), 1, usage or Usage(), cost)
        rows[key] = rows[key] + one if key in rows else one
    return list(rows.values())


def _unpriced(archive: Archive, session: str) -> Iterator[tuple[str, str, Usage | None, Cost]]:
    """The requests of release 0.1.0, which stored only their replies."""
    for run in archive.runs(session):
        if archive.comes_first(run, Replied, RequestEnded):
            for event in archive.events(run, Replied, RequestEnded):
                if not isinstance(event, Replied):
                    break
                yield run, event.message.model or "unknown model", event.usage, UNKNOWN_COST
