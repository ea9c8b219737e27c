"""Messages as JSON, for the store and for programs: how to read them, those that version 0.1.0 stored included."""

from collections.abc import Callable
from typing import Any

import cattrs

from ivralo.runtime.models.messages import Assistant, Json, Message, Reasoning, Result, Slot, Text, User

_ROLES: dict[str, type[Message]] = {"user": User, "assistant": Assistant, "tool": Result}
_PARTS: dict[str, type[Text | Reasoning]] = {"text": Text, "reasoning": Reasoning}
# Version 0.1.0 marked these messages by their first words alone.
_OLD_SUMMARY = "[ivralo] Earlier steps were replaced by this summary:"
_OLD_NOTE = "[ivralo] "
_OLD_REFUSAL = "Refused: "


def configure(converter: cattrs.Converter) -> None:
    """Teach the converter to read messages. Writing them needs no help."""

    def read_message(data: Json, _: Any) -> Message:
        data = _current(data)
        return converter.structure(data, _ROLES[data["role"]])

    def read_slot(data: Json | None, _: Any) -> Slot:
        return None if data is None else converter.structure(data, _PARTS[data["type"]])

    def assistant_reader(kind: type[Assistant]) -> Callable[[Json, Any], Assistant]:
        read = converter.gen_structure_attrs_fromdict(kind)
        return lambda data, _: read(_current(data), kind)

    converter.register_structure_hook_func(lambda kind: kind == Message, read_message)
    converter.register_structure_hook_func(lambda kind: kind == Slot, read_slot)
    converter.register_structure_hook_factory(lambda kind: kind is Assistant, assistant_reader)


def _current(data: Json) -> Json:
    """Upgrade a message of version 0.1.0, which had no role and kept its reasoning in the provider's own form."""
    if "role" in data:
        return data
    if "call" in data:
        return data | {"role": "tool", "refused": data.get("failed", False) and data["text"].startswith(_OLD_REFUSAL)}
    if "calls" not in data:
        summary = data["text"].startswith(_OLD_SUMMARY)
        return data | {"role": "user", "summary": summary, "note": not summary and data["text"].startswith(_OLD_NOTE)}
    payload = dict(data.get("payload") or {})
    layout = _take_layout(payload)
    return data | {"role": "assistant", "layout": layout, "payload": payload or None}


def _take_layout(payload: Json) -> list[Json | None]:
    if "blocks" in payload:
        return [block and _anthropic_part(dict(block)) for block in payload.pop("blocks")]
    if "items" in payload:
        return [item and _responses_part(item) for item in payload.pop("items")]
    if "thinking" in payload:
        return [_reasoning(payload.pop("thinking"), "ollama", None)]
    fields = [field for field in ("reasoning_content", "reasoning") if field in payload]
    layout: list[Json | None] = [_reasoning(payload.pop(field), "chat", {"field": field}) for field in fields]
    if details := payload.pop("reasoning_details", None):
        layout.append(_reasoning("", "chat", {"details": details}))
    return layout


def _anthropic_part(block: Json) -> Json:
    return block if block["type"] == "text" else _reasoning(block.pop("thinking", ""), "anthropic", block)


def _responses_part(item: Json) -> Json:
    if item["type"] == "reasoning":
        return _reasoning("", "responses", item)
    phase = {"phase": item["phase"]} if "phase" in item else None
    return {"type": "text", "text": item["content"][0]["text"], "payload": phase}


def _reasoning(text: str, protocol: str, payload: Json | None) -> Json:
    return {"type": "reasoning", "text": text, "protocol": protocol, "payload": payload}
