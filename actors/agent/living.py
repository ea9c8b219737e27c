"""An agent as the parts that a session shares see it. They are below `Agent`, which holds them."""

from typing import Any, Protocol

from ivralo.actors.events import RunStarted
from ivralo.actors.record.record import Record
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Task
from ivralo.runtime.resources import Resources


class Living(Protocol):
    who: RunStarted
    specialist: Specialist
    record: Record
    resources: Resources

    @property
    def next_task(self) -> Task[Any] | None: ...
