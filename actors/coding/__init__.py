"""Coders' worktrees and patches, their recovery, and undo."""
