"""Finding the tools."""

import functools
import importlib
import pkgutil

from ivralo.actors import tools
from ivralo.actors.tools.base import Tool


@functools.cache
def built_in_tools() -> dict[str, type[Tool]]:
    """Every named `Tool` in this folder, in an order that never changes, so that prompt caches hit."""
    found: dict[str, type[Tool]] = {}
    for module in pkgutil.iter_modules(tools.__path__, f"{tools.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, type) and issubclass(value, Tool) and "name" in vars(value):
                found[value.name] = value
    return found
