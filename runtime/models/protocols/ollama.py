"""Ollama's own API, with its window set and truncation turned off."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import trio

from ivralo.runtime.models.concessions import Quirk
from ivralo.runtime.models.messages import (
    Assistant,
    Json,
    Message,
    ModelError,
    Reasoning,
    Request,
    Result,
    Usage,
    User,
)
from ivralo.runtime.models.protocols.chat import function_tool
from ivralo.runtime.models.transport.assembly import Assembler, Draft, json_text, string, token_count
from ivralo.runtime.models.transport.client import Client
from ivralo.runtime.models.transport.streaming import StreamingModel

PROTOCOL = "ollama"
OLDEST = (0, 12, 6)
"""Earlier versions ignore `truncate`."""


async def check_version(model: StreamingModel) -> bool:
    """Raise `ModelError` if the server is too old. Returns whether it told its version, as only Ollama does."""
    version = await _version(model)
    if version and (0, 0, 0) < version < OLDEST:  # A build from source calls itself 0.0.0.
        found, wanted = (".".join(map(str, each)) for each in (version, OLDEST))
        raise ModelError(f"Ollama {found} cuts long conversations without saying so: upgrade it to {wanted} or later")
    return version is not None


async def _version(model: StreamingModel) -> tuple[int, ...] | None:
    """None from a gateway that does not pass the question on."""
    with (
        closing(Client(model.address, model.all_headers())) as client,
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
            self._thinking.append(string(thinking))
            self.thoughts.append(thinking)
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.drafts.append(
                Draft(string(call.get("id")), string(function["name"]), [json_text(function.get("arguments"))])
            )
        if event.get("done"):
            self.whole = self.done = True
            self.cut = event.get("done_reason") == "length"
            if "eval_count" in event:
                counts = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
                self.usage = Usage(*(token_count(event, name) for name in counts))

    def layout(self) -> list[Reasoning]:
        return [Reasoning("".join(self._thinking), PROTOCOL)] if self._thinking else []


class OllamaModel(StreamingModel):
    route = "/api/chat"
    models_route = "/api/tags"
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
        if request.effort and Quirk.NO_EFFORT not in self.concessions:
            body["think"] = request.effort
        if request.tools and request.may_call:  # There is no `tool_choice`.
            body["tools"] = [function_tool(tool) for tool in request.tools]
        return body


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    names: dict[str, str] = {}
    for message in messages:
        match message:
            case User():
                yield {"role": "user", **_content(message)}
            case Result():
                name = names.get(message.call, "")
                yield {"role": "tool", "tool_call_id": message.call, "tool_name": name, **_content(message)}
            case Assistant():
                names = {call.id: call.name for call in message.calls}
                calls = [
                    {"id": call.id, "function": {"name": call.name, "arguments": json.loads(call.arguments)}}
                    for call in message.calls
                ]
                said = {"role": "assistant", "content": message.text}
                if reasoning := message.reasoning(PROTOCOL):
                    said["thinking"] = "".join(part.text for part in reasoning)
                yield said | {"tool_calls": calls} if calls else said


def _content(message: User | Result) -> Json:
    images = {"images": [image.data for image in message.images]} if message.images else {}
    return {"content": message.text, **images}
