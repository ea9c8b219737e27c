"""Small models often write a call as text. Where a reply is nothing else, it is taken as the call that was meant."""

import json
import re
from collections.abc import Collection
from typing import Any

from attrs import evolve

from ivralo.runtime.models.history import claim_id, well_formed
from ivralo.runtime.models.messages import Call, Reply, Request
from ivralo.runtime.models.transport.assembly import json_text

_WRAPPING = re.compile(
    r"(?>(?:\s+|[,;]|```(?:json|tool_call|tool_code)?|</?tool_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>)*)", re.I
)
_TAG = re.compile(r"^<tool_call>", re.MULTILINE)
_ARGUMENTS = ("arguments", "parameters", "args", "input")
_decode_at = json.JSONDecoder(strict=False).raw_decode


def recover_calls(reply: Reply, request: Request) -> Reply:
    message = reply.message
    if message.calls or reply.cut or not request.may_call:
        return reply
    start = _start(message.text)
    try:
        calls = _read_calls(message.text, start, {tool.name for tool in request.tools})
    except (ValueError, RecursionError):
        return reply
    return evolve(reply, message=evolve(message, text=message.text[:start].strip(), calls=calls)) if calls else reply


def _start(text: str) -> int:
    """Calls may follow the model's thinking. They follow prose only in tags, which outside a fence are no quotation."""
    start = text.find("</think>") + len("</think>") if text.lstrip().startswith("<think>") and "</think>" in text else 0
    if _read_past_wrapping(text, start)[1] in ("{", "["):
        return start
    tag = _TAG.search(text, start)
    return tag.start() if tag and text.count("```", start, tag.start()) % 2 == 0 else start


def _read_past_wrapping(text: str, position: int) -> tuple[int, str]:
    found = _WRAPPING.match(text, position)
    end = found.end() if found else position
    return end, text[end : end + 1]


def _read_calls(text: str, position: int, offered: Collection[str]) -> tuple[Call, ...]:
    """Raises ValueError unless all the rest of the text is calls."""
    calls: list[Call] = []
    taken: set[str] = set()
    while (ahead := _read_past_wrapping(text, position))[1]:
        value, position = _decode_at(text, ahead[0])
        if isinstance(value, dict):
            value = value.get("tool_calls", value)
        calls += (_call(each, claim_id("", taken), offered) for each in (value if isinstance(value, list) else [value]))
    return tuple(calls)


def _call(value: Any, id: str, offered: Collection[str]) -> Call:
    match value:
        case {"function": dict(inner)}:
            return _call(inner, id, offered)
        # With any other key it is data that happens to name a tool, such as that tool's definition.
        case {"name": str(name), **rest} if name in offered and rest.keys() <= {*_ARGUMENTS, "type", "id"}:
            arguments = next((rest[key] for key in _ARGUMENTS if key in rest), None)
            return Call(id, name, well_formed(json_text(arguments)) or "{}")
    raise ValueError("not a call")
