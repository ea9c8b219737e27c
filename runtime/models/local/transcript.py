"""A conversation with calls as plain turns of text, which any model's chat template takes."""

import json
import re
from collections.abc import Iterable
from itertools import groupby

from ivralo.runtime.models.history import without_images
from ivralo.runtime.models.messages import Assistant, Json, Message, Result, ToolSpec

OPENING = "<tool_call>\n"
ANSWER = ToolSpec(
    "final_answer",  # The name that small models learn in training.
    "Reply to the user. Call it when the task is done, or needs no other function.",
    {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]},
)
_TURN_MARKER = re.compile(r"<(?=[|\uff5c][\w\u2581]+[|\uff5c]>|(start|end)_of_turn>)|\[(?=/?INST])")


def turns(system: str, history: Iterable[Message], model: str, with_calls: bool) -> list[Json]:
    """The system's turn comes first, and then the two sides alternate, as some templates demand."""
    said = [("system", system)]
    for is_reply, group in groupby(map(without_images, history), lambda message: isinstance(message, Assistant)):
        said.append(("assistant" if is_reply else "user", "\n".join(_text(one, model, with_calls) for one in group)))
    # A file that mentions a marker must not end its turn: a zero-width space keeps it text.
    return [{"role": role, "content": _TURN_MARKER.sub("\\g<0>\u200b", text)} for role, text in said]


def _text(message: Message, model: str, with_calls: bool) -> str:
    if isinstance(message, Result):
        return f"<tool_response>\n{message.text}\n</tool_response>"
    if not isinstance(message, Assistant) or not (with_calls or message.calls):
        return message.text
    # Word for word what it wrote, which sets the example and is in the engine's cache.
    if message.model == model and (written := (message.payload or {}).get("written")):
        return str(written)
    calls = [(call.name, call.parsed_arguments()) for call in message.calls] or [
        (ANSWER.name, {"answer": message.text})
    ]
    return "\n".join(written_call(*call) for call in calls)


def written_call(name: str, arguments: Json) -> str:
    return f"{OPENING}{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"
