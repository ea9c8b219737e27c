"""What a call gives back."""

from collections.abc import Awaitable, Callable

from attrs import frozen

from ivralo.actors.events import Reported
from ivralo.runtime.models.messages import Image


@frozen
class Outcome:
    text: str
    """For the model; at most `Context.max_chars` characters, with a note on how to read what was left out."""
    summary: str
    """One short line for the report, with no text of a file, page or mail in it."""
    failed: bool = False
    diff: str = ""
    outside: str = ""
    """The part of `text` that a web page or an account wrote, with nothing of the model's arguments in it."""
    report: Reported | None = None
    """The report that `text` gives. Its taint comes with it."""
    files: tuple[str, ...] = ()
    """Those that it read or wrote, which `text` need not name."""
    own_lines: tuple[str, ...] = ()
    """Lines of `text` that ivralo added to what a file or a program gave."""
    pending: bool = False
    """The command or instance that the call looked at has not ended yet."""
    images: tuple[Image, ...] = ()
    tracked: bool = False
    """What its programs did to files is on record."""


Later = Callable[[], Awaitable[Outcome]]
"""The rest of a call that has taken its place in the order and now only waits, so that the next may start."""
