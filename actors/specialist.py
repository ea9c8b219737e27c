"""A specialist's definition."""

from attrs import frozen

from ivralo.runtime.models.messages import Effort


@frozen
class Specialist:
    id: str
    name: str
    purpose: str
    grants: frozenset[str]
    job: frozenset[str]
    """It is opened only if it would hold at least one of these."""
    call_limit: int | None
    prompt: str
    model: str | None = None
    """`provider:name`, or an alias from the settings."""
    source: str = "built-in"
    """The file that it came from."""
    from_repository: bool = False
    denied_tools: frozenset[str] = frozenset()
    partial_grants: frozenset[str] = frozenset()
    """Grants of which it may use only `named_tools`."""
    named_tools: frozenset[str] = frozenset()
    left_out: tuple[str, ...] = ()
    """What its file asks for and it does not get."""
    effort: Effort | None = None

    def withholds(self, tool: str, needs: frozenset[str]) -> bool:
        """Whether its file rules out a tool that its grants alone would allow."""
        denied = tool.casefold() in map(str.casefold, self.denied_tools)
        return denied or (bool(needs & self.partial_grants) and tool not in self.named_tools)
