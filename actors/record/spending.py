"""What a session's requests have cost, by agent and model."""

from collections.abc import Iterator

from attrs import Factory, frozen

from ivralo.actors.events import UNKNOWN_COST, Cost, Replied, RequestEnded, RunStarted
from ivralo.actors.record.archive import Archive
from ivralo.runtime.models.messages import Usage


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
