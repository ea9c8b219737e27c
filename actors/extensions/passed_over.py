"""Other agents' files that ivralo finds and does not use."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ivralo.actors.extensions.discovery import HOOK_FILES, Place, Places, present, repository_levels, users_place
from ivralo.actors.extensions.library import Extensions
from ivralo.runtime.errors import Problem

_RULES = "ivralo does not read such rules: import it with @ in AGENTS.md"
_COMMANDS = "ivralo reads commands as Markdown files in .ivralo/commands"
_SERVERS = "ivralo reads servers from .mcp.json"
_HOOKS = "ivralo reads a repository's hooks from .claude/settings.json"
_SETTINGS_FILES = (".codex/config.toml", ".gemini/settings.json", "opencode.json", "opencode.jsonc")
_SHARED = {
    **dict.fromkeys((".claude/rules", ".cursor/rules", ".cursorrules", ".github/instructions"), _RULES),
    **dict.fromkeys((".windsurfrules", ".windsurf/rules", ".clinerules", "AGENTS.override.md"), _RULES),
    **dict.fromkeys((".github/prompts", ".gemini/commands", ".cursor/commands"), _COMMANDS),
    **dict.fromkeys((".cursor/mcp.json", ".vscode/mcp.json"), _SERVERS),
    **dict.fromkeys((".github/hooks", ".cursor/hooks.json", ".codex/hooks.json"), _HOOKS),
    **dict.fromkeys((".github/chatmodes", ".codex/agents", ".cursor/agents"), "specialists go in .ivralo/specialists"),
    **dict.fromkeys((".codex/skills", ".cursor/skills"), "skills go in .agents/skills"),
    **dict.fromkeys(_SETTINGS_FILES, "it is another agent's settings"),
}
_MOST_NAMED = 50


def passed_over(workspace: Path, home: Path, places: Places, found: Extensions) -> Iterator[tuple[Path, str]]:
    """Each with the reason."""
    used = {path.resolve() for one in found.instructions for path in (one.place.path, *one.imports)}
    for first, *others in places.instructions:
        yield from (
            (one.path, f"{first.path.name} is used instead") for one in others if one.path.resolve() not in used
        )
    for place in present(user := users_place(home), HOOK_FILES):
        with suppress(Problem, OSError):
            if '"hooks"' in place.read():
                yield place.path, f"its hooks do not run here: copy those that you want to {home / 'hooks.json'}"
    for place in (one for level in [user, *repository_levels(workspace, home)] for one in present(level, HOOK_FILES)):
        with suppress(Problem, OSError):
            if re.search(r'"deny"\s*:\s*\[\s*"', place.read()):
                yield place.path, "its deny rules protect nothing here: refuse such calls in a PreToolUse hook"
    for place in present(user, [".claude/rules"]):
        yield from _files(place, _RULES)
    for level in repository_levels(workspace, home):
        for name, why in _SHARED.items():
            yield from (one for place in present(level, [name]) for one in _files(place, why) if one[0] not in used)


def _files(place: Place, why: str) -> list[tuple[Path, str]]:
    files: list[Path] = []
    for folder, _, names in () if place.path.is_symlink() else os.walk(place.path):
        files += [Path(folder, name) for name in sorted(names)]
        if len(files) > _MOST_NAMED:
            return [(place.path, why)]
    return [(file, why) for file in files or [place.path]]
