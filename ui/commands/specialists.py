"""`ivralo specialists`: what the agents of a session here would draw on."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click
import trio

from ivralo.actors.extensions.commands.loading import load_commands
from ivralo.actors.extensions.discovery import find_places
from ivralo.actors.extensions.library import Extensions, read_extensions
from ivralo.actors.extensions.passed_over import passed_over
from ivralo.actors.settings import Settings, find_home, load_settings, model_for
from ivralo.actors.specialist import Specialist
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.listing import find_files
from ivralo.runtime.redaction import redact
from ivralo.runtime.text import one_line
from ivralo.ui.options import folder_option
from ivralo.ui.terminal.slash import own_names
from ivralo.ui.text import visible

LISTING_SECONDS = 10


@click.command("specialists")
@click.option("--model", metavar="PROVIDER:NAME", help="As in a session with this model.")
@folder_option
def command(model: str | None, folder: Path) -> int:
    """List the specialists, skills, instructions, commands, hooks and MCP servers, and the files that are not used."""
    settings = load_settings(home := find_home(), model)
    found = read_extensions(places := find_places(folder, home))
    commands = load_commands(places, found.complaints.append, [name[1:] for name in own_names()]).values()
    nested = trio.run(_nested_instructions, folder, home)
    sections = {
        "Instructions": [*_instruction_lines(found), *(f"{folder / name}, for the files below it" for name in nested)],
        "Commands": [
            f"/{one.name}: {one_line(one.description)}\n    source: {one.file}"
            for one in commands
            if one.file.name.casefold() != "skill.md"
        ],
        "Passed over": [f"{path}: {why}" for path, why in passed_over(folder, home, places, found)],
        "Failed": found.complaints,
    }
    listed = (f"\n{title}:\n  " + "\n  ".join(rows) for title, rows in sections.items() if rows)
    print(visible("\n".join([*_lines(found, settings), *listed])))
    return 0


def _lines(found: Extensions, settings: Settings) -> Iterator[str]:
    for specialist in found.specialists.values():
        yield from _specialist_lines(specialist, settings)
    if found.skills:
        yield "\nSkills:"
    for skill in found.skills.values():
        yield f"  {skill.name}: {one_line(skill.description)}\n    source: {skill.file}"
    for file in found.server_files:
        yield f"\nMCP servers in {file.place.path}" + (":" if file.trust.given else " (not trusted yet):")
        # Arguments, variables and headers are left out, since they often hold a key.
        yield from (f"  mcp.{server.name}: {server.transport}" for server in file.servers)
    for hooks in found.hook_files:
        yield f"\nHooks in {hooks.place.path}" + (":" if hooks.trust().given else " (not trusted yet):")
        for hook in hooks.hooks:
            yield f"  {hook.moment} {hook.matcher}".rstrip() + f": {hook.fault or one_line(redact(hook.command))}"


def _instruction_lines(found: Extensions) -> Iterator[str]:
    for one in found.instructions:
        yield str(one.place.path)
        yield from (f"  imports {path}" for path in one.imports)


async def _nested_instructions(folder: Path, home: Path) -> list[str]:
    with suppress(Problem), trio.move_on_after(LISTING_SECONDS):
        names = (await find_files(Checkout(folder, folder, home), folder)).tracked
        return [name for name in names if re.search(r"(?i)(?<!^\.claude)/(agents|claude|gemini)\.md$", name)]
    return []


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
