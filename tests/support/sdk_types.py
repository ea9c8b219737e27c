"""Checks a request's body against the types of its maker's SDK. Unlike pydantic, it refuses a key that they lack."""

import functools
from collections import abc
from importlib import import_module
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

BODIES = {
    "messages": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
    "responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
    "completions": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
}


def sdk_complaint(route, body, extensions=()):
    """Empty if the body fits. `extensions` are keys that this server adds to the API."""
    module, name = BODIES[route.rpartition("/")[2]]
    return _misfit(body, getattr(import_module(module), name), "body", frozenset(extensions))


@functools.cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _misfit(value, kind, path, extensions):
    kind = getattr(kind, "__value__", kind)
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return ""
    if origin in (Required, NotRequired, Annotated):
        return _misfit(value, arguments[0], path, extensions)
    if origin in (Union, UnionType):
        found = [_misfit(value, one, path, extensions) for one in arguments]
        return max(found, key=lambda text: text.partition(":")[0].count(".")) if all(found) else ""
    if is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        missing = [name for name, one in fields.items() if get_origin(one) is Required and name not in value]
        if odd := missing + sorted(value.keys() - fields.keys() - extensions):
            return f"{path}: missing or unknown in {kind.__name__}: {odd}"
        parts = [(value[name], fields[name], name) for name in value if name in fields]
    elif origin in (dict, abc.Mapping) and isinstance(value, dict):
        parts = [(each, arguments[1], name) for name, each in value.items()]
    elif origin and origin not in (Literal, dict, abc.Mapping) and isinstance(value, list):
        parts = [(each, arguments[0], index) for index, each in enumerate(value)]
    else:
        fits = (
            value in arguments
            if origin is Literal
            else kind in (str, int, float, bool, NoneType) and type(value) is kind
        )
        return "" if fits else f"{path}: {value!r:.60} is no {kind}"
    return next(filter(None, (_misfit(each, one, f"{path}.{name}", extensions) for each, one, name in parts)), "")
