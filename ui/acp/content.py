"""The protocol's blocks of content, from a prompt and for a call."""

import binascii
import re
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from attrs import Factory, define

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.images import fit_image
from ivralo.runtime.models.messages import Image, Json
from ivralo.ui.attachments import MOST_IMAGES

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


@define
class Prompt:
    typed: str = ""
    attached: str = ""
    """What the editor put beside the user's words, such as a selection. It is only text."""
    images: list[Image] = Factory(list)


def read_prompt(blocks: object, workspace: Path) -> Prompt:
    prompt = Prompt()
    if not isinstance(blocks, list):
        raise UsageProblem("prompt must be a list of content blocks")
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)}:
                prompt.typed += "\n" * bool(prompt.typed[-1:].strip() and text[:1].strip()) + text
            case {"type": "resource_link", "uri": str(uri)}:
                name, _, lines = _name(uri, workspace).partition(" #")
                prompt.typed += f' @"{name}" {lines} '.replace("  ", " ") if uri.startswith("file:") else f" {uri} "
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
                prompt.attached += f"\n\n--- {_name(uri, workspace)} ---\n{text}"
            case {"type": "resource", "resource": {"uri": str(uri), "mimeType": str(kind)}} if "image" not in kind:
                prompt.attached += f"\n\n[The user attached {_name(uri, workspace)}, of the type {kind}.]"
            case {"type": "image", "data": str(data)} | {"type": "resource", "resource": {"blob": str(data)}}:
                prompt.images.append(_image(data, len(prompt.images) + 1))
            case _:
                raise UsageProblem("a prompt takes blocks of text, images, resources and links to them")
    prompt.typed = prompt.typed.strip()
    return prompt


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def image_block(image: Image) -> Json:
    return {"type": "image", "data": image.data, "mimeType": image.media_type}


def shown(text: str, syntax: str | None = None) -> list[Json]:
    """Content of a call. With a `syntax` it is fenced, so that an editor does not take it for Markdown."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall(r"`+|$", text)))
    fenced = text if syntax is None else f"{fence}{syntax}\n{text.rstrip()}\n{fence}"
    return [{"type": "content", "content": text_block(fenced)}] * bool(text.strip())


def hunks_of(diff: str, workspace: Path) -> Iterator[tuple[Json, Json]]:
    """Each hunk of a unified diff as content, with its location."""
    rows, at, names = diff.split("\n"), 0, ["", ""]
    while at < len(rows):
        row, at = rows[at], at + 1
        if row.startswith(("--- ", "+++ ")):
            names[row[0] == "+"] = re.sub(r'^"?[ab]/|"?\t?$', "", row[4:])
        elif hunk := _HUNK.match(row):
            sides: list[list[str]] = [[], []]
            left, touched = [int(hunk[2] or 1), int(hunk[4] or 1)], list[int]()
            while at < len(rows) and (any(count > 0 for count in left) or rows[at].startswith("\\")):
                row, at = rows[at], at + 1
                if row.startswith("\\"):
                    for side in touched:
                        sides[side][-1] = sides[side][-1].removesuffix("\n")
                    continue
                for side in (touched := {"-": [0], "+": [1]}.get(row[:1], [0, 1])):
                    sides[side].append(row[1:] + "\n")
                    left[side] -= 1
            path = str(workspace / names[names[1] != "/dev/null"])
            old = None if names[0] == "/dev/null" else "".join(sides[0])
            yield (
                {"type": "diff", "path": path, "oldText": old, "newText": "".join(sides[1])},
                {"path": path, "line": int(hunk[3])},
            )


def _name(uri: str, workspace: Path) -> str:
    if not uri.startswith("file:"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path).removeprefix(f"{workspace}/") + f" #{parts.fragment}" * bool(parts.fragment)


def _image(data: str, number: int) -> Image:
    if number > MOST_IMAGES:
        raise UsageProblem(f"a message takes {MOST_IMAGES} images")
    try:
        return fit_image(b64decode(data), f"image {number}")
    except (binascii.Error, ValueError):
        raise UsageProblem(f"image {number} is not valid base64") from None
