"""Logs and processes."""
