"""Jupyter notebooks, as cells."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from ivralo.runtime.errors import Problem
from ivralo.runtime.text import clip

LARGEST = 128 << 20
_LONGEST_OUTPUT = 2000
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_NOISE = re.compile(r"\x1b\[[0-9;]*m|(?<=;base64,)[A-Za-z0-9+/=]{200,}")


def as_cells(file: BinaryIO) -> str | None:
    """The notebook as text, each cell with its outputs. None if it is no notebook after all."""
    with suppress(*_MISSHAPEN):
        cells = json.loads(file.read(LARGEST))["cells"]
        return "".join(f"{line}\n" for number, cell in enumerate(cells, 1) for line in _cell(number, cell))
    return None


def _cell(number: int, cell: Any) -> Iterator[str]:
    yield f"# %% cell {number} [{cell['cell_type']}]"
    yield _NOISE.sub("", "".join(cell["source"])).removesuffix("\n")
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        text = "".join(output.get("text") or data.get("text/plain") or "") or "\n".join(output.get("traceback", ()))
        others = "".join(f" [{kind} left out]" for kind in data if kind != "text/plain")
        yield f"# output:{others}"
        yield from (f"#   {line}" for line in clip(_NOISE.sub("", text), _LONGEST_OUTPUT).splitlines())


def with_sources(data: bytes, change: Callable[[str], str]) -> bytes | None:
    """The notebook with `change` applied to its cells' sources, which it gets as one text. None if it is none."""
    try:
        notebook = json.loads(data)
        sources = ["".join(cell["source"]) for cell in notebook["cells"]]
    except _MISSHAPEN:
        return None
    between = "\n\0\n"
    if len(changed := change(between.join(sources)).split(between)) != len(sources):
        raise Problem("`old` must lie within the source of one cell")
    for cell, old, new in zip(notebook["cells"], sources, changed, strict=True):
        if old != new:
            cell["source"] = re.findall(r"[^\n]*\n|[^\n]+", new) if isinstance(cell["source"], list) else new
    indent = found[1].decode() if (found := re.search(rb"\n([ \t]+)", data)) else None
    text = json.dumps(notebook, indent=indent, ensure_ascii=data.isascii() and b"\\u" in data) + "\n" * data.endswith(
        b"\n"
    )
    return text.replace("\n", "\r\n" if b"\r\n" in data else "\n").encode(errors="backslashreplace")
