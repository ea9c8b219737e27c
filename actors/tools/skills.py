"""Taking a skill from the shelf."""

from __future__ import annotations

from typing import Self

from attrs import frozen

from ivralo.actors.tools.base import Context, Effect, Outcome, Tool
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Json, ToolSpec
from ivralo.runtime.structuring import structure
from ivralo.runtime.text import count, cut, one_line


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

    def subject(self) -> str:
        return self.wanted

    async def run(self, context: Context) -> Outcome:
        skills = {name: one for name, one in context.skills.items() if one.for_model}
        if (skill := skills.get(self.wanted.strip().casefold())) is None:
            names = one_line(", ".join(one.name for one in skills.values()), 2000)
            raise Problem(f"no skill is called {self.wanted!r:.70}. Use one of: {names or 'none'}")
        advice = f"Read {skill.folder / skill.file.name} for it."
        return Outcome(cut(skill.text, context.max_chars, advice), count(len(skill.body.splitlines()), "line"))
