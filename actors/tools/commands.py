"""Commands and Python."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool, argument
from ivralo.actors.tools.places import Showing
from ivralo.runtime.errors import Problem

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent

USUAL_SECONDS, MOST_SECONDS = 120, 3600


@frozen
class RunCommand(Showing, Tool):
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
        warnings = await self._check(agent)
        # A pattern speaks only of the words. Whoever allows every command allows these programs by their paths too.
        return Intent(self.command, "bash", None if warnings else self.command, warnings=warnings)

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.agent.programs import run_program, shell_program, start_in_background

        await self._check(agent)
        # Models often give milliseconds, so a huge timeout is cut rather than refused.
        program, seconds = (
            shell_program(self.command, agent.checkout.root, agent.checkout.workspace),
            min(self.timeout or 0, MOST_SECONDS),
        )
        if self.background:
            return await start_in_background(agent, program, seconds)
        advice = "Give a longer timeout, or run it with background=true."
        return await run_program(agent, program, seconds or USUAL_SECONDS, advice=advice)

    async def _check(self, agent: Agent) -> tuple[str, ...]:
        from ivralo.actors.agent.programs import is_confined
        from ivralo.actors.policy.provenance import check_command

        return self.same_as_shown(() if is_confined(agent) else tuple(await check_command(agent, self.command)))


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
        from ivralo.actors.agent.programs import read_background

        return await read_background(agent, self.id, self.stop)


@frozen
class RunPython(Showing, Tool):
    """Run Python code. Variables stay between calls."""

    name = "run_python"
    grants = frozenset({"code.run"})
    effect = Effect.RUN
    confinable = True

    code: str

    def subject(self) -> str:
        return self.code

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.actors.policy.provenance import top_of

        if not self.code.strip():
            raise Problem("code is empty: give Python source")
        python, warnings = await self._check(agent)
        # Nothing tells an environment that the user made from one that an archive held, so both are named.
        own = (f"It starts {agent.checkout.name(python)}.",) if python and python.is_relative_to(top_of(agent)) else ()
        return Intent(self.code, "python", warnings=warnings or own, always_asks=bool(warnings))

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.agent.programs import run_python

        await self._check(agent)
        return await run_python(agent, self.code)

    async def _check(self, agent: Agent) -> tuple[Path | None, tuple[str, ...]]:
        from ivralo.actors.agent.programs import is_confined, python_to_start
        from ivralo.actors.policy.provenance import check_python

        python = None if is_confined(agent) else await python_to_start(agent)
        return python, self.same_as_shown(tuple(await check_python(agent, python)) if python else ())
