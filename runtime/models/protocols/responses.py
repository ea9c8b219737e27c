"""OpenAI's Responses API, used statelessly: nothing is stored there, and reasoning travels encrypted in the history."""

from ivralo.runtime.models.failures import failure
from ivralo.runtime.models.history import interleave
from ivralo.runtime.models.messages import (
    Assistant,
    Json,
    Message,
    ModelError,
    Request,
    Result,
    Usage,
    User,
)
from ivralo.runtime.models.transport.assembly import Assembler, Draft, json_text, string, token_count
from ivralo.runtime.models.transport.streaming import StreamingModel


class ResponsesAssembler(Assembler):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._layout: list[Json | None] = []
        self._settled = 0
        """How many pieces of the text belong to items that are done."""
        self._items = 0

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                if self._settled and self._settled == len(self.text):
                    self.text.append("\n\n")
                self.text.append(string(event["delta"]))
            case "response.output_item.done":
                self._take_item(event["item"])
            case "response.completed" | "response.incomplete":
                self._take_ending(event["response"], event["type"] == "response.incomplete")
            case "response.failed":
                raise failure(event["response"].get("error"))

    def _take_item(self, item: Json) -> None:
        """Items go back without their ids, which would refer to stored copies."""
        self._items += 1
        match item.get("type"):
            case "function_call":
                self.drafts.append(
                    Draft(string(item.get("call_id")), string(item["name"]), [json_text(item.get("arguments"))])
                )
                self._layout.append(None)
                self.cut |= item.get("status") == "incomplete"
            case "reasoning" if item.get("encrypted_content"):
                self._layout.append(
                    {
                        "type": "reasoning",
                        "summary": item.get("summary") or [],
                        "encrypted_content": item["encrypted_content"],
                    }
                )
            case "message":
                text = "".join(string(part.get("text") or part.get("refusal")) for part in item.get("content") or ())
                if text and self._settled == len(self.text):
                    self.text.append(f"\n\n{text}" if self._settled else text)
                if text := text or "".join(self.text[self._settled :]):
                    self._layout.append(_said(text) | ({"phase": item["phase"]} if item.get("phase") else {}))
                self._settled = len(self.text)

    def _take_ending(self, response: Json, incomplete: bool) -> None:
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            raise ModelError("the provider's content filter stopped the reply. Reword the request")
        if not self._items:
            for item in response.get("output") or ():
                self._take_item(item)
        if usage := response.get("usage"):
            self.usage = Usage(token_count(usage.get("input_tokens")), token_count(usage.get("output_tokens")))
        self.cut |= incomplete or response.get("status") == "incomplete"
        self.whole = self.done = True

    def payload(self) -> Json | None:
        """A cut reply keeps no reasoning, as an item of it that has lost what followed is refused."""
        needed = any(item and ("encrypted_content" in item or "phase" in item) for item in self._layout)
        return {"items": self._layout} if needed and not self.cut else None


class ResponsesModel(StreamingModel):
    route = "/responses"
    assembler = ResponsesAssembler

    def body(self, request: Request) -> Json:
        body = {
            "model": self.wire_name,
            "instructions": request.system,
            "input": [item for message in request.messages for item in _items(message)],
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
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
            return [{"role": "user", "content": message.text}]
        case Result():
            return [{"type": "function_call_output", "call_id": message.call, "output": message.text}]
        case Assistant():
            calls = [
                {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
                for call in message.calls
            ]
            layout = (message.payload or {}).get("items") or ([_said(message.text)] if message.text else [])
            items = list(interleave(layout, calls))
            while items and items[-1]["type"] == "reasoning":
                items.pop()
            return items


def _said(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
