"""What every provider over HTTP shares: post a request, stream the reply, and say plainly what went wrong."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

import trio
from attrs import evolve

from ivralo.runtime.models.failures import refusal
from ivralo.runtime.models.history import repair, well_formed
from ivralo.runtime.models.messages import Connection, Json, ModelError, Reply, Request, Transient
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.assembly import Assembler
from ivralo.runtime.models.transport.client import Client
from ivralo.runtime.models.transport.http import Response
from ivralo.runtime.models.transport.recover import recover_calls

IDLE_SECONDS = 600
LOCAL_IDLE_SECONDS = 3600
"""A model on this machine's CPU can be silent for most of an hour while it reads a long prompt."""
LINGER_SECONDS = 0.2
MAX_ERROR_BODY = 64 * 1024
MAX_ERROR_LINE = 600
MAX_LISTING = 8_000_000


class StreamingModel(ABC):
    route: str
    models_route = "/models"
    assembler: Callable[[str], Assembler]
    recovers_calls = True
    """Whether its models may write calls as text, as small ones do behind any protocol."""

    def __init__(self, name: str, wire_name: str, address: Address, api_key: str | None, window: int | None) -> None:
        self.name = name
        self.wire_name = wire_name
        self.address = address
        self.api_key = api_key
        self.window = window

    @abstractmethod
    def body(self, request: Request) -> Json:
        """The request in the provider's dialect. Its history has been repaired."""

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        with closing(Client(self.address, self.headers())) as client:
            yield _Connection(self, client)

    async def served_models(self) -> list[str] | None:
        """Ask the server for its list of models, which is free. None if it answers, but not with a list."""
        address = evolve(self.address, path=self.address.path.removesuffix(self.route))
        try:
            with closing(Client(address, self.headers())) as client:
                response = await client.send("GET", self.models_route)
                body = await response.read_up_to(MAX_LISTING)
        except trio.BrokenResourceError:
            fix = "check that it is the model's server"
            raise ModelError(f"{address.authority} broke off the connection: {fix}") from None
        if response.status in (401, 402):
            raise refusal(response.status, response.headers, body.replace((self.api_key or "\0").encode(), b"[key]"))
        try:
            document = json.loads(body)
            return [str(one.get("id") or one["name"]) for one in document.get("data") or document["models"]]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None


class _Connection:
    def __init__(self, model: StreamingModel, client: Client) -> None:
        self._model = model
        self._client = client
        self._patience = LOCAL_IDLE_SECONDS if model.address.loopback else IDLE_SECONDS

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        model = self._model
        body = model.body(
            Request(request.system, repair(request.messages, model.name), request.tools, request.may_call)
        )
        encoded = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        try:
            reply = await self._post(encoded, on_text)
        except ModelError as error:
            error.args = (self._one_line(str(error)),)
            raise
        finally:
            self._client.release()
        return recover_calls(reply, request) if model.recovers_calls else reply

    async def _post(self, body: bytes, on_text: Callable[[str], None]) -> Reply:
        assembler = self._model.assembler(self._model.name)
        clock, moved = trio.lowlevel.current_clock(), trio.current_time()
        with trio.move_on_after(self._patience) as idle:
            try:
                response = await self._client.send("POST", self._model.route, body)
                await _check(response)
                on_text("")
                while not assembler.done:
                    data = await response.read()
                    if text := assembler.feed(data):
                        on_text(text)
                    if not data:
                        break
                    if (now := clock.current_time()) > moved + 1:  # Moving a deadline is costly.
                        idle.deadline, moved = now + self._patience, now
                # The end of the body follows the last event, and only a body read to its end frees the connection.
                idle.deadline = trio.current_time() + LINGER_SECONDS
                while await response.read():
                    pass
            except trio.BrokenResourceError as error:
                if not assembler.done:
                    raise Transient(f"the connection to {self._model.address.authority} broke: {error}") from None
        if idle.cancelled_caught and not assembler.whole:
            raise Transient(f"the server sent nothing for {self._patience // 60} minutes")
        return assembler.finish()

    def _one_line(self, message: str) -> str:
        """Servers echo keys, and answer with whole pages. The cause is at the start and the fix at the end."""
        if (key := self._model.api_key) and len(key) >= 8:  # A shorter one is a placeholder, such as "x".
            message = message.replace(key, "[key]")
        line = " ".join(well_formed(message).split())
        if len(line) > MAX_ERROR_LINE:
            line = f"{line[: MAX_ERROR_LINE - 150]} … {line[-150:]}"
        return f"{self._model.name}: " + "".join(filter(str.isprintable, line))


async def _check(response: Response) -> None:
    if response.status >= 300:
        body = b""
        with trio.move_on_after(5), suppress(trio.BrokenResourceError):
            body = await response.read_up_to(MAX_ERROR_BODY)
        raise refusal(response.status, response.headers, body)
    if "html" in response.headers.get("content-type", ""):
        raise ModelError("the server answered with a web page. Check base_url, which usually ends in /v1")
