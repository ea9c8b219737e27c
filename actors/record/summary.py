"""What happened in the whole tree since the last summary."""

import os
from collections.abc import Callable, Iterable

from ivralo.actors import events as e
from ivralo.actors.record.record import total
from ivralo.actors.record.report import call_line
from ivralo.runtime.files.tests import is_test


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
                for change in (one for one in event.changes if not one.ignored):
                    self._changed.setdefault(change.path, change.before is not None)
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
            tests_changed=tuple(path for path, existed in self._changed.items() if existed and is_test(path)),
        )
        self._clear()
        return summary

    def _clear(self) -> None:
        self._tokens, self._cost = 0, e.Cost()
        self._ended: set[str] = set()
        self._changed: dict[str, bool] = {}
        """Whether each was there before."""
        self._refused: list[str] = []
        self._kept: list[str] = []
