"""Chat Completions, as the many servers that call themselves OpenAI-compatible really speak it."""

import re
from itertools import chain, pairwise

from attrs import evolve

from ivralo.runtime.models.concessions import Concessions, Quirk
from ivralo.runtime.models.history import bridged, move_images_out_of_results
from ivralo.runtime.models.listing import reasons_by_name, thinking_by_name
from ivralo.runtime.models.messages import (
    Assistant,
    Effort,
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
from ivralo.runtime.models.transport import thinking
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.streaming import StreamingModel

UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini takes in place of its signature, on a call that another model made."""
FAMILIES = {
    r"stral\b|mixtral|pixtral": (Quirk.SHORT_IDS, Quirk.BRIDGED_ROLES),
    r"\.googleapis\.com ": (Quirk.SIGNED_CALLS,),
    r"deepseek": (Quirk.REASONING_WITH_CALLS,),
    r"(\.azure\.(com|us)|azure-api\.net) (gpt-|o\d)": (Quirk.RESPONSES_ONLY,),
}
"""What is known beforehand from a host and a model's name. Under any other name, the first refusal tells."""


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
        known = (
            quirks for family, quirks in FAMILIES.items() if re.search(family, f"{address.host} {wire_name}", re.I)
        )
        self.concessions = self.concessions.having(*chain(*known))

    def conceding(self, concessions: Concessions) -> StreamingModel:
        if Quirk.RESPONSES_ONLY not in concessions:
            return super().conceding(concessions)
        from ivralo.runtime.models.protocols.responses import ResponsesModel

        address, name = self.root, self.wire_name
        # Azure names the model in the path for Chat Completions, and in the body for Responses.
        if deployed := re.fullmatch(r"(.*/openai)/deployments/([^/]+)", address.path):
            address, name = evolve(address, path=f"{deployed[1]}/v1", query=""), deployed[2]
        return ResponsesModel(self.name, name, address, self.api_key, self.window).conceding(concessions)

    def body(self, request: Request) -> Json:
        """No output limit is sent: servers disagree on its name, and some charge it to the window."""
        history = move_images_out_of_results(request.messages)
        messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
        messages += map(self._message, bridged(history) if Quirk.BRIDGED_ROLES in self.concessions else history)
        if "claude" in self.wire_name.lower() and Quirk.NO_CACHE_MARKS not in self.concessions:
            _mark_for_caching(messages)
        body = {"model": self.wire_name, "messages": messages, "stream": True}
        if Quirk.NO_STREAM_OPTIONS not in self.concessions:
            body["stream_options"] = {"include_usage": True}
        if Quirk.NO_EFFORT not in self.concessions:
            body |= self._reasoning(request.effort)
        if request.tools:
            body["tools"] = [function_tool(tool) for tool in request.tools]
            if not request.may_call:
                body["tool_choice"] = "none"
        return body | self._extra_body

    def _reasoning(self, effort: Effort | None) -> Json:
        if not (
            effort or reasons_by_name(self.wire_name) or thinking_by_name(self.wire_name) in ("adaptive", "enabled")
        ):
            return {}
        if self.address.is_under("openrouter.ai"):
            return {"reasoning": {"effort": effort or "medium"}}
        return {"reasoning_effort": effort or "medium"}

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
                    | {field: value for field, value in (call.payload or {}).items() if field == "extra_content"}
                    for call in message.calls
                ]
                if calls and Quirk.SIGNED_CALLS in self.concessions:
                    calls[0] = UNSIGNED | calls[0]
                said = {"role": "assistant", "content": message.text, **(message.payload or {})}
                for reasoning in message.reasoning(PROTOCOL):
                    said |= _reasoning_field(reasoning)
                if not calls:
                    return said
                # Models that think between calls expect to find that thinking again.
                for reasoning in message.reasoning(thinking.PROTOCOL):
                    said["content"] = f"<think>{reasoning.text}</think>\n\n{message.text}"
                if Quirk.REASONING_WITH_CALLS in self.concessions:
                    said.setdefault("reasoning_content", said.get("reasoning", ""))
                return said | {"tool_calls": calls}


def _mark_for_caching(messages: list[Json]) -> None:
    """Gateways cache Claude only up to a mark: on the system prompt, this request's end, and the last one's."""
    ends = [one for one, after in pairwise([*messages, {"role": "assistant"}]) if after["role"] == "assistant"]
    for message in [one for one in messages[:1] if one["role"] == "system"] + ends[-2:]:
        if content := message["content"]:
            *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            message["content"] = [*parts, last | {"cache_control": {"type": "ephemeral"}}]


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
