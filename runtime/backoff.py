"""Waiting before a request is tried again: how long, and one pause shared by all who use a server."""

import math
import re
import time
from collections.abc import Callable, Mapping

import trio

FIRST_DELAY = 0.5
LONGEST_DELAY = 30


def delay(failures: int) -> float:
    """The seconds to wait after this many failures in a row, where the server has not said."""
    return float(min(LONGEST_DELAY, FIRST_DELAY * 2 ** (failures - 1)))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks its client to wait, or None if it does not say."""
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if not value:
        return None
    from email.utils import parsedate_to_datetime

    try:
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


class Pause:
    """A time until which no task may send a request. Tasks that fail together pause no longer than one would."""

    def __init__(self) -> None:
        self._until = -math.inf

    @property
    def remaining(self) -> float:
        return max(0, self._until - trio.current_time())

    def extend(self, seconds: float) -> None:
        """Make the pause last at least this long from now."""
        self._until = max(self._until, trio.current_time() + seconds)

    async def wait(self, before: Callable[[float], None]) -> None:
        """Wait it out. `before` is told the seconds left, again whenever they have grown, and may raise to give up."""
        while seconds := self.remaining:
            before(seconds)
            await trio.sleep_until(self._until)
