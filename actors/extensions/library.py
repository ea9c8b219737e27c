"""What a session's agents draw on: specialists, skills, MCP tools, instructions and hooks."""

from __future__ import annotations

import json
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import Factory, frozen

from ivralo.actors.extensions.discovery import Place, Places, find_places
from ivralo.actors.extensions.host import Host
from ivralo.actors.extensions.instructions import Instructions, read_instructions
from ivralo.actors.extensions.skills import load_skills
from ivralo.actors.extensions.specialists.loading import built_in_specialists, load_specialists
from ivralo.actors.specialist import Specialist
from ivralo.actors.tools.base import Tool
from ivralo.actors.tools.catalog import built_in_tools
from ivralo.actors.tools.context import Skill
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.front_matter import plain
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import listed

if TYPE_CHECKING:
    from ivralo.actors.extensions.hooks.active import Hooks
    from ivralo.actors.extensions.hooks.files import HookFile
    from ivralo.actors.extensions.mcp_files import ServerFile


MOST_NOTICES = 20
MOST_SUGGESTED = 24


@frozen
class Extensions:
    instructions: list[Instructions]
    specialists: dict[str, Specialist]
    skills: dict[str, Skill]
    server_files: list[ServerFile]
    hook_files: list[HookFile]
    complaints: list[str]


def read_extensions(places: Places) -> Extensions:
    """Read all that the user and the repository add to ivralo. Nothing is started here."""
    complaints: list[str] = []
    files: list[ServerFile] = []
    grants: frozenset[str] = frozenset()
    if places.servers:
        from ivralo.actors.extensions.mcp_files import grant_of, load_server_files

        files = load_server_files(places.servers, complaints.append)
        grants = frozenset(grant_of(server) for file in files for server in file.servers)
    seen: set[Path] = set()
    instructions = [
        one for choices in places.instructions if (one := read_instructions(choices, complaints.append, seen))
    ]
    hooks: list[HookFile] = []
    if places.hooks:
        from ivralo.actors.extensions.hooks.files import load_hook_files

        hooks = load_hook_files(places.hooks, complaints.append)
    specialists = load_specialists(places.specialists, grants, complaints.append)
    skills = load_skills(places.skills, complaints.append)
    return Extensions(instructions, specialists, skills, files, hooks, complaints)


@frozen(eq=False)
class Library:
    specialists: dict[str, Specialist] = Factory(dict)
    tools: dict[str, type[Tool]] = Factory(dict)
    mcp_grants: frozenset[str] = frozenset()
    instructions: str = ""
    """For the system prompt, with their headings."""
    skills: dict[str, Skill] = Factory(dict)
    instruction_files: frozenset[Path] = frozenset()
    hooks: Hooks | None = None

    def specialist(self, name: str) -> Specialist:
        for specialist in self.specialists.values():
            if plain(name) in (plain(specialist.id), plain(specialist.name)):
                return specialist
        nearest = list(self.specialists)
        if len(nearest) > MOST_SUGGESTED:
            nearest = get_close_matches(name[:100], nearest, MOST_SUGGESTED, 0)
        raise Problem(f"no specialist is called {name!r:.60}. Use one of: {listed(nearest)}")


async def load_library(host: Host, servers: Json) -> Library:
    """Called once, as the first turn begins, so that prompts and tool lists never change within a run."""
    places = find_places(host.workspace, host.home)
    if servers:
        places.servers.insert(0, Place(Path("mcp_servers"), host.home, text=json.dumps({"mcpServers": servers})))
    if not places:
        return Library(built_in_specialists(), built_in_tools())
    found = await in_thread(read_extensions, places)
    for complaint in found.complaints[:MOST_NOTICES]:
        host.notice(complaint)
    if len(found.complaints) > MOST_NOTICES:
        host.notice(f"ivralo specialists lists all {len(found.complaints):,} files that failed.")
    served: dict[str, type[Tool]] = {}
    if found.server_files:
        from ivralo.actors.extensions.mcp_tools import start_servers

        served = await start_servers(host, found.server_files)
    grants = frozenset(grant for tool in served.values() for grant in tool.grants)
    hooks = None
    if found.hook_files:
        from ivralo.actors.extensions.hooks.active import activate

        hooks = await activate(host, found.hook_files)
    parts = []
    for heading, shared in ("The user's instructions:", False), ("The repository's instructions:", True):
        if texts := [one.text for one in found.instructions if bool(one.place.repository) == shared]:
            parts.append(heading + "\n" + "\n\n".join(texts))
    files = frozenset(path.resolve() for one in found.instructions for path in (one.place.path, *one.imports))
    return Library(found.specialists, built_in_tools() | served, grants, "\n\n".join(parts), found.skills, files, hooks)
