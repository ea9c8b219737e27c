"""What a server's list says of its models. Every server has its own names for the same facts."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from attrs import frozen

from ivralo.runtime.models.messages import Json

_WINDOWS = (
    "max_input_tokens",
    "loaded_context_length",
    "max_model_len",
    "meta.n_ctx",
    "context_length",
    "context_window",
    "max_context_length",
    "inputTokenLimit",
)
_LEAST_WINDOW = 1024


@frozen
class Listed:
    """A model as its server lists it. None is what the server does not say."""

    name: str
    window: int | None = None
    max_output: int | None = None
    sees: bool | None = None
    """Whether it takes images."""
    thinking: Literal["adaptive", "enabled", "none"] | None = None
    takes_effort: bool | None = None
    lifecycle: str = "active"
    created: int = 0
    owner: str = ""


def read_listing(document: Any) -> list[Listed] | None:
    """None if the document is no list of models."""
    entries = document if isinstance(document, list) else _at(document, "data") or _at(document, "models")
    if entries is None and isinstance(document, dict) and "data" in document:
        entries = []
    return [model for entry in entries for model in _read(entry)] if isinstance(entries, list) else None


def find_listed(name: str, served: Sequence[Listed]) -> Listed | None:
    """The entry of a model, which may be named without its date or tag, or with a router's suffix."""
    alias = re.compile(rf"{re.escape(re.sub('-(latest|0)$', '', name))}(:latest|-\d{{8}}|-\d{{4}}-\d\d-\d\d)")
    routed = re.sub(r":(nitro|floor|online|exacto)$", "", name.removeprefix("models/"))
    exact = (model for model in served if model.name in (name, routed))
    return next(exact, None) or next((model for model in served if alias.fullmatch(model.name)), None)


def reasons_by_name(name: str) -> bool:
    """Whether it is one of OpenAI's reasoning models, going by its name. Some reason only when they are asked to."""
    return bool(re.search(r"(?:^|/)(?:gpt-(?:[5-9]|\d\d(?!-turbo))|o\d)(?!.*chat)", name, re.IGNORECASE))


def thinking_by_name(name: str) -> str | None:
    """How a Claude model thinks, going by its name. It is for a gateway whose list does not say."""
    if not (found := re.search(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})\b)?", name.lower())):
        return None
    version = int(found[1]), int(found[2] or 0)
    return "adaptive" if version >= (4, 6) else "enabled" if version >= (3, 7) else "none"


def _read(entry: Any) -> Iterator[Listed]:
    if not isinstance(name := _at(entry, "id") or _at(entry, "name"), str) or not name.isprintable():
        return
    sizes = (_number(entry, path) for path in _WINDOWS)
    facts = (
        next((size for size in sizes if size >= _LEAST_WINDOW), None),
        _number(entry, "max_tokens") or None,
        _sees(entry),
        _thinking(entry),
        _truth(entry, "capabilities.effort.supported"),
        str(entry.get("lifecycle") or "active"),
        _number(entry, "created"),
        str(entry.get("owned_by") or ""),
    )
    aliases = entry["aliases"] if isinstance(entry.get("aliases"), list) else ()
    for each in (name, *filter(str.isprintable, map(str, aliases))):
        yield Listed(each.removeprefix("models/"), *facts)


def _sees(entry: Json) -> bool | None:
    if isinstance(kinds := _at(entry, "architecture.input_modalities"), list):
        return "image" in kinds
    said = (_truth(entry, path) for path in ("capabilities.image_input.supported", "capabilities.vision"))
    return next((one for one in said if one is not None), None)


def _thinking(entry: Json) -> Literal["adaptive", "enabled", "none"] | None:
    if _truth(entry, "capabilities.thinking.types.adaptive.supported"):
        return "adaptive"
    if _truth(entry, "capabilities.thinking.types.enabled.supported"):
        return "enabled"
    return "none" if _truth(entry, "capabilities.thinking.supported") is False else None


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(entry: Json, path: str) -> int:
    return value if type(value := _at(entry, path)) is int and 0 < value < 2**40 else 0


def _truth(entry: Json, path: str) -> bool | None:
    return value if isinstance(value := _at(entry, path), bool) else None
