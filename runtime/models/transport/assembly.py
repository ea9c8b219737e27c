"""Builds a reply from a stream's bytes. There is no I/O here; each provider says only what its events mean."""

import json
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Any

from attrs import Factory, define, evolve

from ivralo.runtime.models.failures import failure
from ivralo.runtime.models.history import canonical, claim_id, portable, well_formed
from ivralo.runtime.models.messages import Assistant, Call, Empty, Json, ModelError, Reply, Slot, Transient, Usage

MAX_EVENT = 16 * 2**20
MAX_STREAM = 256 * 2**20
"""Every token comes wrapped in some 300 bytes, so the longest real replies take about 40 MiB."""

_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_decode_start = json.JSONDecoder(strict=False).raw_decode


@define
class Draft:
    """A call that is still arriving."""

    id: str = ""
    name: str = ""
    arguments: list[str] = Factory(list)
    payload: Json | None = None


class Assembler(ABC):
    """Reads server-sent events or JSON lines. Whatever it is fed, it raises nothing but `ModelError`."""

    may_be_empty = False
    may_end_silently = False

    def __init__(self, model: str) -> None:
        self.model = model
        self.text: list[str] = []
        self.thoughts: list[str] = []
        """The pieces of reasoning that nobody has taken yet."""
        self.drafts: list[Draft] = []
        self.usage: Usage | None = None
        self.cut = self.window_full = False
        self.whole = False
        """The server has said why the reply ended."""
        self.done = False
        """Nothing more will come."""
        self._size = 0
        self._unfinished = bytearray()
        self._held = bytearray()
        self._failing = False

    @abstractmethod
    def take(self, event: Json) -> None:
        """Note one event. It may assume the event's shape: a wrong one is reported as the server's fault."""

    def take_usage(self, event: Json) -> None:  # noqa: B027
        """Note the tokens that an event reports. It is also given an error, which `take` is not."""

    def layout(self) -> Sequence[Slot]:
        """The reply's reasoning, and the order of its parts where the model must get them back in that order."""
        return ()

    def payload(self) -> Json | None:
        """What else must go back to this model along with the reply."""
        return None

    def feed(self, data: bytes) -> str:
        """Take the next bytes, split anywhere, or none at the end. Returns the text that they add to the answer."""
        self._size += len(data)
        if self._size > MAX_STREAM or len(self._unfinished) + len(self._held) > MAX_EVENT:
            limits = f"{MAX_STREAM >> 20} MiB, or {MAX_EVENT >> 20} MiB in one event"
            raise ModelError(f"the reply is larger than {limits}. Check the server")
        data = data or b"\n\n"
        # A last CR may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end:
            self._unfinished += data
            return ""
        lines = (bytes(self._unfinished) + data[:end]).splitlines()
        self._unfinished[:] = data[end:]
        known = len(self.text)
        try:
            for line in lines:
                if self.done:
                    break
                if self._held:
                    self._hold(line.removeprefix(BOM_UTF8))
                elif line:
                    self._take_line(line)
        except _MISSHAPEN as error:
            raise _misshapen(error) from None
        return well_formed("".join(self.text[known:]))

    def _take_line(self, line: bytes) -> None:
        """Most events are one line of JSON, and are taken at once. Any other is held until a blank line."""
        if line.startswith((b"data:", b"{")):
            data = line.removeprefix(b"data:").strip()
            try:
                event = _decode(data)
            except ValueError:
                if data == b"[DONE]":
                    self.done = self.whole = True
                else:
                    self._held += data
            else:
                self._take_event(event)
        elif line.startswith(b"event:"):
            self._failing = line[6:].strip() == b"error"
        elif line.startswith(BOM_UTF8):
            self._take_line(line.lstrip(BOM_UTF8))

    def _hold(self, line: bytes) -> None:
        if not line:
            self._take_held()
        elif not line.startswith((b":", b"event:", b"id:")):
            self._held += b"\n" + line.removeprefix(b"data:")

    def _take_held(self) -> None:
        data = bytes(self._held).strip()
        self._held.clear()
        try:
            event = _decode(data)
        except ValueError:
            if self._failing:
                raise failure(data.decode(errors="replace")) from None
            raise Transient("the stream held a broken event") from None
        self._take_event(event)

    def _take_event(self, event: Json) -> None:
        if self._failing or event.get("error") or event.get("type") == "error" or event.get("object") == "error":
            self.take_usage(event)
            raise failure(event)
        self.take(event)

    def finish(self) -> Reply:
        """The reply, once the stream has ended. One that broke off yields nothing, so its calls never run."""
        if not self.whole:
            raise Transient("the stream ended before the reply did")
        try:
            # Some servers close the JSON of a call that was cut, so even one that parses cannot be trusted.
            calls = _calls(
                [d for d in self.drafts[:-1] if canonical("".join(d.arguments))] if self.cut else self.drafts
            )
            layout = tuple(
                slot and evolve(slot, text=well_formed(slot.text), payload=portable(slot.payload))
                for slot in self.layout()
            )
            message = Assistant(well_formed("".join(self.text)), calls, self.model, portable(self.payload()), layout)
        except _MISSHAPEN as error:
            raise _misshapen(error) from None
        return self.unless_empty(Reply(message, self.reported, self.cut, self.window_full))

    def unless_empty(self, reply: Reply) -> Reply:
        if not (reply.message.calls or reply.message.text.strip() or reply.cut or self.may_be_empty):
            fix = "If the conversation has outgrown its window, set context_window; otherwise ask again"
            empty = Empty(f"the reply was empty. {fix}")
            empty.reply = reply if self.may_end_silently else None
            raise empty
        return reply

    @property
    def reported(self) -> Usage | None:
        # Some proxies count nothing and say zero, which would let a runaway pass every limit.
        return _consistent(self.usage) if self.usage and self.usage.total else None


def _decode(data: bytes) -> Any:
    """`json.loads` for stripped bytes, at half its cost."""
    text = data.decode("utf-8", "replace")
    value, end = _decode_start(text)
    if end < len(text):
        raise ValueError("more follows")
    return value


def _calls(drafts: Sequence[Draft]) -> tuple[Call, ...]:
    taken: set[str] = set()
    return tuple(
        Call(
            claim_id(well_formed(draft.id), taken),
            well_formed(draft.name),
            arguments.strip() or "{}",
            portable(draft.payload),
        )
        for draft in drafts
        if (arguments := well_formed("".join(draft.arguments))) or draft.name
    )


def _consistent(usage: Usage) -> Usage:
    """The usage with no part larger than its whole, so that no cost worked out from it is negative."""
    read = min(usage.cache_read, usage.input)
    written = min(usage.cache_write, usage.input - read)
    return Usage(usage.input, usage.output, read, written, min(usage.reasoning, usage.output))


def _misshapen(error: Exception) -> ModelError:
    return ModelError(f"the reply is not in this provider's format ({error!r}). Check the provider and base_url")


def string(value: Any) -> str:
    """A field that holds text or nothing."""
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} in place of text")
    return value or ""


def json_text(value: Any) -> str:
    """Arguments, which come as text from most servers and as an object from some."""
    return string(value) if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def token_count(value: Any, *path: str) -> int:
    """The tokens at `path`. Nonsense counts as none, as it must neither lose the reply nor refund the budget."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**40 else 0
