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


def _models(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from ivralo.runtime.models.providers import descriptors

    return sorted(one.name + (":" if one.needs_name else "") for one in descriptors() if one.name.startswith(typed))


def _tools(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from ivralo.actors.tools.base import Effect
    from ivralo.actors.tools.catalog import built_in_tools

    changing = (Effect.EDIT, Effect.RUN, Effect.GIT)
    names = [name for name, tool in built_in_tools().items() if tool.effect in changing]
    return [name for name in (*names, "confined") if name.startswith(typed)]


model_option = click.option(
    "--model", metavar="PROVIDER:NAME", shell_complete=_models, help="Such as local, ollama:qwen3 or chat:NAME."
)
allow_option = click.option(
    "--allow",
    metavar="TOOL",
    multiple=True,
    shell_complete=_tools,
    help="Approve a tool, run_command(PATTERN) or confined.",
)


effort_option = click.option(
    "--effort", type=click.Choice(["low", "medium", "high"], case_sensitive=False), help="How hard the model reasons."
)
_cost_option = click.option("--max-cost", metavar="DOLLARS", type=float, help="The most that one turn may cost.")
_check_option = click.option("--check", metavar="CMD", help="A command that all changes must pass, such as the tests.")

_added_option = click.option(
    "--add-dir",
    "add_dirs",
    metavar="DIR",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Another folder to read and, with approval, to edit.",
)
_plan_option = click.option("--plan/--no-plan", default=None, help="Change nothing until a plan is accepted.")


def session_options(command: F) -> F:
    """`-C`, and an option for each of the `Flags`."""
    options = model_option, allow_option, effort_option, _cost_option, _check_option, _added_option, _plan_option
    for option in (folder_option, *reversed(options)):
        command = option(command)
    return command
