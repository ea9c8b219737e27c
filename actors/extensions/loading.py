"""Reading all that the user and the repository add to ivralo. Nothing is started here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.extensions.discovery import Complain, Place, Places, loading
from ivralo.actors.extensions.skills import load_skills
from ivralo.actors.extensions.specialists.loading import load_specialists
from ivralo.actors.specialist import Specialist
from ivralo.actors.tools.context import Skill
from ivralo.runtime.text import clip

if TYPE_CHECKING:
    from ivralo.actors.extensions.mcp_files import ServerFile

MOST_INSTRUCTIONS = 32_000


@frozen
class Extensions:
    instructions: str
    specialists: dict[str, Specialist]
    skills: dict[str, Skill]
    server_files: list[ServerFile]
    complaints: list[str]


def read_extensions(places: Places) -> Extensions:
    complaints: list[str] = []
    files: list[ServerFile] = []
    grants: frozenset[str] = frozenset()
    if places.servers:
        from ivralo.actors.extensions.mcp_files import grant_of, load_server_files

        files = load_server_files(places.servers, complaints.append)
        grants = frozenset(grant_of(server) for file in files for server in file.servers)
    texts = [_instructions(choices, complaints.append) for choices in places.instructions]
    specialists = load_specialists(places.specialists, grants, complaints.append)
    skills = load_skills(places.skills, complaints.append)
    return Extensions("\n\n".join(filter(None, texts)), specialists, skills, files, complaints)


def _instructions(choices: list[Place], complain: Complain) -> str:
    for place in choices:
        with loading(place, complain):
            text = place.read().replace("\r\n", "\n").strip()
            if len(text) > MOST_INSTRUCTIONS:
                complain(f"{place.path} is over {MOST_INSTRUCTIONS:,} characters, so agents get its start and end")
            if text:
                return clip(text, MOST_INSTRUCTIONS, f"read {place.path}")
    return ""
