"""Coders' worktrees."""

from pathlib import Path

from attrs import frozen


@frozen
class Worktree:
    path: Path
    """The worktree's top."""
    top: Path
    """The top of the user's own work tree."""
    git_dir: Path
    """This worktree's."""
    common_dir: Path
