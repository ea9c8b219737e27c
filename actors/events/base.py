"""What every event has."""

import time
from typing import ClassVar

from attrs import field, frozen


@frozen
class Event:
    wire_name: ClassVar[str]
    """Its `type` in JSON."""
    run: str
    """The run that it happened in."""
    time: float = field(factory=time.time, kw_only=True, eq=False)
    """In seconds since 1970."""


@frozen
class Passing(Event):
    """An event for those who are watching now. It is not stored."""
