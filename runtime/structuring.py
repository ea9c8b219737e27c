"""From parsed TOML or JSON to attrs classes, with errors that name the key and the valid choices."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.errors import ClassValidationError, ForbiddenExtraKeysError, IterableValidationError

from ivralo.runtime.errors import Problem

T = TypeVar("T")

_WORDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


class Mismatch(Problem):
    pass


def structure(data: object, cls: type[T], *, forgiving: bool = False) -> T:
    """`forgiving` takes what a model can only have meant one way: `"2"` for 2, `"true"`, a list as text."""
    try:
        return _converter(forgiving).structure(data, cls)
    except (cattrs.BaseValidationError, Mismatch) as error:
        raise Mismatch(_explain(error, "")) from None


def between(low: int, high: int | None = None) -> Callable[[object, Any, int | None], None]:
    def check(_: object, field: Any, value: int | None) -> None:
        if value is not None and (value < low or (high is not None and value > high)):
            allowed = f"at least {low}" if high is None else f"from {low} to {high}"
            raise Mismatch(f"{field.name} is {value}, and must be {allowed}")

    return check


@functools.cache
def _converter(forgiving: bool) -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=True)

    def plain(value: Any, kind: type) -> Any:
        if type(value) is kind or (kind is float and type(value) is int):
            return value
        if forgiving and kind is bool and str(value).lower() in ("true", "false"):
            return str(value).lower() == "true"
        if forgiving and kind in (int, float) and (digits := str(value).removesuffix(".0")).isdecimal():
            return kind(digits[:18])
        if forgiving and kind is str and type(value) in (int, float):
            return str(value)
        raise _expected(_WORDS[kind], value)

    def choice(value: Any, kind: Any) -> Any:
        if value not in get_args(kind):
            raise _expected("one of " + ", ".join(get_args(kind)), value)
        return value

    def items(value: Any, kind: Any) -> tuple[Any, ...]:
        if forgiving and isinstance(value, str):
            value = _list_in(value)
        if not isinstance(value, list):
            raise _expected("a list in [ ]", value)
        return tuple(converter.structure(item, get_args(kind)[0]) for item in value)

    def tables_only(hook: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def checked(value: Any, kind: Any) -> Any:
            if not isinstance(value, dict):
                raise _expected("a table of keys and values", value)
            return hook(value, kind)

        return checked

    for kind in _WORDS:
        converter.register_structure_hook(kind, plain)
    converter.register_structure_hook(int | str, lambda value, _: value if type(value) is int else plain(value, str))
    converter.register_structure_hook_func(_is_a(Literal), choice)
    converter.register_structure_hook_func(_is_a(tuple), items)
    converter.register_structure_hook_factory(
        attrs.has, lambda cls: tables_only(converter.gen_structure_attrs_fromdict(cls))
    )
    converter.register_structure_hook_factory(
        _is_a(dict), lambda kind: tables_only(converter.gen_structure_mapping(kind))
    )
    return converter


def _list_in(text: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(text), list):
            return items
    return [text] if text else []


def _is_a(generic: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) is generic


def _expected(wanted: str, value: object) -> Mismatch:
    return Mismatch(f"expected {wanted}, not {value!r:.60}")


def _explain(error: BaseException, path: str) -> str:
    if isinstance(error, ClassValidationError | IterableValidationError):
        # A misspelt key is the likeliest reason why another is missing, so it is told first.
        inner = min(error.exceptions, key=lambda one: not isinstance(one, ForbiddenExtraKeysError))
        note = next(iter(getattr(inner, "__notes__", ())), None)
        key = vars(note).get("name", vars(note).get("index")) if hasattr(note, "__dict__") else None
        return _explain(inner, ".".join(str(part) for part in (path, key) if part))
    if isinstance(error, ForbiddenExtraKeysError):
        unknown = ", ".join(f"{path}.{key}".lstrip(".") for key in sorted(error.extra_fields))
        valid = ", ".join(field.name for field in attrs.fields(error.cl)) or "none"
        return f"unknown key {unknown:.200}. Valid keys: {valid}"
    if isinstance(error, KeyError):
        return f"{path} is missing"
    return f"{path}: {error}" if path else str(error)
