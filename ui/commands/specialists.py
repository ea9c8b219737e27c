"""`ivralo specialists`: what the agents of a session here would draw on."""

from collections.abc import Iterator
from pathlib import Path

import click

from ivralo.actors.extensions.discovery import find_places
from ivralo.actors.extensions.loading import Extensions, read_extensions
from ivralo.actors.settings import find_home
from ivralo.actors.specialist import Specialist
from ivralo.runtime.text import one_line
from ivralo.ui.options import folder_option
from ivralo.ui.text import visible


@click.command("specialists")
@folder_option
def command(folder: Path) -> int:
    """List the specialists, skills and MCP servers, and the files that failed to load."""
    print(visible("\n".join(_lines(read_extensions(find_places(folder, find_home()))))))
    return 0


def _lines(found: Extensions) -> Iterator[str]:
    for specialist in found.specialists.values():
        yield from _specialist_lines(specialist)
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


def _specialist_lines(specialist: Specialist) -> Iterator[str]:
    grants = (grant + " (in part)" * (grant in specialist.partial_grants) for grant in sorted(specialist.grants))
    yield f"{specialist.id} ({specialist.name}): {one_line(specialist.purpose)}"
    yield f"  grants: {', '.join(grants) or 'none'}"
    if specialist.left_out:
        yield f"  nothing granted for: {', '.join(specialist.left_out)}"
    if specialist.model:
        yield f"  model: {specialist.model}"
    yield f"  source: {specialist.source}"
