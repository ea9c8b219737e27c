"""ivralo as a library: `open_session` gives a Trio program the session that the terminal uses."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ivralo.actors import events
    from ivralo.actors.session import Session, open_session
    from ivralo.runtime.errors import Problem

__all__ = ["Problem", "Session", "events", "open_session"]

_HOMES = {"Problem": "runtime.errors", "Session": "actors.session", "open_session": "actors.session"}


def __getattr__(name: str) -> object:
    # Every command imports this package, and most need none of these.
    if name == "events":
        return importlib.import_module("ivralo.actors.events")
    if name in _HOMES:
        return getattr(importlib.import_module(f"ivralo.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'ivralo' has no attribute {name!r}")
