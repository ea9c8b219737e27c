"""Reasoning that a provider takes back only after exactly the conversation in which it was written."""

import hashlib
import json
from collections.abc import Iterator
from typing import TypeAlias

from attrs import evolve

from ivralo.runtime.models.messages import Assistant, Message, Reasoning, Request

Digest: TypeAlias = "hashlib._Hash"


def first_digest(request: Request) -> Digest:
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    return hashlib.sha256(json.dumps([request.system, tools]).encode())


def unbind(request: Request, digest: Digest) -> Request:
    """The request less the reasoning whose conversation has changed since. `digest` takes in its messages."""
    messages = []
    for message in request.messages:
        if isinstance(message, Assistant) and message.bound_to not in ("", digest.hexdigest()):
            message = without_reasoning(message)
        messages.append(message)
        digest.update("\0".join([message.role, *_contents(message), ""]).encode(errors="replace"))
    return evolve(request, messages=messages)


def without_reasoning(message: Assistant) -> Assistant:
    return evolve(message, layout=tuple(slot for slot in message.layout if not isinstance(slot, Reasoning)))


def mark_of(message: Message) -> str:
    """What tells its reasoning from any other's. Empty if it has none."""
    if not (isinstance(message, Assistant) and (parts := message.reasoning())):
        return ""
    return hashlib.sha256(json.dumps([(part.text, part.payload) for part in parts]).encode()).hexdigest()


def _contents(message: Message) -> Iterator[str]:
    yield message.text
    if isinstance(message, Assistant):
        yield str(len(message.reasoning()))
        yield from (f"{call.id} {call.name} {call.arguments}" for call in message.calls)
    else:
        yield from (image.data for image in message.images)
