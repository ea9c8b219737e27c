"""Tracing a claim to the lines behind it."""
