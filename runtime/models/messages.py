"""What is said to a model and by it, in no provider's dialect."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from attrs import frozen

from ivralo.runtime.errors import Problem

Json = dict[str, Any]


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
            arguments = json.loads(self.arguments, strict=False)
        except (ValueError, RecursionError):
            return {}
        return arguments if isinstance(arguments, dict) else {}


@frozen
class User:
    text: str


@frozen
class Assistant:
    text: str
    calls: tuple[Call, ...] = ()
    model: str = ""
    """Who wrote it. Payloads, such as reasoning and signatures, go back to this model only."""
    payload: Json | None = None


@frozen
class Result:
    call: str
    text: str
    failed: bool = False


Message = User | Assistant | Result


@frozen
class ToolSpec:
    name: str
    description: str
    parameters: Json


@frozen
class Request:
    system: str
    messages: Sequence[Message]
    """Every call is followed by its result. Several `User` messages may stand in a row."""
    tools: Sequence[ToolSpec] = ()
    may_call: bool = True


@frozen
class Usage:
    input: int
    """The whole prompt, cached or not."""
    output: int


@frozen
class Reply:
    message: Assistant
    usage: Usage | None = None
    cut: bool = False
    """It hit the output limit. A call that this cut off is not in `message`."""


class ModelError(Problem):
    """The request failed, and sending it again would not help."""


class Overflow(ModelError):
    """The request does not fit the model's window."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class Transient(ModelError):
    """A rate limit, an overload or a dropped stream: the same request may work later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Connection(Protocol):
    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        """Make one attempt, with no retry.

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


@frozen
class Progress:
    """A step of getting a model ready. `total` is None where its length is unknown."""

    step: str
    done: int = 0
    total: int | None = None
