"""What a session's agents draw on: specialists, skills, MCP tools and the repository's instructions."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import Factory, frozen

from ivralo.actors.presets.loading import built_in_presets
from ivralo.actors.presets.preset import Preset
from ivralo.actors.tools.base import Tool
from ivralo.actors.tools.catalog import built_in_tools
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import clip

if TYPE_CHECKING:
    from ivralo.actors.agent import Agent

MOST_INSTRUCTIONS = 32_000


@frozen(eq=False)
class Library:
    presets: dict[str, Preset] = Factory(dict)
    tools: dict[str, type[Tool]] = Factory(dict)
    mcp_grants: frozenset[str] = frozenset()
    instructions: str = ""
    shelf: str = ""
    """The skills' names and descriptions, as a part of the system prompt."""
    skill_folders: tuple[Path, ...] = ()

    def specialist(self, name: str) -> Preset:
        for preset in self.presets.values():
            if _plain(name) in (_plain(preset.id), _plain(preset.name)):
                return preset
        raise Problem(f"no specialist is called {name!r:.60}. Use one of: {', '.join(self.presets)}")


async def load_library(main: Agent) -> Library:
    """Called once, as the first turn begins, so that prompts and tool lists never change within a run."""
    instructions = _instructions(main.checkout.root)
    return Library(built_in_presets(), built_in_tools(), instructions=instructions)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _instructions(workspace: Path) -> str:
    for path in (workspace / "AGENTS.md", workspace / "CLAUDE.md"):
        if path.is_file() and path.resolve().is_relative_to(workspace):
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return clip(file.read(MOST_INSTRUCTIONS * 2), MOST_INSTRUCTIONS)
    return ""
