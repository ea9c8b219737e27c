"""Stores a session's writes without ever making an agent, or the Esc key, wait for SQLite's write lock."""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.store.database import Store, StoreBusy
from ivralo.runtime.store.migrations import PATIENCE
from ivralo.runtime.text import count

MOST_WRITES = 5000
MOST_CHARACTERS = 16_000_000
"""With a backlog of either size, agents wait before their next request."""
QUIET_SECONDS = 1
"""A shorter wait is the usual give and take between processes, and is not mentioned."""
POLL_SECONDS = 0.02


class Unstored(Problem):
    """A session ended, and neither the store nor its journal has the last events."""


async def catch_up(store: Store) -> None:
    """Store what ended processes left waiting. Raises if the store stays locked, as a resumed session needs all."""
    with trio.move_on_after(QUIET_SECONDS):
        while True:
            with suppress(StoreBusy):
                return store.recover()
            await trio.sleep(POLL_SECONDS)
    store.recover()


class Writer:
    """Each write is tried at once. If the store is locked, it joins the store's backlog, which `run` retries."""

    def __init__(self, store: Store, notify: Callable[[str], None], stop_work: Callable[[Problem], None]) -> None:
        self.fault: Problem | None = None
        """Why the store cannot be written, other than a lock. The backlog then waits for the next `flush`."""
        self._store = store
        self._notify = notify
        self._stop_work = stop_work
        self._locked = trio.Event()
        store.on_write = lambda: None if self.fault else self.flush()

    def flush(self) -> None:
        """Write as much of the backlog as the store takes now. A fault stops all work."""
        self.fault = None
        try:
            self._store.flush()
        except StoreBusy:
            self._locked.set()
        except Problem as problem:
            self.fault = problem
            self._stop_work(problem)

    async def run(self, on_error: Callable[[Exception], None]) -> NoReturn:
        while True:
            await self._locked.wait()
            began, told, pause = trio.current_time(), False, 0.001
            while self._waiting:
                await trio.sleep(pause := min(pause * 2, POLL_SECONDS))
                try:
                    self.flush()
                except Exception as error:
                    on_error(error)
                if self._waiting and not told and trio.current_time() - began > QUIET_SECONDS:
                    told = True
                    self._notify(f"Another program has locked {self._store.path}. Events wait in a file beside it.")
            self._locked = trio.Event()
            if told and not self.fault:
                self._notify("The store is free again, and every event is stored.")

    async def wait_for_room(self) -> None:
        """Return when an agent may take another step. Raises if the store has failed, or stays locked."""
        if self._full:
            self._notify(f"Work waits up to {PATIENCE} s for the lock on {self._store.path}.")
            with trio.move_on_after(PATIENCE):
                while self._full:
                    await trio.sleep(POLL_SECONDS)
            if self._full:
                raise Problem(self._cause)
        if self.fault:
            raise self.fault

    async def drain(self) -> None:
        """Give the backlog a last moment, even if cancelled. What is left stays in the journal for the next start."""
        self.flush()
        with trio.move_on_after(QUIET_SECONDS, shield=True):
            while self._waiting:
                await trio.sleep(POLL_SECONDS)
                self.flush()

    def check_stored(self, session: str) -> None:
        if events := sum(write.table == "events" for write in self._store.in_memory_only()):
            raise Unstored(f"the last {count(events, 'event')} of session {session} could not be stored: {self._cause}")

    @property
    def _cause(self) -> str:
        return str(self.fault or f"another program keeps {self._store.path} locked. Close that one, then go on")

    @property
    def _waiting(self) -> bool:
        return bool(self._store.backlog) and not self.fault

    @property
    def _full(self) -> bool:
        backlog = self._store.backlog
        return self._waiting and (len(backlog) >= MOST_WRITES or sum(one.size for one in backlog) >= MOST_CHARACTERS)
