"""The engine as a continuer of text, which lets a caller write the start of a reply and constrain the rest."""

import hashlib
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from itertools import takewhile
from pathlib import Path

import trio
from attrs import define, field

from ivralo.runtime.models.messages import Json, ModelError, Reply, Transient
from ivralo.runtime.models.protocols.chat import ChatAssembler
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.assembly import MAX_EVENT
from ivralo.runtime.models.transport.client import Client
from ivralo.runtime.models.transport.http import Response
from ivralo.runtime.models.transport.streaming import check_status

MOST_SAVED = 4
"""A saved prompt takes about 100 MB."""


class _TextAssembler(ChatAssembler):
    may_be_empty = True

    def take(self, event: Json) -> None:
        super().take(event)
        self.text += (choice["text"] for choice in event.get("choices", ()))


@define
class Completer:
    name: str
    address: Address
    """The server's own, above `/v1`."""
    api_key: str = field(repr=False)
    saved: Path | None = None
    """The folder in which the server saves what it has read."""
    build: str = ""
    """What tells these weights and this engine from others, whose saved state would be nonsense here."""
    _started: bool = False

    async def prompt(self, turns: list[Json]) -> str:
        """The turns in the model's own template, up to the start of its reply."""
        text = await self._render(turns)
        if self.saved and not self._started:
            self._started = True
            # Only in an idle engine: a saved state replaces whatever the engine holds.
            other = await self._render([turns[0], {"role": "user", "content": "\t"}])
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(text, other, strict=False))
            await self._recall(text[: len(list(shared))].rstrip(), self.saved)
        return text

    async def complete(self, prompt: str, options: Json, on_text: Callable[[str], None] | None = None) -> Reply:
        assembler = _TextAssembler(self.name)
        body = {"prompt": prompt, "stream": True, "stream_options": {"include_usage": True}} | options
        async with self._post("/v1/completions", body) as response:
            while not assembler.done and (data := await response.read()):
                if (text := assembler.feed(data)) and on_text:
                    on_text(text)
        return assembler.finish()

    async def _recall(self, start: str, folder: Path) -> None:
        """Have the engine hold `start`, from an earlier run if it can. Reading it takes a CPU most of a minute."""
        file = folder / hashlib.sha256(f"{self.build}\n{start}".encode(errors="replace")).hexdigest()
        with suppress(ModelError, OSError):
            os.utime(file)
            await self._ask("/slots/0?action=restore", {"filename": file.name})
            return
        await self.complete(start, {"max_tokens": 1})
        with suppress(ModelError, OSError):
            await self._ask("/slots/0?action=save", {"filename": (draft := f"{file.name}.{os.getpid()}")})
            os.replace(folder / draft, file)
        with suppress(OSError):
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-MOST_SAVED]:
                old.unlink()

    async def _render(self, turns: list[Json]) -> str:
        return str((await self._ask("/apply-template", {"messages": turns}))["prompt"])

    async def _ask(self, route: str, body: Json) -> Json:
        async with self._post(route, body) as response:
            return dict(json.loads(await response.read_up_to(MAX_EVENT)))

    @asynccontextmanager
    async def _post(self, route: str, body: Json) -> AsyncIterator[Response]:
        with closing(Client(self.address, {"Authorization": f"Bearer {self.api_key}"})) as client:
            try:
                data = json.dumps(body, ensure_ascii=False).encode(errors="replace")
                await check_status(response := await client.send("POST", route, data))
                yield response
            except trio.BrokenResourceError as error:
                raise Transient(f"the connection to the local model's engine broke: {error}") from None
