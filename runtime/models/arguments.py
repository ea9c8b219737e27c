"""Models send a list or a number as JSON text, and an object where text is wanted. The schema tells what was meant."""

import json
from contextlib import suppress
from typing import Any

from ivralo.runtime.models.history import portable

_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}
_DEEPEST = 16


def typed(value: Any, schema: Any, depth: int = 0) -> Any:
    """The value in the type that its schema asks for, where it can only have been meant so."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return value
    choices = [one for key in ("anyOf", "oneOf") for one in schema.get(key, ()) if isinstance(one, dict)] or [schema]
    wanted = {kind for one in choices for kind in _kinds(one)}
    if isinstance(value, str) and "string" not in wanted:
        with suppress(ValueError, RecursionError):
            parsed = portable(json.loads(value.lower() if value in ("True", "False") else value, strict=False))
            value = parsed if _fits(parsed, wanted) else value
    elif wanted - {"null"} == {"string"} and isinstance(value, dict | list | int | float):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        properties = {key: inner for one in choices for key, inner in one.get("properties", {}).items()}
        return {key: typed(each, properties.get(key), depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        items = next((one["items"] for one in choices if "items" in one), None)
        return [typed(each, items, depth + 1) for each in value]
    return value


def _kinds(schema: dict[str, Any]) -> list[str]:
    """A schema with no type takes text too."""
    kinds = schema.get("type", ["string", *_TYPES.values()])
    return kinds if isinstance(kinds, list) else [kinds]


def _fits(value: Any, wanted: set[str]) -> bool:
    return _TYPES.get(type(value)) in wanted or (type(value) is int and "number" in wanted)
