"""Passes a session's events from Trio's thread to the screen's."""

from ivralo.actors import events as e
from ivralo.actors.session import Session
from ivralo.runtime.errors import Problem
from ivralo.ui.terminal.post import Post
from ivralo.ui.terminal.view import View

MOST_UNSHOWN = 500


class Relay:
    """While the screen is `MOST_UNSHOWN` events behind, the pieces of a reply are merged and a command's live output is
    dropped. No other event is, so agents must wait while `is_lagging`."""

    def __init__(self, session: Session, view: Post[View]) -> None:
        self._session = session
        self._view: Post[View] = view
        self._known = {session.id}
        self._pieces: list[str] = []
        self._posted = self._shown = 0
        """Each is written by one thread only."""

    def is_lagging(self) -> bool:
        return self._posted - self._shown >= MOST_UNSHOWN

    def forward(self, event: e.Event) -> None:
        if isinstance(event, e.Streamed):
            if event.run == self._session.id:
                self._pieces.append(event.text)
                if not self.is_lagging():
                    self._post_pieces()
            return
        if isinstance(event, e.Reasoned) and event.run != self._session.id:
            return
        if isinstance(event, e.Printed | e.Reasoned) and self.is_lagging():
            return
        self._post_pieces()
        if event.run not in self._known and not isinstance(event, e.RunStarted):
            self.recall(event.run, event)
        self._known.add(event.run)
        self._post(event)

    def recall(self, run: str, coming: e.Event | None = None) -> None:
        """Tell the screen of a run from before the session was resumed."""
        self._known.add(run)
        try:
            past = self._session.history(run)
        except Problem:
            return
        self._view(lambda view: view.recall(past[:-1] if past[-1:] == [coming] else past))

    def _post_pieces(self) -> None:
        if self._pieces:
            self._post(e.Streamed(self._session.id, "".join(self._pieces)))
            self._pieces.clear()

    def _post(self, event: e.Event) -> None:
        def show(view: View) -> None:
            self._shown += 1
            view.apply(event)

        self._posted += 1
        self._view(show)
