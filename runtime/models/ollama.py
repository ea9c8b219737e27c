"""Ollama's own API. Its OpenAI-compatible one cannot set the window, and drops the oldest messages without a word."""

import json
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import trio
from attrs import evolve

from ivralo.runtime.models.address import Address, find_key
from ivralo.runtime.models.assembly import Assembler, Draft, json_text, string, token_count
from ivralo.runtime.models.chat import function_tool
from ivralo.runtime.models.client import Client
from ivralo.runtime.models.messages import (
    Assistant,
    Endpoint,
    Json,
    Message,
    Model,
    ModelError,
    Progress,
    Request,
    Result,
    Usage,
    User,
)
from ivralo.runtime.models.streaming import StreamingModel

DEFAULT_WINDOW = 32_768
"""Ollama's own default, 4,096 on most machines, is spent by the first file read."""
OLDEST = (0, 12, 6)
"""Earlier versions ignore `truncate`."""


@asynccontextmanager
async def open_model(
    name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
) -> AsyncIterator[Model]:
    model = check(name, endpoint)
    _require_recent(await _version(model))
    yield model


async def in_place_of(chat: StreamingModel) -> "OllamaModel | None":
    """The same model by Ollama's own API, if its server proves to be Ollama."""
    model = OllamaModel(chat.name, chat.wire_name, _root(chat.address), chat.api_key, chat.window or DEFAULT_WINDOW)
    _require_recent(version := await _version(model))
    return model if version else None


def check(name: str, endpoint: Endpoint) -> "OllamaModel":
    window = endpoint.window or DEFAULT_WINDOW
    return OllamaModel(f"ollama:{name}", name, find_server(endpoint.base_url), find_key(endpoint.api_key), window)


def find_server(base_url: str | None = None) -> Address:
    """As for Ollama itself, OLLAMA_HOST may leave out the scheme, the host or the port."""
    url = base_url or os.environ.get("OLLAMA_HOST", "").strip()
    if "://" not in url:
        host, slash, path = url.partition("/")
        host = f"127.0.0.1{host}" if host[:1] in ("", ":") else host
        url = f"http://{host}{'' if re.search(r':[0-9]+$', host) else ':11434'}{slash}{path}"
    return _root(Address.parse(url, "base_url" if base_url else "OLLAMA_HOST"))


def _root(address: Address) -> Address:
    return evolve(address, path=address.path.removesuffix("/v1").removesuffix("/api"))


def _require_recent(version: tuple[int, ...] | None) -> None:
    if version and (0, 0, 0) < version < OLDEST:  # A build from source calls itself 0.0.0.
        found, wanted = (".".join(map(str, each)) for each in (version, OLDEST))
        raise ModelError(f"Ollama {found} cuts long conversations without saying so: upgrade it to {wanted} or later")


async def _version(model: StreamingModel) -> tuple[int, ...] | None:
    """None from a gateway that does not pass the question on."""
    with (
        closing(Client(model.address, model.headers())) as client,
        trio.move_on_after(15),
        suppress(trio.BrokenResourceError),
    ):
        response = await client.send("GET", "/api/version")
        if found := re.search(rb'"version":\s*"(\d{1,9})\.(\d{1,9})\.(\d{1,9})', await response.read_up_to(4096)):
            return tuple(map(int, found.groups()))
    return None


class OllamaAssembler(Assembler):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._thinking: list[str] = []

    def take(self, event: Json) -> None:
        message = event.get("message") or {}
        if content := message.get("content"):
            self.text.append(string(content))
        if thinking := message.get("thinking"):
            self._thinking.append(thinking)
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.drafts.append(
                Draft(string(call.get("id")), string(function["name"]), [json_text(function.get("arguments"))])
            )
        if event.get("done"):
            self.whole = self.done = True
            self.cut = event.get("done_reason") == "length"
            if "eval_count" in event:
                self.usage = Usage(token_count(event.get("prompt_eval_count")), token_count(event["eval_count"]))

    def payload(self) -> Json | None:
        return {"thinking": "".join(self._thinking)} if self._thinking else None


class OllamaModel(StreamingModel):
    route = "/api/chat"
    assembler = OllamaAssembler

    def body(self, request: Request) -> Json:
        system = [{"role": "system", "content": request.system}] if request.system else []
        body = {
            "model": self.wire_name,
            "messages": [*system, *_messages(request.messages)],
            "stream": True,
            "truncate": False,
            "shift": False,
            "options": {"num_ctx": self.window},
        }
        if request.tools and request.may_call:  # There is no `tool_choice`.
            body["tools"] = [function_tool(tool) for tool in request.tools]
        return body


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    names: dict[str, str] = {}
    for message in messages:
        match message:
            case User():
                yield {"role": "user", "content": message.text}
            case Result():
                name = names.get(message.call, "")
                yield {"role": "tool", "tool_call_id": message.call, "tool_name": name, "content": message.text}
            case Assistant():
                names = {call.id: call.name for call in message.calls}
                calls = [
                    {"id": call.id, "function": {"name": call.name, "arguments": json.loads(call.arguments)}}
                    for call in message.calls
                ]
                said = {"role": "assistant", "content": message.text, **(message.payload or {})}
                yield said | {"tool_calls": calls} if calls else said
