"""Retries a model's requests. All the agents of a provider share one pause, so that they do not hammer its server."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ivralo.runtime.backoff import Pause, delay
from ivralo.runtime.models.messages import ModelError, Transient

T = TypeVar("T")

MOST_ATTEMPTS = 8
"""The pauses between them outlast a limit that is counted by the minute."""
LONGEST_PAUSE = 120


class Unreachable(Transient):
    """No connection could be made."""


class Backoff:
    def __init__(self) -> None:
        self._pause = Pause()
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
                failures += 1
                self._back_off(error, failures)
            else:
                self._reached = True
                return result

    async def wait(self, notify: Callable[[str, float], None]) -> None:
        """Wait out the pause, if there is one. An attempt that had to queue for its slot calls this again."""
        await self._pause.wait(lambda seconds: notify(self._reason, seconds))

    def _back_off(self, error: Transient, failures: int) -> None:
        if failures == MOST_ATTEMPTS:
            raise ModelError(f"{error} (gave up after {failures} attempts)") from None
        seconds = error.retry_after or delay(failures)
        if seconds > LONGEST_PAUSE:
            raise ModelError(f"{error} (it asks for a wait of {seconds:,.0f} s: try again then)") from None
        self._pause.extend(seconds)
        self._reason = str(error)
