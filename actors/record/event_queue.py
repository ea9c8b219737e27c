"""A channel of events that takes bounded memory, however slowly it is read."""

import os
import pickle
import tempfile
from pathlib import Path
from typing import IO, Self

import trio

from ivralo.actors.events import Event, Printed

MOST_IN_MEMORY = 256


class EventQueue(trio.abc.ReceiveChannel[Event]):
    """Events past `MOST_IN_MEMORY` wait in an unnamed file in `folder`, but a command's live output is dropped.

    Making the agents wait instead would hang a program that reads only after the turn.
    """

    def __init__(self, folder: Path) -> None:
        self._send, self._receive = trio.open_memory_channel[Event](MOST_IN_MEMORY)
        self.statistics = self._receive.statistics
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._position = self._in_file = 0

    def put(self, event: Event) -> None:
        # Each event that is read makes room for one from the file, so the channel is full while the file holds any.
        try:
            self._send.send_nowait(event)
        except trio.WouldBlock:
            if not isinstance(event, Printed):
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                self._file.seek(0, os.SEEK_END)
                self._file.write(pickle.dumps(event))
                self._file.flush()
                self._in_file += 1

    async def receive(self) -> Event:
        return self._refill(await self._receive.receive())

    def receive_nowait(self) -> Event:
        return self._refill(self._receive.receive_nowait())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._receive.close()
        self._send.close()
        if self._file:
            self._file.close()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def _refill(self, taken: Event) -> Event:
        if self._file and not self._file.closed and self._in_file:
            self._file.seek(self._position)
            self._send.send_nowait(pickle.load(self._file))
            self._position, self._in_file = self._file.tell(), self._in_file - 1
            if not self._in_file:
                self._position = self._file.truncate(0)
        return taken
