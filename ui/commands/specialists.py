"""`ivralo specialists`: what the agents of a session here would draw on."""

from collections.abc import Iterator
from pathlib import Path

import click

from ivralo.actors.extensions.discovery import find_places
from ivralo.actors.extensions.loading import Extensions, read_extensions
from ivralo.actors.settings import Settings, find_home, load_settings, model_for
from ivralo.actors.specialist import Specialist
from ivralo.runtime.text import one_line
from ivralo.ui.options import folder_option
from ivralo.ui.text import visible


@click.command("specialists")
@click.option("--model", metavar="PROVIDER:NAME", help="As in a session with this model.")
@folder_option
def command(model: str | None, folder: Path) -> int:
    """List the specialists, skills and MCP servers, and the files that failed to load."""
    settings = load_settings(home := find_home(), model)
    print(visible("\n".join(_lines(read_extensions(find_places(folder, home)), settings))))
    return 0


def _lines(found: Extensions, settings: Settings) -> Iterator[str]:
    for specialist in found.specialists.values():
        yield from _specialist_lines(specialist, settings)
    if found.skills:
        yield "\nSkills:"
    for skill in found.skills.values():
        yield f"  {skill.name}: {one_line(skill.description)}\n    source: {skill.file}"
    for file in found.server_files:
        yield f"\nMCP servers in {file.place.path}" + (":" if file.trusted else " (not trusted yet):")
        # Arguments, variables and headers are left out, since they often hold a key.
        yield from (f"  mcp.{server.name}: {server.transport}" for server in file.servers)
    if found.complaints:
        yield "\nFailed:"
        yield from (f"  {complaint}" for complaint in found.complaints)


def _specialist_lines(specialist: Specialist, settings: Settings) -> Iterator[str]:
    grants = (grant + " (in part)" * (grant in specialist.partial_grants) for grant in sorted(specialist.grants))
    yield f"{specialist.id} ({specialist.name}): {one_line(specialist.purpose)}"
    yield f"  grants: {', '.join(grants) or 'none'}"
    if specialist.left_out:
        yield f"  nothing granted for: {', '.join(specialist.left_out)}"
    yield f"  model: {_model(specialist, settings)}"
    if effort := specialist.effort or settings.effort:
        yield f"  effort: {effort}"
    yield f"  source: {specialist.source}"


def _model(specialist: Specialist, settings: Settings) -> str:
    used, wish = model_for(specialist, settings, settings.model or ""), specialist.model or "inherit"
    if wish in ("inherit", used) or {specialist.id, wish} & settings.models.keys():
        return used or "the session's"
    why = "which a repository's file cannot choose" if ":" in wish else "which is not under [models] in the settings"
    return f"{used or 'that of the session'}, not {wish}, {why}"
