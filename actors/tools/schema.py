"""A tool's JSON schema, read off its class."""

import functools
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from ivralo.runtime.models.messages import Json, ToolSpec

MOST_CHOICES = 24
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


@functools.cache
def describe(tool: Any, small: bool) -> ToolSpec:
    """A small model gets the docstring's first paragraph, and no argument that is `full_only`."""
    fields = [one for one in attrs.fields(attrs.resolve_types(tool)) if not (small and one.metadata.get("full_only"))]
    properties = {field.name: _schema(field.type) for field in fields}
    for field in fields:
        if about := field.metadata.get("about"):
            properties[field.name]["description"] = about
    required = [field.name for field in fields if field.default is attrs.NOTHING]
    parameters = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    description = tool.__doc__.partition("\n\n")[0] if small else tool.__doc__
    return ToolSpec(tool.name, " ".join(description.split()), parameters, tool.hint)


def with_choices(spec: ToolSpec, argument: str, choices: list[str]) -> ToolSpec:
    if len(choices) > MOST_CHOICES:  # The system prompt lists them, within its share of the window.
        return spec
    properties = spec.parameters["properties"]
    properties = properties | {argument: properties[argument] | {"enum": choices}}
    return attrs.evolve(spec, parameters=spec.parameters | {"properties": properties})


def _schema(kind: Any) -> Json:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _schema(arguments[0])}
    if origin in (UnionType, Union):
        # Flat schemas suit small models; of `int | str`, the text form can say both.
        options = [option for option in arguments if option is not NoneType]
        return _schema(str if str in options else options[0])
    return {"type": _TYPES[kind]}
