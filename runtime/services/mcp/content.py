"""What a server lists and returns, as ivralo's own data."""

import base64
import json
from contextlib import suppress
from typing import Any

from attrs import frozen
from mcp import types
from pydantic import ValidationError

from ivralo.runtime.errors import Problem
from ivralo.runtime.models.images import fit_image
from ivralo.runtime.models.messages import Image
from ivralo.runtime.services.mcp.schemas import Portable, portable_schema

MOST_IMAGES = 10
"""In one result."""


@frozen
class Listed:
    name: str
    description: str
    arguments: Portable
    read_only: bool
    open_world: bool | None
    """Whether the server says that it reaches the world outside, as a browser or a search does."""

    @classmethod
    def of(cls, tool: types.Tool) -> "Listed":
        about, hints = tool.description or tool.title or "", tool.annotations or types.ToolAnnotations()
        return cls(
            tool.name, about, portable_schema(tool.input_schema), bool(hints.read_only_hint), hints.open_world_hint
        )


@frozen
class Returned:
    text: str
    images: tuple[Image, ...]
    failed: bool


def sound_tools(entries: list[Any], left_out: list[str]) -> list[Any]:
    """The entries that the SDK takes, as it would refuse the whole list over one. `left_out` gets the others."""
    sound = []
    for entry in entries:
        try:
            schema = entry.get("inputSchema") or {}
            kept = {key: entry[key] for key in ("name", "title", "description", "annotations") if entry.get(key)}
            kept["inputSchema"] = _mended(schema)
            types.Tool.model_validate(kept)
            sound.append(kept)
        except (ValidationError, AttributeError, TypeError):
            left_out.append(repr(entry.get("name") if isinstance(entry, dict) else entry)[:64])
    return sound


def _mended(schema: dict[str, Any]) -> dict[str, Any]:
    mended = {key: value for key, value in schema.items() if value is not None} | {"type": "object"}
    if isinstance(properties := mended.get("properties"), dict):
        mended["properties"] = {key: one if isinstance(one, dict) else {} for key, one in properties.items()}
    elif properties:
        raise TypeError("its properties are no object")
    else:
        mended["properties"] = {}
    required = mended.get("required")
    return mended | {
        "required": [key for key in required if isinstance(key, str)] if isinstance(required, list) else []
    }


def returned(result: types.CallToolResult) -> Returned:
    """A result as text and images. It decodes the images, and so takes time."""
    parts, images = list[str](), list[Image]()
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            parts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            parts.append(f"[{part.name}]({part.uri})")
        elif (part.mime_type or "").startswith("image/") and len(images) < MOST_IMAGES:
            name = f"image {len(images) + 1} of the result"
            try:
                images.append(
                    fit_image(base64.b64decode(getattr(part, "data", None) or getattr(part, "blob", "")), name)
                )
                parts.append(f"[{name}]")
            except (Problem, ValueError) as problem:
                parts.append(f"[not shown: {problem}]")
        else:
            parts.append(f"[{part.mime_type or 'binary'} content, not shown]")
    if (structured := result.structured_content) is not None and not _repeats(structured, parts):
        parts.append(json.dumps(structured, ensure_ascii=False))
    return Returned("\n".join(parts), tuple(images), result.is_error)


def _repeats(structured: Any, parts: list[str]) -> bool:
    """Whether the structured content only repeats the text, perhaps wrapped as `result`."""
    values = [_parsed(part) for part in parts]
    forms = [*parts, *values, parts, values]
    return bool(parts) and (structured in values or structured in ({"result": form} for form in forms))


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
