"""All that a tool can reach, and what it gives back.

It gets no agent and no session, so it can neither widen a grant nor answer a dialog.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, Protocol

from attrs import define, frozen

from ivralo.actors.events import FileChange, FilesChanged, Reported, Taint
from ivralo.actors.policy.grants import Grants, Narrowed
from ivralo.actors.policy.intent import Traits
from ivralo.actors.settings import Settings
from ivralo.actors.specialist import Specialist
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.models.messages import Image, Json
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.resources import Resources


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


@frozen
class Skill:
    name: str
    description: str
    body: str
    file: Path
    folder: Path
    """Links resolved. Every agent may read what is in it."""
    for_model: bool = True
    """Otherwise only the user starts it, as a command."""

    @property
    def text(self) -> str:
        body = self.body.replace("${CLAUDE_SKILL_DIR}", str(self.folder))
        return f"The files of the skill {self.name} are in {self.folder}\n\n{body}"


@frozen
class Entry:
    """A specialist, skill or tool that an agent may use, which its system prompt may have had no room for."""

    kind: Literal["specialist", "skill", "tool", "advice"]
    name: str
    description: str
    parameters: Json | None = None


@frozen
class Job:
    """What an instance is opened for."""

    specialist: Specialist
    held: Narrowed
    brief: str
    paths: Sequence[str] = ()
    base: str = "head"
    check: str = ""
    attempts: int = 1


@define
class Watched:
    complete: bool = False
    """Once the block is left: whether every change to a file that git does not ignore is on record."""


class Programs(Protocol):
    """The agent's worker process, which is confined if the agent has a worktree."""

    @property
    def confined(self) -> bool: ...

    def in_sandbox(self) -> Programs:
        """The same, but in the workspace's sandbox if the user has chosen that."""

    def watched(self) -> AbstractAsyncContextManager[Watched]:
        """What programs do to the workspace's files during the block is recorded, for undo."""

    async def run(
        self, program: Sequence[str], seconds: float, *, extra: Mapping[str, str] | None = None, advice: str = ""
    ) -> Outcome:
        """Run it to its end. `extra` adds variables, and `advice` is for when its time runs out."""

    async def start_in_background(self, program: Sequence[str], seconds: float) -> Outcome: ...

    async def read_output(self, number: int, stop: bool, offset: int | None) -> Outcome: ...

    async def run_python(self, code: str) -> Outcome: ...

    async def python_to_start(self) -> Path | None:
        """The program that an unconfined `run_python` would now start. None if the agent's Python is running."""


class Team(Protocol):
    """The other agents, as one call reaches them. A handle is what the model wrote."""

    @property
    def specialists(self) -> Mapping[str, Specialist]: ...

    def find(self, name: str) -> Specialist: ...

    def liftable(self, specialist: Specialist) -> Grants:
        """The account reads for which this agent may ask the user."""

    def narrow(self, specialist: Specialist) -> Narrowed:
        """What an instance would hold. Raises `Refusal` if it could not do its job."""

    def validate(self, job: Job) -> None:
        """Raise `Problem` unless its base, check and attempts make sense."""

    async def open(self, job: Job, wait: bool) -> Outcome | Later: ...

    def collect(self, handle: int | str, wait: bool) -> Outcome | Later: ...

    async def collect_any(self, wait: bool) -> Outcome: ...

    def tell(self, handle: int | str, text: str) -> Outcome: ...

    def close(self, handle: int | str) -> Later: ...

    async def delegate(self, specialist: Specialist, task: str) -> Later: ...

    async def open_coder(self, specialist: Specialist, held: Narrowed, task: str) -> Later: ...

    async def ask(self, specialist: Specialist, held: Narrowed, question: str) -> Later: ...


@frozen
class Context:
    checkout: Checkout
    """Where the agent works: the workspace, or a worktree."""
    workspace: Checkout
    settings: Settings
    skills: Mapping[str, Skill]
    shelf: Callable[[Context], Sequence[Entry]]
    max_chars: int
    """Of one result."""
    small: bool
    """Whether the model gets the short prompt and schemas."""
    batch: Sequence[Traits]
    """All the valid calls of the same reply."""
    programs: Programs
    team: Team
    resources: Resources
    """They close with the agent."""
    shared: Resources
    """They close with the session."""
    snapshots: Callable[[], Snapshots]
    known_files: dict[Path, str]
    """The digests of the files that the agent has read."""
    record_edits: Callable[[Sequence[FileChange]], None]
    stored_edits: Callable[[Callable[[Path], bool]], Iterable[tuple[Path, Sequence[FilesChanged]]]]
    wait_on: Callable[[str], None]
    """Tells the screen what the call is waiting for."""
    absorb: Callable[[Taint], None]
    """For outside text that is read while the call is prepared."""
    ask_user: Callable[[str, Sequence[str]], Awaitable[str]] | None
    """Gives the answer in words. None if nobody is there."""
