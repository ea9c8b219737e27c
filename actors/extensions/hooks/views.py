"""Calls under the names and arguments that existing hook scripts expect."""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import Any, cast

import attrs
from attrs import Factory, frozen

from ivralo.actors.extensions.mcp_tools import McpTool
from ivralo.actors.tools.base import Tool
from ivralo.actors.tools.commands import RunCommand, RunPython
from ivralo.actors.tools.edits import EditFile, WriteFile
from ivralo.actors.tools.files import ListFiles, ReadFile, SearchFiles
from ivralo.actors.tools.git_writes import GitCommit, GitPush
from ivralo.actors.tools.history import GitInspect
from ivralo.actors.tools.instances import RunInstance
from ivralo.actors.tools.moves import DeleteFile, MoveFile
from ivralo.actors.tools.shelf import LoadSkill
from ivralo.actors.tools.team import AskMember, Delegate
from ivralo.actors.tools.web import WebFetch, WebSearch
from ivralo.runtime.errors import Refusal
from ivralo.runtime.models.messages import Json
from ivralo.runtime.structuring import structure

_RENAMED: dict[type[Tool], tuple[str, dict[str, str]]] = {
    RunCommand: ("Bash", {"command": "command", "run_in_background": "background"}),
    EditFile: ("Edit", {"file_path": "path", "old_string": "old", "new_string": "new", "replace_all": "replace_all"}),
    WriteFile: ("Write", {"file_path": "path", "content": "content"}),
    ReadFile: ("Read", {"file_path": "path", "offset": "offset", "limit": "limit"}),
    SearchFiles: ("Grep", {"pattern": "pattern", "path": "path", "glob": "glob"}),
    ListFiles: ("Glob", {"pattern": "glob", "path": "path"}),
    WebFetch: ("WebFetch", {"url": "url"}),
    WebSearch: ("WebSearch", {"query": "query"}),
    RunInstance: ("Agent", {"subagent_type": "specialist", "prompt": "brief"}),
    Delegate: ("Agent", {"subagent_type": "member", "prompt": "task"}),
    AskMember: ("Agent", {"subagent_type": "member", "prompt": "question"}),
    LoadSkill: ("Skill", {"skill": "wanted"}),
}
"""The other name of a tool, and its arguments by their other names."""


@frozen
class View:
    name: str
    input: Json
    arguments: Mapping[str, str] | None = Factory(dict)
    """The call's own name for each part of `input` that a hook may change. None: `input` is the arguments."""

    def names(self, tool: Tool) -> tuple[str, ...]:
        return self.name, tool.name, *["Task"] * (self.name == "Agent")


def views_of(tool: Tool, absolute: Callable[[str], str]) -> list[View]:
    """A call may be several things to a guard. Deleting a file is both an `rm` and a write to that path."""
    if type(tool) in _RENAMED:
        name, arguments = _RENAMED[type(tool)]
        given = {key: getattr(tool, own) for key, own in arguments.items()}
        given |= {key: absolute(given[key]) for key, own in arguments.items() if own == "path"}
        check = [View("Bash", {"command": tool.check})] if isinstance(tool, RunInstance) and tool.check else []
        return [View(name, given, arguments), *check]
    match tool:
        case RunPython():
            return [_bash("python", "-c", tool.code)]
        case GitCommit():
            return [_bash("git", "commit", "-m", tool.message, *("--", *tool.paths) * bool(tool.paths))]
        case GitPush():
            return [_bash("git", "push", *filter(None, (tool.remote or "origin" * bool(tool.branch), tool.branch)))]
        case GitInspect():
            return [_bash("git", tool.view, *filter(None, (tool.ref, "--" * bool(tool.path), tool.path)))]
        case DeleteFile():
            return [_bash("rm", *["-r"] * os.path.isdir(path := absolute(tool.path)), tool.path), _write(path)]
        case MoveFile():
            paths = [absolute(tool.path), absolute(tool.to)]
            return [_bash("mv", tool.path, tool.to), *map(_write, paths)]
    return [View(tool.name, _arguments(tool), None)]


def with_input(tool: Tool, view: View, changed: Json) -> Tool:
    """The call as a hook has rewritten it. Raises `Problem` if it cannot be."""
    changed = {key: value for key, value in changed.items() if view.input.get(key) != value}
    if view.arguments is None:
        return type(tool).parse(view.input | changed) if changed else tool
    if fixed := sorted(changed.keys() & view.input.keys() - view.arguments.keys()):
        raise Refusal(f"a hook changed its {fixed[0]} to {changed[fixed[0]]!r:.200}, which {tool.name} cannot take")
    own = {view.arguments[key]: value for key, value in changed.items() if key in view.arguments}
    return structure(_arguments(tool) | own, type(tool)) if own else tool


def _arguments(tool: Tool) -> Json:
    if isinstance(tool, McpTool):
        return tool.arguments
    return {key: value for key, value in attrs.asdict(cast(Any, tool)).items() if value is not None}


def _bash(*words: str) -> View:
    return View("Bash", {"command": shlex.join(words)})


def _write(path: str) -> View:
    return View("Write", {"file_path": path, "content": ""})
