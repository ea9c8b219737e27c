"""OpenAI's Responses API, used statelessly: nothing is stored there, and reasoning travels encrypted in the history."""

from ivralo.runtime.models.concessions import Quirk
from ivralo.runtime.models.failures import failure
from ivralo.runtime.models.listing import reasons_by_name
from ivralo.runtime.models.messages import (
    Assistant,
    Call,
    Json,
    Message,
    ModelError,
    Reasoning,
    Request,
    Result,
    Slot,
    Text,
    Usage,
    User,
)
from ivralo.runtime.models.transport.assembly import Assembler, Draft, json_text, string, token_count
from ivralo.runtime.models.transport.streaming import StreamingModel

PROTOCOL = "responses"


class ResponsesAssembler(Assembler):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._layout: list[Slot] = []
        self._settled = 0
        """How many pieces of the text belong to items that are done."""
        self._items = 0

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                if self._settled and self._settled == len(self.text):
                    self.text.append("\n\n")
                self.text.append(string(event["delta"]))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.thoughts.append(string(event["delta"]))
            case "response.reasoning_summary_part.done":
                self.thoughts.append("\n\n")
            case "response.output_item.done":
                self._take_item(event["item"])
            case "response.completed" | "response.incomplete":
                self._take_ending(event["response"], event["type"] == "response.incomplete")
            case "response.failed":
                self.take_usage(event["response"])
                raise failure(event["response"].get("error"))

    def _take_item(self, item: Json) -> None:
        self._items += 1
        match item.get("type"):
            case "function_call":
                self.drafts.append(
                    Draft(
                        string(item.get("call_id")),
                        string(item["name"]),
                        [json_text(item.get("arguments"))],
                        _kept(item, "id"),
                    )
                )
                self._layout.append(None)
                self.cut |= item.get("status") == "incomplete"
            case "reasoning" if item.get("encrypted_content"):
                summary = item.get("summary") or []
                kept = {"type": "reasoning", "summary": summary, "encrypted_content": item["encrypted_content"]}
                kept |= _kept(item, "id") or {}
                self._layout.append(Reasoning("\n\n".join(string(one.get("text")) for one in summary), PROTOCOL, kept))
            case "message":
                text = "".join(string(part.get("text") or part.get("refusal")) for part in item.get("content") or ())
                if text and self._settled == len(self.text):
                    self.text.append(f"\n\n{text}" if self._settled else text)
                if text := text or "".join(self.text[self._settled :]):
                    self._layout.append(Text(text, _kept(item, "id", "phase")))
                self._settled = len(self.text)

    def _take_ending(self, response: Json, incomplete: bool) -> None:
        self.take_usage(response)
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            raise ModelError("the provider's content filter stopped the reply. Reword the request")
        if not self._items:
            for item in response.get("output") or ():
                self._take_item(item)
        self.cut |= incomplete or response.get("status") == "incomplete"
        self.whole = self.done = True

    def take_usage(self, event: Json) -> None:
        if usage := event.get("usage"):
            self.usage = Usage(
                token_count(usage, "input_tokens"),
                token_count(usage, "output_tokens"),
                token_count(usage, "input_tokens_details", "cached_tokens"),
                token_count(usage, "input_tokens_details", "cache_write_tokens"),
                token_count(usage, "output_tokens_details", "reasoning_tokens"),
            )

    def layout(self) -> list[Slot]:
        """A cut reply keeps no reasoning, as an item of it that has lost what followed is refused."""
        return self._layout if any(slot and slot.payload for slot in self._layout) and not self.cut else []


def _kept(item: Json, *fields: str) -> Json | None:
    return {field: item[field] for field in fields if item.get(field)} or None


class ResponsesModel(StreamingModel):
    route = "/responses"
    history_field = "input"
    assembler = ResponsesAssembler

    def body(self, request: Request) -> Json:
        body: Json = {
            "model": self.wire_name,
            "instructions": request.system,
            "input": [item for message in request.messages for item in _items(message)],
            "stream": True,
            "store": False,
        }
        if Quirk.NO_EFFORT not in self.concessions:
            body["include"] = ["reasoning.encrypted_content"]
            if effort := request.effort or ("medium" if reasons_by_name(self.wire_name) else None):
                body["reasoning"] = {"effort": effort} | (
                    {} if Quirk.NO_SUMMARY in self.concessions else {"summary": "auto"}
                )
        if request.tools:
            # Strict mode, the default, would make every optional argument required.
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": False,
                }
                for tool in request.tools
            ]
            if not request.may_call:
                body["tool_choice"] = "none"
        return body


def _items(message: Message) -> list[Json]:
    match message:
        case User():
            return [{"role": "user", "content": _content(message)}]
        case Result():
            return [{"type": "function_call_output", "call_id": message.call, "output": _content(message)}]
        case Assistant():
            # Reasoning and what it led to go back with their ids or all without: the server checks that they pair up.
            linked = any("id" in (part.payload or {}) for part in message.reasoning(PROTOCOL))
            items = [item for part in message.parts if (item := _item(part, linked))]
            while items and items[-1]["type"] == "reasoning":
                items.pop()
            return items


def _content(message: User | Result) -> str | list[Json]:
    if not message.images:
        return message.text
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": part.url, "detail": "auto"}
        for part in message.parts
    ]


def _item(part: Text | Reasoning | Call, linked: bool) -> Json | None:
    kept = {
        field: value for field, value in (part.payload or {}).items() if field == "phase" or (linked and field == "id")
    }
    match part:
        case Text() if "id" in kept:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            return {"type": "message", "role": "assistant", "status": "completed", "content": content, **kept}
        case Text():
            return {"type": "message", "role": "assistant", "content": part.text, **kept}
        case Call():
            return {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments, **kept}
        case Reasoning():
            return part.payload if part.protocol == PROTOCOL else None
