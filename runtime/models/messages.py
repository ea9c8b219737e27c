"""What is said to a model and by it, in no provider's dialect.

A message is a sequence of `parts`: text, images, reasoning and calls. Each protocol encodes them in its own form.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol

from attrs import field, frozen

from ivralo.runtime.errors import Problem

Json = dict[str, Any]
Effort = Literal["low", "medium", "high"]
"""How hard a model should reason."""


@frozen
class Text:
    text: str
    payload: Json | None = None
    """What the provider attached to it and wants back."""
    type: Literal["text"] = field(default="text", kw_only=True, repr=False)


@frozen
class Image:
    media_type: str
    """Such as `image/png`."""
    data: str = field(repr=False)
    """The file's bytes in base64."""
    type: Literal["image"] = field(default="image", kw_only=True, repr=False)

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


@frozen
class Reasoning:
    text: str
    """As much of the model's thinking as the provider shows, which may be nothing."""
    protocol: str = ""
    """The protocol that it came by. No other can send it back."""
    payload: Json | None = None
    """The rest of it in that protocol's form, such as a signature."""
    type: Literal["reasoning"] = field(default="reasoning", kw_only=True, repr=False)


@frozen
class Call:
    id: str
    """Unique within its reply."""
    name: str
    arguments: str
    """As the model wrote them, so possibly not valid JSON."""
    payload: Json | None = None

    def parsed_arguments(self) -> Json:
        """For reading a past call: empty unless they are a JSON object."""
        try:
            arguments = parse_arguments(self.arguments)
        except (ValueError, RecursionError):
            return {}
        return arguments if isinstance(arguments, dict) else {}


_decode = json.JSONDecoder(strict=False).decode


def parse_arguments(text: str) -> Any:
    """Raises ValueError or RecursionError. Some servers encode the arguments twice."""
    value = _decode(text)
    return _decode(value) if isinstance(value, str) and value.lstrip().startswith("{") else value


Slot = Text | Reasoning | None
"""An entry in a reply's layout. None is the place of its next call."""


@frozen
class User:
    text: str
    images: tuple[Image, ...] = ()
    summary: bool = False
    """It stands in for the messages that a compaction removed."""
    note: bool = False
    """ivralo wrote it to steer the model. It is no part of the task."""
    role: Literal["user"] = field(default="user", kw_only=True, repr=False)

    @property
    def parts(self) -> list[Text | Image]:
        return [*_text_part(self.text), *self.images]


@frozen
class Assistant:
    text: str
    calls: tuple[Call, ...] = ()
    model: str = ""
    """Who wrote it. Its layout and all payloads go back to this model only."""
    payload: Json | None = None
    """What the provider attached to the whole message and wants back."""
    layout: tuple[Slot, ...] = ()
    """Its reasoning, and the order in which the parts came. A reply of plain text and calls needs none."""
    bound_to: str = ""
    """A digest of all that came before it, where its reasoning is valid only after exactly that."""
    role: Literal["assistant"] = field(default="assistant", kw_only=True, repr=False)

    @property
    def parts(self) -> list[Text | Reasoning | Call]:
        """Everything in it, in order. Where the layout disagrees with `text` or `calls`, these two win."""
        layout = list(self.layout)
        if _squeezed("".join(slot.text for slot in layout if isinstance(slot, Text))) != _squeezed(self.text):
            layout = [slot for slot in layout if not isinstance(slot, Text)]
            first_call = [*layout, None].index(None)
            layout[first_call:first_call] = _text_part(self.text)
        calls = iter(self.calls)
        placed = [slot or next(calls, None) for slot in layout]
        return [*filter(None, placed), *calls]

    def reasoning(self, protocol: str | None = None) -> list[Reasoning]:
        """Its reasoning: all of it, or that which came by this protocol."""
        return [slot for slot in self.layout if isinstance(slot, Reasoning) and protocol in (None, slot.protocol)]


@frozen
class Result:
    call: str
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()
    refused: bool = False
    """It failed because a rule or a person said no."""
    role: Literal["tool"] = field(default="tool", kw_only=True, repr=False)

    @property
    def parts(self) -> list[Text | Image]:
        return [*_text_part(self.text), *self.images]


def _text_part(text: str) -> list[Text]:
    """Servers refuse a blank part."""
    return [Text(text)] if text.strip() else []


def _squeezed(text: str) -> str:
    """Protocols join the pieces of a text with different spacing."""
    return "".join(text.split())


Message = User | Assistant | Result


Purpose = Literal["search", "list", "read", "history", "edit", "delegate", "supervise"]
"""Searching files, listing them, reading one, looking through git's history, changing a part of a file that was read,
handing a job to another agent, and following that agent's work."""


@frozen
class ToolHint:
    """What a small model is told about a tool, and what decides when it is offered one. It permits nothing."""

    purpose: Purpose
    tip: str = ""
    """When to call it and how, in a line."""
    code: tuple[str, str] | None = None
    """Its arguments for the old text and the new, if the new alone may be a whole definition."""
    after: Purpose | None = None
    """It is offered once a tool with this purpose has been used. Until then, its arguments would be inventions."""


@frozen
class ToolSpec:
    name: str
    description: str
    parameters: Json
    hint: ToolHint | None = None
    """No protocol sends it."""
    foreign: bool = False
    """Someone else wrote its schema, so a server that refuses it gets the request without it."""


@frozen
class Request:
    system: str
    messages: Sequence[Message]
    """Every call is followed by its result. Several `User` messages may stand in a row."""
    tools: Sequence[ToolSpec] = ()
    may_call: bool = True
    effort: Effort | None = None
    memo: dict[str, object] | None = field(default=None, eq=False, repr=False)
    """The requests of one conversation may share one, in which the model keeps work that it has done."""


@frozen
class Usage:
    """The tokens of one request, or of several added up."""

    input: int = 0
    """The whole prompt, cached or not."""
    output: int = 0
    """All that the model wrote, reasoning included."""
    cache_read: int = 0
    """The part of `input` that came from the provider's cache."""
    cache_write: int = 0
    """The part of `input` that the provider charges for putting in its cache."""
    reasoning: int = 0
    """The part of `output` that was reasoning, where the provider says."""

    @property
    def plain(self) -> int:
        """The part of `input` that was neither read from the cache nor written to it."""
        return self.input - self.cache_read - self.cache_write

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Usage | None") -> "Usage":
        """None, which is what a server that reports nothing gives, adds nothing."""
        if other is None:
            return self
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
        )


@frozen
class Reply:
    message: Assistant
    usage: Usage | None = None
    cut: bool = False
    """It hit the output limit. A call that this cut off is not in `message`."""
    window_full: bool = False
    """The server said that it was the window that cut it."""


class ModelError(Problem):
    """The request failed, and sending it again would not help."""

    may_concede = False
    """Whether the server may have objected to the form of the request."""
    detail = ""
    """The message without the model's name in front."""


class Overflow(ModelError):
    """The request does not fit the model's window."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class Unexplained(ModelError):
    """The server refused the request for no reason that is known here."""


class Empty(Unexplained):
    """The reply held neither text nor a call."""

    reply: Reply | None = None
    """Set if its model may mean just that, once its calls have done the work."""


class Transient(ModelError):
    """A rate limit, an overload or a dropped stream: the same request may work later."""

    doubtful = False
    """Nothing says that it will pass: some servers fail like this on a request that is too long."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@frozen
class Omission:
    """Something was left out of a request so that the server would take it, and the user should know."""

    text: str


Aside = Reasoning | Usage | Omission
"""What a request yields beside its answer: a piece of reasoning, the tokens so far, or a word for the user."""


def ignore(_: object) -> None:
    pass


class Connection(Protocol):
    async def complete(
        self, request: Request, on_text: Callable[[str], None], on_aside: Callable[[Aside], None] = ignore
    ) -> Reply:
        """Make one attempt. It does not wait out a failure.

        `on_text` gets `""` as soon as the server accepts the request, then the answer piece by piece.
        """


class Model(Protocol):
    name: str
    """`provider:name`."""
    window: int | None
    """In tokens. Where it is unknown, an overflow error tells."""

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        """A connection for one request at a time."""


@frozen
class Endpoint:
    """What the user's settings say of a provider. What is missing, the provider takes from its usual variables."""

    base_url: str | None = None
    api_key: str | None = None
    window: int | None = None
    headers: Mapping[str, str] = field(factory=dict, repr=False)


@frozen
class Progress:
    """A step of getting a model ready. `total` is None where its length is unknown."""

    step: str
    done: int = 0
    total: int | None = None
