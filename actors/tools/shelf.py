"""Taking a skill, and reaching the specialists, skills and MCP tools that the system prompt had no room for."""

import json
import re
from typing import Self

from attrs import frozen

from ivralo.actors.tools.base import Context, Effect, Outcome, Tool, argument
from ivralo.actors.tools.context import Entry
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Json, ToolSpec
from ivralo.runtime.structuring import structure
from ivralo.runtime.text import NOTE_CHARS, clip, count, cut, fitting, one_line

MOST_FOUND = 15


class ShelfTool(Tool):
    """The system prompt adds it where it has left something out."""

    effect = Effect.NONE

    @classmethod
    def offered(cls, context: Context) -> bool:
        return False


@frozen
class LookUp(ShelfTool):
    """Find specialists, skills and MCP tools, with what each is for and a tool's arguments."""

    name = "look_up"
    evidence = "query"

    query: str = argument("a name, or words for the job")

    async def run(self, context: Context) -> Outcome:
        entries, query = context.shelf(context), self.query.strip().casefold()
        words = set(re.findall(r"[^\W_]{2,}", query[:1000]))
        ranked = sorted(((_score(one, words), one) for one in entries), key=lambda pair: -pair[0])
        found = [one for one in entries if one.name.casefold() == query] or [one for score, one in ranked if score]
        if not found:
            return Outcome(f"None of the {len(entries):,} matches. Try other words.", "none found")
        room = context.max_chars - NOTE_CHARS
        lines = fitting((clip(_line(one), room - 100) for one in found[:MOST_FOUND]), room)
        more = [f"[{len(found) - len(lines):,} more match less well.]"] * (len(found) > len(lines))
        return Outcome("\n".join(lines + more), count(len(found), "result"))


class CallTool(ShelfTool):
    """A call of it is read as a call of the tool that it names, so the gate never sees this one."""

    name = "call_tool"

    @classmethod
    def spec(cls, context: Context) -> ToolSpec:
        properties = {"name": {"type": "string"}, "arguments": {"type": "string", "description": "a JSON object"}}
        parameters = {"type": "object", "properties": properties, "required": ["name"]}
        return ToolSpec(cls.name, "Call an MCP tool that look_up showed.", parameters)

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        raise Problem("name must be that of an MCP tool, as look_up gives it")


def _score(entry: Entry, words: set[str]) -> int:
    name, description = entry.name.casefold(), entry.description.casefold()
    return sum(3 * (word in name) + (word in description) for word in words)


def _line(entry: Entry) -> str:
    arguments = f" Arguments: {json.dumps(entry.parameters, ensure_ascii=False)}" if entry.parameters else ""
    return f"{entry.kind} {entry.name}: {entry.description}{arguments}"


@frozen
class _Arguments:
    """Apart from the tool, whose own `name` is taken."""

    name: str


@frozen
class LoadSkill(Tool):
    name = "load_skill"
    effect = Effect.NONE
    evidence = "view"

    wanted: str

    @classmethod
    def offered(cls, context: Context) -> bool:
        return any(one.for_model for one in context.skills.values())

    @classmethod
    def spec(cls, context: Context) -> ToolSpec:
        parameters = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
        return ToolSpec(cls.name, "Get a skill's instructions.", parameters)

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        return cls(structure(arguments, _Arguments).name)

    async def run(self, context: Context) -> Outcome:
        skills = {name: one for name, one in context.skills.items() if one.for_model}
        if (skill := skills.get(self.wanted.strip().casefold())) is None:
            names = one_line(", ".join(one.name for one in skills.values()), 2000)
            raise Problem(f"no skill is called {self.wanted!r:.70}. Use one of: {names or 'none'}")
        advice = f"Read {skill.folder / skill.file.name} for it."
        return Outcome(cut(skill.text, context.max_chars, advice), count(len(skill.body.splitlines()), "line"))
