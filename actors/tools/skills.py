"""Taking a skill from the shelf."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from attrs import frozen

from ivralo.actors.tools.base import Effect, Outcome, Tool
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Json, ToolSpec
from ivralo.runtime.structuring import structure
from ivralo.runtime.text import count, cut, one_line

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent


@frozen
class _Arguments:
    """Apart from the tool, whose own `name` is taken."""

    name: str


@frozen
class LoadSkill(Tool):
    name = "load_skill"
    effect = Effect.NONE

    wanted: str

    @classmethod
    def offered(cls, agent: Agent) -> bool:
        return bool(agent.world.library.skills)

    @classmethod
    def spec(cls, agent: Agent) -> ToolSpec:
        parameters = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
        return ToolSpec(cls.name, "Get a skill's instructions.", parameters)

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        return cls(structure(arguments, _Arguments).name)

    def subject(self) -> str:
        return self.wanted

    async def run(self, agent: Agent) -> Outcome:
        skills = agent.world.library.skills
        if (skill := skills.get(self.wanted.strip().casefold())) is None:
            names = one_line(", ".join(one.name for one in skills.values()), 2000)
            raise Problem(f"no skill is called {self.wanted!r:.70}. Use one of: {names or 'none'}")
        body = skill.body.replace("${CLAUDE_SKILL_DIR}", str(skill.folder))
        text = f"The files of the skill {skill.name} are in {skill.folder}\n\n{body}"
        advice = f"Read {skill.folder / skill.file.name} for it."
        return Outcome(cut(text, agent.max_chars, advice), count(len(skill.body.splitlines()), "line"))
