"""What a session's requests have cost, by agent and model."""

from attrs import Factory, frozen

from ivralo.actors.events import Cost, RequestEnded, RunStarted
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
    for ended in archive.session_events(session, RequestEnded):
        one = Spent(*(key := (labels.get(ended.run, ended.run), ended.model)), 1, ended.usage or Usage(), ended.cost)
        rows[key] = rows[key] + one if key in rows else one
    return list(rows.values())
