"""Chat Completions, as the many servers that call themselves OpenAI-compatible really speak it."""

from ivralo.runtime.models.history import move_images_out_of_results
from ivralo.runtime.models.messages import (
    Assistant,
    Image,
    Json,
    Message,
    Reasoning,
    Request,
    Result,
    Text,
    ToolSpec,
    User,
)
from ivralo.runtime.models.protocols.chat_stream import PROTOCOL, ChatAssembler
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.streaming import StreamingModel

UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini takes in place of its signature, on a call that another model made."""


class ChatModel(StreamingModel):
    route = "/chat/completions"
    assembler = ChatAssembler

    def __init__(
        self,
        name: str,
        wire_name: str,
        address: Address,
        api_key: str | None,
        window: int | None = None,
        extra_body: Json | None = None,
    ) -> None:
        super().__init__(name, wire_name, address, api_key, window)
        self._extra_body = extra_body or {}

    def body(self, request: Request) -> Json:
        """No output limit is sent: servers disagree on its name, and some charge it to the window."""
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += map(self._message, move_images_out_of_results(request.messages))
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
                content = [*map(_part, message.parts)] if message.images else message.text
                return {"role": "user", "content": content}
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
                for reasoning in message.reasoning(PROTOCOL):
                    said |= _reasoning_field(reasoning)
                return said | {"tool_calls": calls} if calls else said


def _part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": part.url}}


def _reasoning_field(reasoning: Reasoning) -> Json:
    """It goes back in the field that it came in."""
    payload = reasoning.payload or {}
    return {payload["field"]: reasoning.text} if "field" in payload else {"reasoning_details": payload["details"]}


def function_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
