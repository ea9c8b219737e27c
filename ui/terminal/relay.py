"""Passes a session's events from Trio's thread to the screen's."""

from ivralo.actors import events as e
from ivralo.actors.session import Session
from ivralo.runtime.errors import Problem
from ivralo.ui.terminal.post import Post
from ivralo.ui.terminal.view import View


class Relay:
    def __init__(self, session: Session, view: Post[View]) -> None:
        self._session = session
        self._view: Post[View] = view
        self._known = {session.id}

    def forward(self, event: e.Event) -> None:
        if isinstance(event, e.Streamed) and event.run != self._session.id:
            return
        if event.run not in self._known and not isinstance(event, e.RunStarted):
            self.recall(event.run, event)
        self._known.add(event.run)
        self._view(lambda view: view.apply(event))

    def recall(self, run: str, coming: e.Event | None = None) -> None:
        """Tell the screen of a run from before the session was resumed."""
        self._known.add(run)
        try:
            past = self._session.history(run)
        except Problem:
            return
        self._view(lambda view: view.recall(past[:-1] if past[-1:] == [coming] else past))
