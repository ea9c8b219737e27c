"""Slash commands that are Markdown files, and the two that ship with ivralo."""
