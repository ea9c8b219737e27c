"""A server's schema in a form that every provider takes. One that a provider refused would fail every request.

It may allow more than the original, since the server checks the arguments itself.
"""

import math
import re
from typing import Any

from attrs import Factory, define, frozen

from ivralo.runtime.models.history import well_formed
from ivralo.runtime.models.messages import Json

DEEPEST = 12
MOST_PARTS = 2000
"""References can multiply a small schema without end."""
_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_NUMBERS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_ANY_ITEM = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}
_IN_WORDS = ("default", "format", "pattern")
"""Providers refuse many values of these, so they become part of the description."""


@frozen
class Portable:
    schema: Json
    originals: dict[str, str]
    """The server's name for each property that had to be renamed."""

    def restored(self, value: Any) -> Any:
        """Arguments as the server names them."""
        if isinstance(value, dict):
            return {self.originals.get(key, key): self.restored(each) for key, each in value.items()}
        return [self.restored(each) for each in value] if isinstance(value, list) else value


def portable_schema(schema: Json) -> Portable:
    """A plain object at the top, with no reference, no unknown keyword, and items for every array."""
    rewriter = _Rewriter(schema, repr(schema))
    top = rewriter.rewrite(schema, ())
    properties = {key: inner for part in _branches(top) for key, inner in part.get("properties", {}).items()}
    rest: Json = {key: top[key] for key in ("required", "additionalProperties") if key in top and "anyOf" not in top}
    return Portable({"type": "object", "properties": properties, **rest}, rewriter.originals)


def _branches(schema: Json) -> list[Json]:
    return [*(branch for one in schema.get("anyOf", ()) for branch in _branches(one)), schema]


@define
class _Rewriter:
    root: Json
    written: str
    originals: dict[str, str] = Factory(dict)
    parts: int = 0

    def rewrite(self, schema: Any, above: tuple[str, ...]) -> Json:
        """`above` has an entry for each level: the reference that led to it, if any."""
        self.parts += 1
        if not isinstance(schema, dict) or len(above) > DEEPEST or self.parts > MOST_PARTS:
            return {}
        if isinstance(reference := schema.get("$ref"), str):
            if reference in above:
                return {"type": "object"}
            beside = {key: value for key, value in schema.items() if key != "$ref"}
            return self.rewrite(self._target(reference) | beside, (*above, reference))
        below, result = (*above, ""), _plain_keywords(schema)
        if choices := [one for key in ("anyOf", "oneOf") for one in _listed(schema.get(key))]:
            result["anyOf"] = [self.rewrite(one, below) for one in choices]
        if isinstance(given := schema.get("properties"), dict):
            result["properties"] = {self._name(key): self.rewrite(inner, below) for key, inner in given.items()}
            if required := [self._name(key) for key in given if key in _listed(schema.get("required"))]:
                result["required"] = required
        if isinstance(others := schema.get("additionalProperties"), dict | bool):
            result["additionalProperties"] = others if isinstance(others, bool) else self.rewrite(others, below)
        if "array" in _listed(result.get("type")):
            items = [self.rewrite(one, below) for one in _listed(schema.get("items") or schema.get("prefixItems"))]
            result["items"] = {"anyOf": items} if items[1:] else (items and items[0]) or _ANY_ITEM
        for part in (self.rewrite(one, below) for one in _listed(schema.get("allOf"))):
            result = _merged(part, result)
        return result

    def _target(self, reference: str) -> Json:
        found: Any = self.root if reference.startswith("#") else None
        for key in reference.split("/")[1:]:
            key = key.replace("~1", "/").replace("~0", "~")
            steps = dict(enumerate(found)) if isinstance(found, list) else found if isinstance(found, dict) else {}
            found = steps.get(int(key) if isinstance(found, list) and key.isdecimal() else key)
        return found if isinstance(found, dict) else {}

    def _name(self, original: str) -> str:
        if _NAME.fullmatch(original):
            return original
        base = name = re.sub(r"[^a-zA-Z0-9_.-]", "_", original)[:56] or "_"
        number = 1
        while self.originals.get(name, original) != original or repr(name) in self.written:
            name = f"{base}_{(number := number + 1)}"
        self.originals[name] = original
        return name


def _plain_keywords(schema: Json) -> Json:
    result: Json = {key: schema[key] for key in _NUMBERS if _is_number(schema.get(key))}
    kinds = list(dict.fromkeys(kind for one in _listed(schema.get("type")) if (kind := str(one).lower()) in _TYPES))
    if kinds := kinds or ["object"] * ("properties" in schema) or ["array"] * ("items" in schema):
        result["type"] = kinds if kinds[1:] else kinds[0]
    words = [schema["description"]] if isinstance(schema.get("description"), str) else []
    words += (f"({key}: {schema[key]!r:.200})" for key in _IN_WORDS if schema.get(key) is not None)
    if choices := _listed(schema.get("enum")) or _listed(schema.get("const")):
        if all(isinstance(one, str) and one for one in choices):
            result |= {"type": "string", "enum": [well_formed(one) for one in dict.fromkeys(choices)]}
        else:  # Gemini takes only text there.
            words.append(f"(one of: {', '.join(map(repr, choices))})")
    return result | ({"description": well_formed(" ".join(words))} if words else {})


def _merged(first: Json, second: Json) -> Json:
    merged = first | second
    if properties := first.get("properties", {}) | second.get("properties", {}):
        merged["properties"] = properties
    if required := list(dict.fromkeys(first.get("required", []) + second.get("required", []))):
        merged["required"] = required
    return merged


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**53 and not math.isnan(value)
