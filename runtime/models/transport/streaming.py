"""What every provider over HTTP shares: post a request, stream the reply, and say plainly what went wrong."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from copy import copy

import trio
from attrs import evolve

from ivralo.runtime.models.concessions import Concessions, Quirk
from ivralo.runtime.models.failures import refusal
from ivralo.runtime.models.history import images_in, well_formed
from ivralo.runtime.models.listing import Listed
from ivralo.runtime.models.messages import (
    Aside,
    Connection,
    Json,
    ModelError,
    Omission,
    Reasoning,
    Reply,
    Request,
    Transient,
    ignore,
)
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.assembly import Assembler
from ivralo.runtime.models.transport.client import Client
from ivralo.runtime.models.transport.encoding import Encoded, encode
from ivralo.runtime.models.transport.http import Response
from ivralo.runtime.models.transport.lookup import fetch_listing
from ivralo.runtime.models.transport.thinking import Splitter, without_tags

IDLE_SECONDS = 600
LOCAL_IDLE_SECONDS = 3600
"""A model on this machine's CPU can be silent for most of an hour while it reads a long prompt."""
LINGER_SECONDS = 0.2
MAX_ERROR_BODY = 64 * 1024
MAX_ERROR_LINE = 600
MOST_CONCESSIONS = 12
"""For one request."""


class StreamingModel(ABC):
    route: str
    models_route = "/models"
    history_field = "messages"
    assembler: Callable[[str], Assembler]
    recovers_calls = True
    """Whether its models may write calls and reasoning as text, as open ones do behind any protocol."""

    def __init__(self, name: str, wire_name: str, address: Address, api_key: str | None, window: int | None) -> None:
        self.name = name
        self.wire_name = wire_name
        self.address = address
        self.api_key = api_key
        self.window = window
        self.extra_headers: Mapping[str, str] = {}
        self.listed = Listed(wire_name)
        self.concessions = Concessions()
        self.omissions: set[str] = set()
        """Those that the user has been told of."""

    @abstractmethod
    def body(self, request: Request) -> Json:
        """The request in the provider's dialect. Its history has been repaired."""

    def conceding(self, concessions: Concessions) -> "StreamingModel":
        """The client that makes these concessions."""
        model = copy(self)
        model.concessions = concessions
        return model

    def headers(self) -> dict[str, str]:
        if not self.api_key:
            return {}
        # Azure takes a token in the first and, on its older paths, a key only in the second.
        return {"Authorization": f"Bearer {self.api_key}"} | (
            {"api-key": self.api_key} if self.address.is_azure else {}
        )

    def all_headers(self) -> dict[str, str]:
        replaced = {name.lower() for name in self.extra_headers}
        return {
            **{name: text for name, text in self.headers().items() if name.lower() not in replaced},
            **self.extra_headers,
        }

    def adopt(self, listed: Listed) -> None:
        """Go by what the server's list says. The user's own `context_window` comes first."""
        self.listed, self.window = listed, self.window or listed.window
        if listed.sees is False:
            self.concessions = evolve(self.concessions, blind=True)

    @property
    def binds_reasoning(self) -> bool:
        return "claude" in self.wire_name.lower()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        with closing(Client(self.address, self.all_headers())) as client:
            yield _Connection(self, client)

    @property
    def root(self) -> Address:
        """Its address, which may have been pasted with the route on it."""
        return evolve(self.address, path=self.address.path.removesuffix(self.route))

    async def served_models(self) -> list[Listed] | None:
        """None if the server answers, but not with a list."""
        with self.plain_errors():
            return await fetch_listing(self.root, self.models_route, self.all_headers())

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Make each `ModelError` one short line with no key in it. It keeps the start (cause) and the end (fix)."""
        try:
            yield
        except ModelError as error:
            message = str(error)
            parts = (part for text in self.extra_headers.values() for part in re.split(r"[\s;,]+|(?<=\w)=(?=\w)", text))
            for secret in (self.api_key or "", *parts):
                if len(secret) >= 6 and secret != "Bearer":  # A shorter one is a placeholder, such as "x".
                    message = message.replace(secret, "[key]")
            line = " ".join(well_formed(message).split())
            if len(line) > MAX_ERROR_LINE:
                line = f"{line[: MAX_ERROR_LINE - 150]} … {line[-150:]}"
            error.detail = "".join(filter(str.isprintable, line))
            error.args = (f"{self.name}: {error.detail}",)
            raise


_Attempt = Encoded[StreamingModel]
"""A request, encoded with one set of concessions."""


class _Connection:
    def __init__(self, model: StreamingModel, client: Client) -> None:
        self._model = model
        self._client = client
        self._patience = LOCAL_IDLE_SECONDS if model.address.loopback else IDLE_SECONDS
        self._accepted = False
        """The latest request has yielded something, which another in its place would repeat."""

    async def complete(
        self, request: Request, on_text: Callable[[str], None], on_aside: Callable[[Aside], None] = ignore
    ) -> Reply:
        """A refused request is sent again at once, if the refusal points to a concession that would change it."""
        model = self._model
        sent, tries = encode(request, model.conceding(model.concessions)), 0
        most = MOST_CONCESSIONS + len(request.tools)
        with model.plain_errors():
            while True:
                try:
                    reply = await self._post(sent, on_text, on_aside)
                    break
                except ModelError as error:
                    if (tries := tries + 1) > most or not (other := self._instead(request, sent, error)):
                        raise
                    sent = other
                finally:
                    self._client.release()
        if not sent.model.concessions.passing:
            model.concessions |= sent.model.concessions
        for text in _omissions(model, request):
            if text not in model.omissions:
                model.omissions.add(text)
                on_aside(Omission(text))
        return evolve(reply, message=evolve(reply.message, bound_to=sent.digest)) if sent.digest else reply

    def _instead(self, request: Request, sent: _Attempt, error: ModelError) -> _Attempt | None:
        if self._accepted or not error.may_concede:
            return None
        # The provider's words, without the name of the model, which may hold any of them.
        complaint = re.sub(rf"(?<![\w-]){re.escape(self._model.wire_name)}(?![\w-])", "", str(error))
        sent = encode(request := evolve(request, memo=None), self._model.conceding(sent.model.concessions))
        for concessions in sent.model.concessions.after(error, complaint, request, sent.request):
            if (other := encode(request, self._model.conceding(concessions))).body != sent.body:
                return other
        return None

    async def _post(self, sent: _Attempt, on_text: Callable[[str], None], on_aside: Callable[[Aside], None]) -> Reply:
        model, splitter = sent.model, Splitter(on_text, on_aside)
        assembler, self._accepted = model.assembler(model.name), False
        clock, moved = trio.lowlevel.current_clock(), trio.current_time()
        show = splitter.take if model.recovers_calls else on_text
        with trio.move_on_after(self._patience) as idle:
            try:
                response = await self._client.send("POST", model.route, sent.body, model.address)
                await check_status(response)
                on_text("")
                while not assembler.done:
                    text = assembler.feed(data := await response.read())
                    if assembler.thoughts:
                        on_aside(Reasoning(well_formed("".join(assembler.thoughts))))
                        assembler.thoughts.clear()
                        self._accepted = True
                    if text:
                        show(text)
                        self._accepted = True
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
                    raise Transient(f"the connection to {model.address.authority} broke: {error}") from None
            finally:
                if usage := assembler.reported:
                    self._accepted = True
                    on_aside(usage)
        if idle.cancelled_caught and not assembler.whole:
            raise Transient(f"the server sent nothing for {self._patience // 60} minutes")
        reply = assembler.finish()
        if not model.recovers_calls:
            return reply
        from ivralo.runtime.models.transport.recover import recover_calls

        splitter.flush()
        return assembler.unless_empty(recover_calls(evolve(reply, message=without_tags(reply.message)), sent.request))


def _omissions(model: StreamingModel, request: Request) -> Iterator[str]:
    concessions = model.concessions
    if (concessions.blind or concessions.images) and any(map(concessions.refuses, images_in(request.messages))):
        refused = "takes no images" if concessions.blind else "refused a request with images"
        yield f"{model.name} {refused}, so it gets a note in place of each that is left out."
    if Quirk.NO_EFFORT in concessions and request.effort:
        yield f"{model.name} refused the effort, so it reasons as it does by default."
    yield from (f"{model.name} refused the schema of {tool}, so it is left out." for tool in sorted(concessions.tools))


async def check_status(response: Response) -> None:
    if response.status >= 300:
        body = b""
        with trio.move_on_after(5), suppress(trio.BrokenResourceError):
            body = await response.read_up_to(MAX_ERROR_BODY)
        raise refusal(response.status, response.headers, body)
    if "html" in response.headers.get("content-type", ""):
        raise ModelError("the server answered with a web page. Check base_url, which usually ends in /v1")
