"""Events about files, worktrees and checks."""

from typing import Literal

from attrs import frozen

from ivralo.actors.events.parts import (
    Event,
    FileChange,
    Verdict,
)


@frozen
class FilesChanged(Event):
    """An edit or a command of this run, or a patch of one that it opened, changed its checkout."""

    wire_name = "files_changed"
    changes: tuple[FileChange, ...]
    in_workspace: bool
    command: Literal["confined", "outside"] | None = None
    """Set if a command made them. Outside the sandbox, they were only seen to change while it ran."""
    after_kill: bool = False
    """They were found only at the next start, so any of them may be the user's."""
    folders: tuple[tuple[str, int | None], ...] = ()
    """The folders that changed with them, each with its earlier permissions, or None if it is new."""
    turn: int | None = None
    """Set if no command was under way, and this turn was the last to run one. Counted from 1."""
    shared: bool = False
    """Someone else may have made some of them: a program from an earlier turn, or the user while a hook ran."""
    found_late: bool = False
    """Each came before the change that is already on record as having replaced its version."""

    @property
    def paths(self) -> list[str]:
        """Of the files that git does not ignore."""
        return [change.path for change in self.changes if not change.ignored]


@frozen
class RanOutside(Event):
    """From `since` until now, a program of this run could write to the workspace from outside the sandbox."""

    wire_name = "ran_outside"
    since: float


@frozen
class Undone(Event):
    """`/undo` or `/changeset discard` took back the changes of these versions."""

    wire_name = "undone"
    changes: tuple[FileChange, ...]


@frozen
class WorktreeCut(Event):
    wire_name = "worktree_cut"
    path: str


@frozen
class WorktreeSettled(Event):
    wire_name = "worktree_settled"
    landed: tuple[str, ...] = ()
    """The files of its patch, if that reached the opener's checkout."""
    conflicts: tuple[str, ...] = ()
    kept: str | None = None
    """Its path, unless it was removed."""
    refused: tuple[str, ...] = ()
    """The files in it whose changes the user has refused."""


@frozen
class Checked(Event):
    """ivralo ran a check. The latest for each command counts."""

    wire_name = "checked"
    verdict: Verdict
    output: str = ""


@frozen
class Submitted(Event):
    """A coder has finished working, for now."""

    wire_name = "submitted"
    diff: str
    tests: tuple[str, ...] = ()
    """Existing tests that its patch changes or deletes."""


@frozen
class Landed(Event):
    wire_name = "landed"
    files: tuple[str, ...]
    conflicts: tuple[str, ...] = ()


@frozen
class Reached(Event):
    """A confined program connected to a host for the first time."""

    wire_name = "reached"
    host: str
