"""What a tool is: a frozen attrs class of arguments, the grants that it needs, an effect and a function.

A tool never checks permission. It describes the call in an `Intent`, the gate decides, and only then is `run` called.
Either method raises `Problem` to give the model an error.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import attrs
from attrs import frozen

from ivralo.actors.events import Kind, Source, Taint
from ivralo.actors.tools.schema import describe
from ivralo.runtime.models.messages import Json, ToolHint, ToolSpec
from ivralo.runtime.structuring import structure

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent


class Effect(Enum):
    NONE = auto()
    """Changes nothing and reads no file of the checkout."""
    READ = auto()
    SEARCH = auto()
    """Sends the model's words to a search engine."""
    FETCH = auto()
    OPEN = auto()
    """Sets another agent to work."""
    EDIT = auto()
    RUN = auto()
    GIT = auto()
    MCP = auto()
    SEND = auto()


@frozen
class Intent:
    """What the gate, and the person behind it, must know of a call."""

    detail: str = ""
    """The diff, command or message, in full."""
    syntax: str = "text"
    command: str | None = None
    """A shell command, for patterns to match."""
    address: str | None = None
    """The address to fetch."""
    private: str = ""
    """Why a read is not the agent's by right, such as `/etc/hosts is outside the checkout`."""
    lift: frozenset[str] = frozenset()
    """Account reads that the user must lend."""
    opens_instance: bool = False
    warnings: tuple[str, ...] = ()
    """What the call would do beyond `detail`."""
    always_asks: bool = False
    """No standing approval covers it."""
    on_yes: Callable[[], None] | None = None
    """Called if the user saw this very call and said yes, and not if a standing approval covered it."""


@frozen
class Outcome:
    text: str
    """For the model; at most `agent.room` characters, with a note on how to read what was left out."""
    summary: str
    """One short line for the report, with no text of a file, page or mail in it."""
    failed: bool = False
    diff: str = ""
    outside: str = ""
    """The part of `text` that a web page or an account wrote, with nothing of the model's arguments in it."""
    taint: Taint = frozenset()
    source: str | None = None
    """The run whose report this is."""
    source_task: int = 0
    pending: bool = False
    """The command or instance that the call looked at has not ended yet."""


Later = Callable[[], Awaitable[Outcome]]
"""The rest of a call that has taken its place in the order and now only waits, so that the next may start."""


class Tool:
    """The subclass's docstring is its description for the model. Keep it short: every request carries it."""

    __slots__ = ()

    name: ClassVar[str]
    grants: ClassVar[frozenset[str]] = frozenset()
    """The agent must hold them all."""
    effect: ClassVar[Effect]
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"main", "member", "instance", "coder", "colleague"})
    depth_limited: ClassVar[bool] = False
    """Held only above the deepest level."""
    confinable: ClassVar[bool] = False
    """It runs everything on the agent's worker, which is confined in a worktree."""
    reads: ClassVar[Source | None] = None
    """The outside text that any result of it may hold, an error included."""
    why_reads: ClassVar[str] = ""
    """For the refusals that follow, if `reads` is only assumed: how the user can say otherwise."""
    hint: ClassVar[ToolHint | None] = None
    """Guidance for the embedded model."""

    @classmethod
    def offered(cls, agent: Agent) -> bool:
        """Whether it is of any use to an agent that holds it."""
        return True

    @classmethod
    def spec(cls, agent: Agent) -> ToolSpec:
        return describe(cast(Any, cls))

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        return structure({key: value for key, value in arguments.items() if value is not None}, cls, forgiving=True)

    def subject(self) -> str:
        """The main arguments, for the transcript and the report."""
        return ""

    async def intent(self, agent: Agent) -> Intent:
        return Intent()

    async def run(self, agent: Agent) -> Outcome | Later:
        raise NotImplementedError


def argument(about: str = "", default: Any = attrs.NOTHING) -> Any:
    """A field with a description. Its type is str, int, float, bool, a Literal, `tuple[str, ...]`, or one `| None`."""
    return attrs.field(default=default, metadata={"about": about})
