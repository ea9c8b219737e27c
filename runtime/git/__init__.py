"""The user's repository, through the git program: history, commits, worktrees and patches."""
