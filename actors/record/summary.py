"""What happened in the whole tree since the last summary."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ivralo.actors import events as e
from ivralo.actors.record.record import total
from ivralo.actors.record.report import call_line

if TYPE_CHECKING:
    from ivralo.actors.agent.world import World


class Tally:
    def __init__(self, world: World) -> None:
        self._world = world
        self._clear()

    def __call__(self, event: e.Event) -> None:
        if isinstance(event, e.Passing):
            return
        match event:
            case e.Replied() | e.Compacted():
                self._tokens += total(event.usage)
            case e.CallEnded(status="refused"):
                agent = self._world.agents[event.run]
                self._refused.append((f"{agent.who.label} › " if agent.parent else "") + call_line(event))
            case e.FilesChanged(in_workspace=True):
                self._changed.update(dict.fromkeys(change.path for change in event.changes))
            case e.Reported(kept=str(kept)):
                self._kept.append(kept)
            case e.Closed():
                self._ended.add(event.run)

    def take(self, seconds: float) -> e.Summary:
        handles = self._world.handles.values()
        summary = e.Summary(
            tuple(handle.view() for handle in handles if handle.who.run in self._ended),
            tuple(handle.view() for handle in handles if handle.fate is None),
            self._tokens,
            seconds,
            tuple(self._changed),
            tuple(self._refused),
            tuple(self._kept),
        )
        self._clear()
        return summary

    def _clear(self) -> None:
        self._tokens = 0
        self._ended: set[str] = set()
        self._changed: dict[str, None] = {}
        self._refused: list[str] = []
        self._kept: list[str] = []
