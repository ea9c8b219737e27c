"""Reading all that the user and the repository add to ivralo. Nothing is started here."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.extensions.discovery import Places
from ivralo.actors.extensions.instructions import Instructions, read_instructions
from ivralo.actors.extensions.skills import load_skills
from ivralo.actors.extensions.specialists.loading import load_specialists
from ivralo.actors.specialist import Specialist
from ivralo.actors.tools.context import Skill

if TYPE_CHECKING:
    from ivralo.actors.extensions.hooks.files import HookFile
    from ivralo.actors.extensions.mcp_files import ServerFile


@frozen
class Extensions:
    instructions: list[Instructions]
    specialists: dict[str, Specialist]
    skills: dict[str, Skill]
    server_files: list[ServerFile]
    hook_files: list[HookFile]
    complaints: list[str]


def read_extensions(places: Places) -> Extensions:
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
