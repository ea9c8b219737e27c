"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

folder_option = click.option(
    "-C",
    "folder",
    metavar="DIR",
    default=".",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Work in this folder.",
)


def session_options(command: F) -> F:
    model = click.option("--model", metavar="PROVIDER:NAME", help="Such as local, ollama:qwen3 or chat:NAME.")
    allow = click.option("--allow", metavar="TOOL", multiple=True, help="Approve a tool, or run_command(PATTERN).")
    return model(allow(folder_option(command)))
