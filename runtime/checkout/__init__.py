"""Files, history, worktrees, snapshots and patches."""
