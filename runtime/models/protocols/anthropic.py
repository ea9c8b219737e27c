"""Anthropic's Messages API, with prompt caching, and thinking blocks returned as they came."""

import json
from collections import defaultdict
from itertools import groupby

from ivralo.runtime.models.concessions import Quirk
from ivralo.runtime.models.listing import thinking_by_name
from ivralo.runtime.models.messages import (
    Assistant,
    Call,
    Effort,
    Image,
    Json,
    Message,
    ModelError,
    Reasoning,
    Request,
    Result,
    Slot,
    Text,
    Usage,
)
from ivralo.runtime.models.transport.assembly import Assembler, Draft, json_text, string, token_count
from ivralo.runtime.models.transport.streaming import StreamingModel

MAX_OUTPUT = 32_000
"""The API insists on a limit. This is the highest that all current models take."""
CACHED = {"cache_control": {"type": "ephemeral"}}
PROTOCOL = "anthropic"
BUDGETS = {"low": 2048, "medium": 8192, "high": 24_000}
LEAST_BUDGET = 1024


class AnthropicAssembler(Assembler):
    may_end_silently = True
    """Claude sometimes ends its turn without a word once its calls have done the work."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._blocks: dict[int, tuple[Json, defaultdict[str, list[str]]]] = {}
        """By index: how each block began, and the pieces of each of its fields."""
        self._counts: dict[str, int] = {}

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._take_delta(event["delta"], self._blocks[event["index"]][1])
            case "content_block_start":
                self._open(event["index"], event["content_block"])
            case "message_start":
                self._take_usage(event["message"].get("usage"))
            case "message_delta":
                self._take_usage(event.get("usage"))
                if (reason := event["delta"].get("stop_reason")) == "refusal":
                    raise ModelError("the model declined to go on. Reword the request, or choose another model")
                self.window_full |= reason == "model_context_window_exceeded"
                self.cut |= reason == "max_tokens" or self.window_full
                self.whole |= bool(reason)
            case "message_stop":
                self.whole = self.done = True

    def _open(self, index: int, block: Json) -> None:
        pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._blocks[index] = block, pieces
        if block["type"] == "tool_use":
            if block.get("input"):
                pieces["partial_json"].append(json_text(block["input"]))
            self.drafts.append(Draft(string(block.get("id")), string(block["name"]), pieces["partial_json"]))
        else:
            self._take_delta(block, pieces)

    def _take_delta(self, delta: Json, pieces: defaultdict[str, list[str]]) -> None:
        for field in "text", "partial_json", "thinking", "signature":
            if piece := delta.get(field):
                pieces[field].append(string(piece))
                if field == "text":
                    self.text.append(piece)
                elif field == "thinking":
                    self.thoughts.append(piece)

    def _take_usage(self, usage: Json | None) -> None:
        """The counts are running totals, and a later event may leave some out."""
        if usage:
            self._counts |= {name: tokens for name, value in usage.items() if (tokens := token_count(value))}
            if thinking := token_count(usage, "output_tokens_details", "thinking_tokens"):
                self._counts["thinking_tokens"] = thinking
            count = defaultdict(int, self._counts)
            read, written = count["cache_read_input_tokens"], count["cache_creation_input_tokens"]
            prompt = count["input_tokens"] + read + written
            self.usage = Usage(prompt, count["output_tokens"], read, written, count["thinking_tokens"])

    def layout(self) -> list[Slot]:
        layout: list[Slot] = []
        for block, pieces in self._blocks.values():
            match block["type"]:
                case "tool_use":
                    layout.append(None)
                case "text" if (text := "".join(pieces["text"])).strip():
                    layout.append(Text(text))
                case "thinking" if pieces["signature"] or not self.cut:
                    rest = {field: value for field, value in block.items() if field != "thinking"}
                    signed = rest | {"signature": "".join(pieces["signature"])}
                    layout.append(Reasoning("".join(pieces["thinking"]), PROTOCOL, signed))
                case "redacted_thinking":
                    layout.append(Reasoning("", PROTOCOL, block))
        return layout if any(isinstance(slot, Reasoning) for slot in layout) else []


class AnthropicModel(StreamingModel):
    route = "/v1/messages"
    models_route = "/v1/models"
    assembler = AnthropicAssembler
    binds_reasoning = True

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": self.api_key} if self.api_key else {})

    def body(self, request: Request) -> Json:
        """No temperature is set: the newest models refuse any."""
        turns: list[Json] = [
            {"role": "assistant" if spoken else "user", "content": [block for each in run for block in _blocks(each)]}
            for spoken, run in groupby(request.messages, lambda message: isinstance(message, Assistant))
        ]
        # One mark writes this request to the cache. The other is where the last request's mark was, which the
        # server would not find by itself behind more than 20 blocks, as after many calls at once.
        for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
            turn["content"][-1] |= CACHED
        limit = min(filter(None, (MAX_OUTPUT, self.listed.max_output, (self.window or 0) // 4)))
        body = {"model": self.wire_name, "max_tokens": limit, "messages": turns, "stream": True}
        if Quirk.NO_EFFORT not in self.concessions:
            body |= self._reasoning(request.effort, limit)
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system} | CACHED]
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
            if not request.may_call:
                body["tool_choice"] = {"type": "none"}
        return body

    def _reasoning(self, effort: Effort | None, limit: int) -> Json:
        """Newer models choose how long to think, and older ones are given a budget. Each refuses the other form."""
        form = self.listed.thinking or thinking_by_name(self.wire_name) or ("adaptive" if effort else "none")
        takes_effort = form == "adaptive" if self.listed.takes_effort is None else self.listed.takes_effort
        fields: Json = {"output_config": {"effort": effort}} if effort and takes_effort else {}
        if form == "adaptive":
            shown = {} if Quirk.NO_SUMMARY in self.concessions else {"display": "summarized"}
            fields["thinking"] = {"type": "adaptive", **shown}
        elif form == "enabled" and (budget := min(BUDGETS[effort or "medium"], limit * 3 // 4)) >= LEAST_BUDGET:
            fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
        return fields


def _blocks(message: Message) -> list[Json]:
    blocks = [block for part in message.parts if (block := _block(part))]
    if not isinstance(message, Result):
        return blocks
    content = blocks if message.images else message.text if blocks else "(no output)"
    return [{"type": "tool_result", "tool_use_id": message.call, "content": content, "is_error": message.failed}]


def _block(part: Text | Image | Reasoning | Call) -> Json | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.data}}
        case Call():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": json.loads(part.arguments)}
        case Reasoning(payload=dict(block)) if part.protocol == PROTOCOL:
            return block | {"thinking": part.text} if block["type"] == "thinking" else block
    return None
