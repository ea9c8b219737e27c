"""One pause for all the agents of a provider, so that they do not hammer a server that has asked for rest."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ivralo.runtime.models.messages import ModelError, Transient

T = TypeVar("T")

PAUSES = (0.5, 1, 2, 4, 8, 16, 30)
"""Seconds before each retry. Together they outlast a limit that is counted by the minute."""
LONGEST_PAUSE = 120


class Unreachable(Transient):
    """No connection could be made."""


class Backoff:
    def __init__(self) -> None:
        self._until = -math.inf
        self._reason = ""
        self._reached = False

    async def persist(self, attempt: Callable[[], Awaitable[T]], notify: Callable[[str, float], None]) -> T:
        """Call `attempt` until it raises no `Transient`. `notify` hears the reason for each wait, and its seconds.

        A pause grows with one caller's failures, so many that fail together pause no longer than one would.
        """
        failures = 0
        while True:
            await self.wait(notify)
            try:
                result = await attempt()
            except Transient as error:
                self._reached |= not isinstance(error, Unreachable)
                # A server that has never answered is far more likely misnamed or off than restarting.
                if not self._reached:
                    raise ModelError(str(error)) from None
                self._pause(error, failures)
                failures += 1
            else:
                self._reached = True
                return result

    async def wait(self, notify: Callable[[str, float], None]) -> None:
        """Wait out the pause, if there is one. An attempt that had to queue for its slot calls this again."""
        while (seconds := self._until - trio.current_time()) > 0:
            notify(self._reason, seconds)
            await trio.sleep_until(self._until)

    def _pause(self, error: Transient, failures: int) -> None:
        if failures == len(PAUSES):
            raise ModelError(f"{error} (gave up after {failures + 1} attempts)") from None
        seconds = error.retry_after or PAUSES[failures]
        if seconds > LONGEST_PAUSE:
            raise ModelError(f"{error} (it asks for a wait of {seconds:,.0f} s: try again then)") from None
        self._until = max(self._until, trio.current_time() + seconds)
        self._reason = str(error)
