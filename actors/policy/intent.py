"""All that the gate knows of a call: its tool's traits, and what this call would do."""

from typing import ClassVar

from attrs import frozen

from ivralo.actors.events import Effect, Kind, Source
from ivralo.actors.policy.grants import ROLES


class Traits:
    """What holds for every call of a tool."""

    name: ClassVar[str]
    grants: ClassVar[frozenset[str]] = frozenset()
    """The agent must hold them all."""
    effect: ClassVar[Effect]
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset(ROLES)
    depth_limited: ClassVar[bool] = False
    """Held only above the deepest level."""
    reads: ClassVar[Source | None] = None
    """The outside text that any result of it may hold, an error included."""
    why_reads: ClassVar[str] = ""
    """For the refusals that follow, if `reads` is only assumed: how the user can say otherwise."""
    only_reads: ClassVar[bool] = False
    """It asks like a change, but makes none."""
    allowed_as: ClassVar[str] = ""
    """The tool whose standing approvals cover it, if that is another."""
    takes_patterns: ClassVar[bool] = False
    """A standing approval may be limited to some values of `Intent.command`."""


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
    borrower: str = ""
    """The specialist that would get them."""
    instances: int = 0
    """How many it opens."""
    check: str = ""
    """A command that ivralo is to run on a coder's patch."""
    warnings: tuple[str, ...] = ()
    """What the call would do beyond `detail`."""
    always_asks: bool = False
    """No standing approval covers it."""
    confined: bool = False
    """Its programs run in a sandbox."""
    confinable: bool = False
    """They run as the user, and would run in a sandbox if the user chose that."""


@frozen
class Ruling:
    """What the hooks said of a call that none of them denied."""

    allows: bool = False
    """One of the user's own did."""
    asks: str = ""
    """Why the user must be asked, whatever else allows it."""
