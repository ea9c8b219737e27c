"""A request as bytes. The start of a long conversation is encoded once, so a late step costs little more."""

from __future__ import annotations

import functools
import json
import marshal
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from attrs import Factory, evolve, frozen

from ivralo.runtime.models.concessions import Concessions
from ivralo.runtime.models.history import Digest, first_digest, unbind
from ivralo.runtime.models.messages import Assistant, Json, Message, Request, Result

LONGEST_REST = 24
"""Messages that are encoded anew for each request."""
_OPEN_REPLIES = 3
"""The marks for a provider's cache lie within so many of the latest replies, and they move."""

_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class Dialect(Protocol):
    name: str
    history_field: str
    concessions: Concessions

    @property
    def binds_reasoning(self) -> bool: ...

    def body(self, request: Request) -> Json: ...


D = TypeVar("D", bound=Dialect)


@frozen
class _Start:
    """The first messages of a conversation, with all that encoding the rest needs to know of them."""

    digest: Digest | None
    messages: Sequence[Message] = ()
    encoded: tuple[bytes, ...] = ()
    ids: frozenset[str] = Factory(frozenset)


@frozen
class Encoded(Generic[D]):
    model: D
    body: bytes
    request: Request
    """With the concessions made. If it had a memo, the first messages may be missing."""
    digest: str
    """What the reply's reasoning is bound to."""


def encode(request: Request, dialect: D) -> Encoded[D]:
    key = type(dialect), dialect.name, dialect.concessions, request.system, request.tools
    memo = {} if request.memo is None else request.memo
    start = memo.get("start")
    if not (isinstance(start, _Start) and memo["key"] == key and _continues(request.messages, start.messages)):
        start = _Start(None)
    if request.memo is not None and len(request.messages) - len(start.messages) > LONGEST_REST:
        memo.update(key=key, start=(start := _advanced(start, request, dialect)))
    sent, after = _prepared(start, request, dialect)
    body = dialect.body(sent)
    fields = [_tools_field(marshal.dumps(body.pop("tools"), 2))] if "tools" in body else []
    if start.encoded:
        items, lead = body.pop(dialect.history_field), _lead(sent, dialect)
        pieces = [*map(_dump, items[:lead]), *start.encoded, _dump(items[lead:])[1:-1]]
        pieces[0] = b'"%s":[%s' % (dialect.history_field.encode(), pieces[0])
        pieces[-1] += b"]"
        fields += pieces
    parts = [_dump(body)[:-1], *fields]
    parts[-1] += b"}"
    return Encoded(dialect, b",".join(parts), sent, after.digest.hexdigest() if after.digest else "")


def _continues(messages: Sequence[Message], start: Sequence[Message]) -> bool:
    return 0 < len(start) < len(messages) and _may_cut(messages, len(start)) and messages[: len(start)] == start


def _may_cut(messages: Sequence[Message], at: int) -> bool:
    """Every protocol starts a new item at a reply, and carries nothing over it."""
    before, reply = messages[at - 1], messages[at]
    follows_another = not isinstance(before, Assistant) and (isinstance(before, Result) or bool(before.text.strip()))
    return follows_another and isinstance(reply, Assistant) and bool(reply.calls or reply.text.strip())


def _advanced(start: _Start, request: Request, dialect: Dialect) -> _Start:
    messages = request.messages
    cuts = [at for at in range(len(start.messages) + 1, len(messages)) if _may_cut(messages, at)]
    if len(cuts) < _OPEN_REPLIES:
        return start
    _, after = _prepared(start, evolve(request, messages=messages[: cuts[-_OPEN_REPLIES]]), dialect)
    whole, rest = (dialect.body(_prepared(one, request, dialect)[0])[dialect.history_field] for one in (start, after))
    lead = _lead(request, dialect)
    return evolve(after, encoded=(*start.encoded, _dump(whole[lead : lead + len(whole) - len(rest)])[1:-1]))


def _prepared(start: _Start, request: Request, dialect: Dialect) -> tuple[Request, _Start]:
    """The request with only the messages after `start`, ready to send; and the start that ends with them."""
    ids, digest = set(start.ids), None
    rest = evolve(request, messages=request.messages[len(start.messages) :])
    rest = dialect.concessions.applied(rest, dialect.name, ids)
    if dialect.binds_reasoning:
        rest = unbind(rest, digest := start.digest.copy() if start.digest else first_digest(rest))
    return rest, _Start(digest, request.messages, ids=frozenset(ids))


def _lead(request: Request, dialect: Dialect) -> int:
    """How many items come before the conversation, as a system prompt may."""
    return len(dialect.body(evolve(request, messages=(), tools=()))[dialect.history_field])


@functools.lru_cache(8)
def _tools_field(marshalled: bytes) -> bytes:
    """Tools are most of a short request, and agents of one kind send the same. Marshal makes an exact key quickly."""
    return b'"tools":' + _dump(marshal.loads(marshalled))


def _dump(value: object) -> bytes:
    return _encoder.encode(value).encode(errors="replace")
