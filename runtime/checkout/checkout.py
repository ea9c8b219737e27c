"""The folder that an agent works in."""

from pathlib import Path

import trio
from attrs import Factory, frozen


@frozen(eq=False)
class Checkout:
    root: Path
    """Where the files really are, links resolved: the workspace, or its counterpart in a worktree."""
    workspace: Path
    """The user's folder. A path under it means the same path under `root`."""
    home: Path
    """ivralo's own data. It is never part of a workspace, even when it lies inside one."""
    lock: trio.Lock = Factory(trio.Lock)
    """Held while an edit, a command or a patch changes these files, and never while waiting for a person."""
