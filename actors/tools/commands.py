"""Commands and Python."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from attrs import frozen

from ivralo.actors.tools.base import (
    Context,
    Effect,
    Intent,
    Outcome,
    Plan,
    Tool,
    argument,
    require_same,
)
from ivralo.runtime.errors import Problem
from ivralo.runtime.programs import shell_program

USUAL_SECONDS, MOST_SECONDS = 120, 3600


@frozen
class RunCommand(Tool):
    """Run a shell command. Each starts in the checkout, and gets no input."""

    name = "run_command"
    takes_patterns = True
    grants = frozenset({"code.run"})
    effect = Effect.RUN
    confinable = True
    evidence = "output"

    command: str
    timeout: float | None = argument(f"seconds, {USUAL_SECONDS} by default", None)
    background: bool = False

    def subject(self) -> str:
        return self.command

    async def prepare(self, context: Context) -> Plan:
        from ivralo.runtime.worker.process import check_argument

        if not self.command.strip():
            raise Problem("command is empty: give a shell command")
        if not (self.timeout or 0) >= 0:
            raise Problem("timeout must be a positive number of seconds")
        check_argument(self.command)
        warnings, conflicted = found = await self._check(context)
        if conflicted:
            warnings = (f"It may commit conflict markers, in {', '.join(conflicted)}.", *warnings)
        # A pattern speaks only of the words. Whoever allows every command allows these programs by their paths too.
        words = None if warnings else self.command
        intent = Intent(self.command, "bash", words, warnings=warnings, always_asks=bool(conflicted))
        return Plan(partial(self._start, context, found), intent)

    async def _start(self, context: Context, found: object) -> Outcome:
        require_same(found, await self._check(context), "the repository")
        program = shell_program(self.command, context.checkout.root, context.checkout.workspace)
        # Models often give milliseconds, so a huge timeout is cut rather than refused.
        seconds = min(self.timeout or 0, MOST_SECONDS)
        if self.background:
            return await context.programs.start_in_background(program, seconds)
        advice = "Give a longer timeout, or run it with background=true."
        return await context.programs.run(program, seconds or USUAL_SECONDS, advice=advice)

    async def _check(self, context: Context) -> tuple[tuple[str, ...], list[str]]:
        """Warnings of programs that the user did not choose, and the files with conflict markers that it may commit."""
        from ivralo.actors.policy.command_lines import conflicted_in
        from ivralo.actors.policy.provenance import check_command

        if context.programs.confined:
            return (), []
        return tuple(await check_command(context, self.command)), await conflicted_in(self.command, context.checkout)


@frozen
class CommandOutput(Tool):
    """Read a background command's new output, or stop it."""

    name = "command_output"
    grants = frozenset({"code.run"})
    effect = Effect.NONE
    evidence = "output"

    id: int
    stop: bool = False

    def subject(self) -> str:
        return f"{self.id} stop" if self.stop else str(self.id)

    async def run(self, context: Context) -> Outcome:
        return await context.programs.read_background(self.id, self.stop)


@frozen
class RunPython(Tool):
    """Run Python code. Variables stay between calls."""

    name = "run_python"
    grants = frozenset({"code.run"})
    effect = Effect.RUN
    confinable = True
    evidence = "output"

    code: str

    def subject(self) -> str:
        return self.code

    async def prepare(self, context: Context) -> Plan:
        from ivralo.actors.policy.provenance import top_of

        if not self.code.strip():
            raise Problem("code is empty: give Python source")
        python, warnings = await self._check(context)
        # Nothing tells an environment that the user made from one that an archive held, so both are named.
        own = (
            (f"It starts {context.checkout.name(python)}.",)
            if python and python.is_relative_to(top_of(context))
            else ()
        )
        intent = Intent(self.code, "python", warnings=warnings or own, always_asks=bool(warnings))
        return Plan(partial(self._start, context, warnings), intent)

    async def _start(self, context: Context, warnings: tuple[str, ...]) -> Outcome:
        require_same(warnings, (await self._check(context))[1], "the repository")
        return await context.programs.run_python(self.code)

    async def _check(self, context: Context) -> tuple[Path | None, tuple[str, ...]]:
        from ivralo.actors.policy.provenance import check_python

        python = None if context.programs.confined else await context.programs.python_to_start()
        return python, tuple(await check_python(context, python)) if python else ()
