"""Makes any history, whoever wrote it, one that a strict server accepts.

Some providers take reasoning back only after exactly the conversation in which it was written, which `unbind` sees to.
"""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse
from typing import Any, TypeAlias

from attrs import evolve

from ivralo.runtime.models.messages import (
    Assistant,
    Call,
    Image,
    Message,
    Reasoning,
    Request,
    Result,
    User,
    parse_arguments,
)
from ivralo.runtime.text import count

MAX_DEPTH = 64
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_NAMING_ID = re.compile(r"[\w.-]{1,100}:\d{1,9}", re.ASCII)
"""Such as Kimi's `functions.read_file:0`. The model reads the tool's name from it."""
Digest: TypeAlias = "hashlib._Hash"


def repair(
    messages: Sequence[Message], model: str, *, short_ids: bool = False, taken: set[str] | None = None
) -> list[Message]:
    """The history with plain, unique call ids, arguments that parse, no blank message and only `model`'s reasoning.

    A message's repair never depends on later calls, so a growing history keeps its cached prefix. `taken` holds the
    ids of earlier calls, and grows.
    """
    repaired: list[Message] = []
    taken = set() if taken is None else taken
    renamed: dict[str, str] = {}
    for message in messages:
        if isinstance(message, Result):
            id = renamed.get(message.call, message.call)
            repaired.append(message if id == message.call else evolve(message, call=id))
        elif isinstance(message, User):
            if repaired and isinstance(last := repaired[-1], User):  # Many chat templates insist that roles alternate.
                repaired[-1] = _joined(last, message)
            elif message.images or message.text.strip():
                repaired.append(message)
        elif message.calls or message.text.strip():
            own = message.model == model
            renamed = {call.id: _id_to_send(call.id, own, short_ids, taken) for call in message.calls}
            calls = tuple(_repair_call(call, renamed[call.id], own) for call in message.calls)
            private = (message.payload, message.layout, message.bound_to) if own else ()
            repaired.append(Assistant(message.text, calls, message.model, *private))
    return repaired


def _id_to_send(id: str, own: bool, short: bool, taken: set[str]) -> str:
    if own and not short and _NAMING_ID.fullmatch(id):
        return id
    return claim_id(id if (_SHORT_ID if short else _PLAIN_ID).fullmatch(id) else "", taken)


def bridged(messages: Iterable[Message]) -> Iterator[Message]:
    """For a server that refuses a user message straight after a result: a word of the model's comes between."""
    before = None
    for message in messages:
        if isinstance(message, User) and isinstance(before, Result):
            yield Assistant("I have the results.")
        yield (before := message)


def images_in(messages: Iterable[Message]) -> list[Image]:
    return [image for message in messages if not isinstance(message, Assistant) for image in message.images]


def without_images(message: Message, refused: Callable[[Image], bool] = bool) -> Message:
    """With a note in place of those that the model does not take."""
    if isinstance(message, Assistant) or not (number := sum(map(refused, message.images))):
        return message
    note = f"[{count(number, 'image')} left out: this model takes no images, or none like that.]"
    return evolve(message, text=f"{message.text}\n{note}".lstrip(), images=tuple(filterfalse(refused, message.images)))


def move_images_out_of_results(messages: Sequence[Message]) -> Iterator[Message]:
    """For a protocol whose results hold only text: their images follow the last of them, in a user message."""
    moved: User | None = None
    for message in messages:
        if isinstance(message, Result):
            if message.images:
                these = User(f"Images from the result of call {message.call}: {len(message.images)}", message.images)
                moved, message = _joined(moved, these) if moved else these, evolve(message, images=())
        elif moved:
            if isinstance(message, User):
                message = _joined(moved, message)
            else:
                yield moved
            moved = None
        yield message
    if moved:
        yield moved


def _joined(first: User, second: User) -> User:
    return User(f"{first.text}\n\n{second.text}", first.images + second.images)


def _repair_call(call: Call, id: str, own: bool) -> Call:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"
    return Call(id, name, canonical(call.arguments) or "{}", call.payload if own else None)


def canonical(arguments: str) -> str | None:
    """The arguments as strict JSON, or None if they are not an object."""
    try:
        value = parse_arguments(arguments)
        return json.dumps(portable(value), ensure_ascii=False) if isinstance(value, dict) else None
    except (ValueError, RecursionError):
        return None


def portable(value: Any, depth: int = 0) -> Any:
    """A JSON value that any store or server takes. Raises ValueError if it is too deep or holds NaN or infinity."""
    if depth > MAX_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("not portable JSON")
    if isinstance(value, dict):
        return {well_formed(key): portable(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [portable(each, depth + 1) for each in value]
    return well_formed(value) if isinstance(value, str) else value


def well_formed(text: str) -> str:
    """Joins the halves of a character that came in two events, and replaces a half that stands alone."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def claim_id(wanted: str, taken: set[str]) -> str:
    """`wanted` if it is free, else a new id of nine letters and digits, the one form that every server takes."""
    number = len(taken)
    while not wanted or wanted in taken:
        number += 1
        wanted = f"call{number:05}"
    taken.add(wanted)
    return wanted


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
