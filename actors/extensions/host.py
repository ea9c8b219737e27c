"""What extensions may use of the session that loads them."""

from collections.abc import Callable
from pathlib import Path

from attrs import frozen

from ivralo.actors.events import Event, Notice
from ivralo.actors.policy.dialogs import Dialogs
from ivralo.runtime.resources import Resources


@frozen
class Host:
    session: str
    workspace: Path
    home: Path
    resources: Resources
    dialogs: Dialogs | None
    """None when nobody is there to ask."""
    emit: Callable[[Event], None]

    def notice(self, text: str) -> None:
        self.emit(Notice(self.session, text))
