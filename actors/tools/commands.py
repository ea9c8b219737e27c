"""Commands and Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool, argument
from ivralo.runtime.errors import Problem

if TYPE_CHECKING:
    from ivralo.actors.agent import Agent

USUAL_SECONDS, MOST_SECONDS = 120, 3600


@frozen
class RunCommand(Tool):
    """Run a shell command. Each starts in the checkout, and gets no input."""

    name = "run_command"
    grants = frozenset({"code.run"})
    effect = Effect.RUN
    confinable = True

    command: str
    timeout: float | None = argument(f"seconds, {USUAL_SECONDS} by default", None)
    background: bool = False

    def subject(self) -> str:
        return self.command

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.runtime.worker.process import check_argument

        if not self.command.strip():
            raise Problem("command is empty: give a shell command")
        if not (self.timeout or 0) >= 0:
            raise Problem("timeout must be a positive number of seconds")
        check_argument(self.command)
        return Intent(self.command, "bash", self.command)

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.commands import run_program, shell_program, start_in_background

        # Models often give milliseconds, so a huge timeout is cut rather than refused.
        program, seconds = shell_program(self.command), min(self.timeout or 0, MOST_SECONDS)
        if self.background:
            return await start_in_background(agent, program, seconds)
        advice = "Give a longer timeout, or run it with background=true."
        return await run_program(agent, program, seconds or USUAL_SECONDS, advice=advice)


@frozen
class CommandOutput(Tool):
    """Read a background command's new output, or stop it."""

    name = "command_output"
    grants = frozenset({"code.run"})
    effect = Effect.NONE

    id: int
    stop: bool = False

    def subject(self) -> str:
        return f"{self.id} stop" if self.stop else str(self.id)

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.commands import read_background

        return await read_background(agent, self.id, self.stop)


@frozen
class RunPython(Tool):
    """Run Python code. Variables stay between calls."""

    name = "run_python"
    grants = frozenset({"code.run"})
    effect = Effect.RUN
    confinable = True

    code: str

    def subject(self) -> str:
        return self.code

    async def intent(self, agent: Agent) -> Intent:
        if not self.code.strip():
            raise Problem("code is empty: give Python source")
        return Intent(self.code, "python")

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.commands import run_python

        return await run_python(agent, self.code)
