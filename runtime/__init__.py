"""Mechanisms. Nothing here knows of specialists, grants or screens."""
