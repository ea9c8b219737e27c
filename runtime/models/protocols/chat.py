"""Chat Completions, as the many servers that call themselves OpenAI-compatible really speak it."""

import re
from itertools import chain, groupby, pairwise
from typing import Any

from attrs import evolve

from ivralo.runtime.models.concessions import Concessions, Quirk
from ivralo.runtime.models.failures import failure
from ivralo.runtime.models.history import bridged, canonical, move_images_out_of_results
from ivralo.runtime.models.listing import reasons_by_name, thinking_by_name
from ivralo.runtime.models.messages import (
    Assistant,
    Effort,
    Image,
    Json,
    Message,
    ModelError,
    Reasoning,
    Reply,
    Request,
    Result,
    Text,
    ToolSpec,
    Transient,
    Usage,
    User,
)
from ivralo.runtime.models.transport import thinking
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.assembly import Assembler, Draft, json_text, string, token_count
from ivralo.runtime.models.transport.streaming import StreamingModel

PROTOCOL = "chat"
# Each has the standard place first. The others are DeepSeek's, Moonshot's, and those of gateways to Claude.
_CACHE_READ = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),
    ("cached_tokens",),
    ("cache_read_input_tokens",),
)
_CACHE_WRITE = (("prompt_tokens_details", "cache_write_tokens"), ("cache_creation_input_tokens",))
UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini takes in place of its signature, on a call that another model made."""
FAMILIES = {
    r"stral\b|mixtral|pixtral": (Quirk.SHORT_IDS, Quirk.BRIDGED_ROLES),
    r"\.googleapis\.com ": (Quirk.SIGNED_CALLS,),
    r"deepseek": (Quirk.REASONING_WITH_CALLS,),
    r"(\.azure\.(com|us)|azure-api\.net) (gpt-|o\d)": (Quirk.RESPONSES_ONLY,),
}
"""What is known beforehand from a host and a model's name. Under any other name, the first refusal tells."""


class ChatAssembler(Assembler):
    """Reads a stream, with every server's way of splitting calls and reasoning into pieces."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._by_id: dict[str, tuple[Draft, Any]] = {}
        self._by_index: dict[Any, Draft] = {}
        self._signature: Json | None = None

    def take(self, event: Json) -> None:
        if "usage" in event:
            self.take_usage(event)
        if choices := event.get("choices"):
            if "usage" in (choice := choices[0]):
                self.take_usage(choice)
            if delta := choice.get("delta") or choice.get("message"):
                if content := delta.get("content") or delta.get("refusal"):
                    self.text.append(content if type(content) is str else self._text_of_parts(content))
                if len(delta) > 1 or not content:
                    self._take_rest(delta)
                    if delta.get("tool_calls"):
                        self.whole = False  # A finish reason that came before this was not the end.
            if reason := choice.get("finish_reason"):
                self._take_ending(reason, choice)

    def take_usage(self, event: Json) -> None:
        if usage := event.get("usage"):
            self.usage = _usage(usage)

    def _text_of_parts(self, parts: list[Json]) -> str:
        """Mistral sends its reasoning as parts of the content."""
        thinking = (inner for part in parts if part.get("type") == "thinking" for inner in part["thinking"])
        self.thoughts += (string(inner.get("text")) for inner in thinking)
        return "".join(part["text"] for part in parts if part.get("type") == "text")

    def _take_ending(self, reason: str, choice: Json) -> None:
        if reason in ("error", "insufficient_system_resource", "abort"):
            raise failure(choice) if choice.get("error") else Transient(f"the server broke off its reply ({reason})")
        if reason == "content_filter":
            raise ModelError("the provider's content filter stopped the reply. Reword the request")
        self.window_full |= reason in ("model_length", "model_context_window_exceeded")
        self.cut |= reason == "length" or self.window_full
        # Some proxies give a reason with every piece, so one that comes with half a call is no proof of an end.
        delta = choice.get("delta") or {}
        self.whole = self.cut or not delta.get("tool_calls") or _is_closed(self.drafts[-1])

    def _take_rest(self, delta: Json) -> None:
        for field in "reasoning_content", "reasoning":
            if isinstance(piece := delta.get(field), str):
                self._reasoning.setdefault(field, []).append(piece)
        if isinstance(thought := delta.get("reasoning_content") or delta.get("reasoning"), str):
            self.thoughts.append(thought)
        self._details += delta.get("reasoning_details") or ()
        self._signature = delta.get("extra_content") or self._signature
        for piece in delta.get("tool_calls") or ():
            function = piece.get("function") or {}
            name, arguments = string(function.get("name")), json_text(function.get("arguments"))
            draft = self._draft_for(string(piece.get("id")), piece.get("index"), name, arguments)
            draft.name = draft.name or name
            if arguments:
                draft.arguments.append(arguments)
            if signature := piece.get("extra_content"):
                draft.payload = {"extra_content": signature}

    def _draft_for(self, id: str, index: Any, name: str, arguments: str) -> Draft:
        """The call that a piece belongs to. Servers omit ids and indexes, and repeat both across calls."""
        if id in self._by_id:
            draft, first_index = self._by_id[id]
            found = draft if index in (None, first_index) else self._by_index.get(index)
        elif id:
            found = None
        elif index is not None:
            found = self._by_index.get(index)
        else:
            found = self.drafts[-1] if self.drafts else None
        if found and name and found.name:
            restarts = arguments.startswith("{") or (not id and index is None)
            if name != found.name or (restarts and _is_closed(found)):
                found = None
        if found is None:
            found = self._by_index[index] = Draft(id)
            self.drafts.append(found)
            if id:
                self._by_id[id] = found, index
        return found

    def layout(self) -> list[Reasoning]:
        # Some hosts fill both fields with the same text. An empty one still goes back: DeepSeek wants the key.
        texts = [Reasoning("".join(pieces), PROTOCOL, {"field": field}) for field, pieces in self._reasoning.items()]
        layout = [max(texts, key=lambda reasoning: len(reasoning.text))] if texts else []
        if self._details:  # They repeat that text, with its signatures.
            layout.append(Reasoning("", PROTOCOL, {"details": _merge_details(self._details)}))
        return layout

    def payload(self) -> Json | None:
        return {"extra_content": self._signature} if self._signature else None

    def finish(self) -> Reply:
        if self._signature and self.drafts and not self.drafts[0].payload:
            self.drafts[0].payload, self._signature = {"extra_content": self._signature}, None
        return super().finish()


def _usage(usage: Json) -> Usage:
    prompt, completion = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    # Gemini and xAI count reasoning in the total, and leave it out of the completion.
    uncounted = max(0, token_count(usage, "total_tokens") - prompt - completion) if prompt else 0
    return Usage(
        prompt,
        completion + uncounted,
        max(token_count(usage, *path) for path in _CACHE_READ),
        max(token_count(usage, *path) for path in _CACHE_WRITE),
        token_count(usage, "completion_tokens_details", "reasoning_tokens") or uncounted,
    )


def _is_closed(draft: Draft) -> bool:
    return bool(draft.arguments and draft.arguments[-1].rstrip().endswith("}") and canonical("".join(draft.arguments)))


def _merge_details(pieces: list[Json]) -> list[Json]:
    """Join the streamed pieces of each block of reasoning. Encrypted blocks come whole."""
    merged = []
    for (kind, _), group in groupby(pieces, lambda piece: (piece.get("type"), piece.get("index"))):
        run = list(group)
        if field := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(kind)):
            whole = {key: value for piece in run for key, value in piece.items() if value not in (None, "")}
            run = [whole | {field: "".join(string(piece.get(field)) for piece in run)}]
        merged += run
    return merged


class ChatModel(StreamingModel):
    route = "/chat/completions"
    assembler = ChatAssembler

    def __init__(
        self, name: str, wire_name: str, address: Address, api_key: str | None, window: int | None = None
    ) -> None:
        super().__init__(name, wire_name, address, api_key, window)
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
        return body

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
