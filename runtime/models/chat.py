"""Chat Completions, as the many servers that call themselves OpenAI-compatible really speak it."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.address import Address, find_address, find_key
from ivralo.runtime.models.chat_stream import ChatAssembler
from ivralo.runtime.models.messages import (
    Assistant,
    Endpoint,
    Json,
    Message,
    Model,
    Progress,
    Request,
    Result,
    ToolSpec,
    User,
)
from ivralo.runtime.models.streaming import StreamingModel

OLLAMA_PORT = 11434
UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini takes in place of its signature, on a call that another model made."""


@asynccontextmanager
async def open_model(
    name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
) -> AsyncIterator[Model]:
    model = check(name, endpoint)
    if isinstance(model, ChatModel) and model.address.port == OLLAMA_PORT:
        from ivralo.runtime.models import ollama

        model = await ollama.in_place_of(model) or model
    yield model


def check(name: str, endpoint: Endpoint) -> Model:
    usual = os.environ.get("OPENAI_BASE_URL", "")
    if not (url := endpoint.base_url or usual):
        fix = 'set IVRALO_BASE_URL, or base_url = "http://127.0.0.1:8080/v1" in config.toml'
        raise UsageProblem(f"chat:{name} needs its server's address: {fix}")
    address = find_address(endpoint.base_url, "OPENAI_BASE_URL", "")
    if address.host == "api.openai.com":  # Its current models refuse tools over Chat Completions.
        from ivralo.runtime.models import openai

        return openai.check(name, endpoint, provider="chat")
    # OpenAI's key must not reach another company merely because both are set up on this machine.
    paired = address.loopback or url.rstrip("/") == usual.rstrip("/")
    key = find_key(endpoint.api_key, "OPENAI_API_KEY" if paired else None)
    return ChatModel(f"chat:{name}", name, url, key, endpoint.window)


class ChatModel(StreamingModel):
    route = "/chat/completions"
    assembler = ChatAssembler

    def __init__(
        self,
        name: str,
        wire_name: str,
        base_url: str,
        api_key: str | None,
        window: int | None = None,
        extra_body: Json | None = None,
    ) -> None:
        super().__init__(name, wire_name, Address.parse(base_url), api_key, window)
        self._extra_body = extra_body or {}

    def body(self, request: Request) -> Json:
        """No output limit is sent: servers disagree on its name, and some charge it to the window."""
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += map(self._message, request.messages)
        body = {
            "model": self.wire_name,
            "messages": messages,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [function_tool(tool) for tool in request.tools]
            if not request.may_call:
                body["tool_choice"] = "none"
        return body | self._extra_body

    def _message(self, message: Message) -> Json:
        match message:
            case User():
                return {"role": "user", "content": message.text}
            case Result():
                return {"role": "tool", "tool_call_id": message.call, "content": message.text}
            case Assistant():
                calls: list[Json] = [
                    {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                    | (call.payload or {})
                    for call in message.calls
                ]
                if calls and self.address.host.endswith(".googleapis.com"):
                    calls[0] = UNSIGNED | calls[0]
                said = {"role": "assistant", "content": message.text, **(message.payload or {})}
                return said | {"tool_calls": calls} if calls else said


def function_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
