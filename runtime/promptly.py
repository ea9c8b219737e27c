"""Taking a lock or a slot that is free without yielding.

Trio's `async with` lets every busy task run first. Hundreds of agents would then take each step together and send their
requests all at once, at its end, where they could each have sent theirs and left the CPU to the next.
"""

from typing import Protocol

import trio


class _Acquirable(Protocol):
    def acquire_nowait(self) -> None: ...

    async def acquire(self) -> None: ...

    def release(self) -> None: ...


class promptly:
    """Holds a lock, a semaphore or a capacity limiter for an `async with` block."""

    def __init__(self, held: _Acquirable) -> None:
        self._held = held

    async def __aenter__(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            return self._held.acquire_nowait()
        except trio.WouldBlock:
            pass
        await self._held.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._held.release()
