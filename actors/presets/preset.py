"""A specialist's definition."""

from attrs import frozen


@frozen
class Preset:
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
