"""Hooks: the user's programs that run at fixed moments, in the form that Claude Code reads."""
