"""Commands and Python."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from attrs import evolve, frozen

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
from ivralo.actors.tools.context import Programs
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.programs import shell_program

USUAL_SECONDS, MOST_SECONDS = 120, 3600
_OUTSIDE = "It runs as you, outside the sandbox."


@frozen
class _Findings:
    """What a command's dialog rests on. It must be the same when the command starts."""

    confined: bool
    words: str
    """Those that patterns must cover."""
    warnings: tuple[str, ...] = ()
    """Of programs that the user did not choose."""
    conflicted: tuple[str, ...] = ()
    """The files with conflict markers that it may commit."""


@frozen
class RunCommand(Tool):
    """Run a shell command. Each starts in the checkout, and gets no input.

    If the user has chosen the sandbox, it runs there: with no secrets and no home folder, and hosts only by approval.
    Only what it writes to the checkout's files lasts, and its localhost is its own. So use outside to write to git,
    or to start a server for the user.
    """

    name = "run_command"
    takes_patterns = True
    grants = frozenset({"code.run"})
    effect = Effect.RUN
    evidence = "output"

    command: str
    timeout: float | None = argument(f"seconds, {USUAL_SECONDS} by default", None)
    background: bool = False
    outside: bool = argument("run as the user, if the sandbox is in the way. It asks", False, full_only=True)

    def subject(self) -> str:
        return self.command

    async def prepare(self, context: Context) -> Plan:
        from ivralo.runtime.worker.process import check_argument

        if not self.command.strip():
            raise Problem("command is empty: give a shell command")
        if not (self.timeout or 0) >= 0:
            raise Problem("timeout must be a positive number of seconds")
        check_argument(self.command)
        if self.outside and context.checkout is not context.workspace:
            raise Refusal("a coder's commands stay in its sandbox. Say in your answer what you could not run")
        found = await self._check(context)
        warnings = found.warnings
        if found.conflicted:
            warnings = (f"It may commit conflict markers, in {', '.join(found.conflicted)}.", *warnings)
        intent = Intent(
            self.command,
            "bash",
            # A pattern speaks only of the words. Whoever allows every command allows these programs by their paths too.
            None if warnings else found.words,
            warnings=warnings + (_OUTSIDE,) * (self.outside and context.programs.in_sandbox().confined),
            always_asks=bool(found.conflicted),
            confined=found.confined,
            confinable=not (found.confined or self.outside) and context.checkout is context.workspace,
        )
        return Plan(partial(self._start, context, found), intent)

    async def _start(self, context: Context, found: _Findings) -> Outcome:
        require_same(found, await self._check(context), "the repository or the sandbox")
        programs = self._programs(context)
        program = shell_program(self.command, context.checkout.root, context.checkout.workspace)
        # Models often give milliseconds, so a huge timeout is cut rather than refused.
        seconds = min(self.timeout or 0, MOST_SECONDS)
        async with programs.watched() as watched:
            if self.background:
                return await programs.start_in_background(program, seconds)
            advice = "Give a longer timeout, or run it with background=true."
            outcome = await programs.run(program, seconds or USUAL_SECONDS, advice=advice)
        return evolve(outcome, tracked=watched.complete)

    def _programs(self, context: Context) -> Programs:
        return context.programs if self.outside else context.programs.in_sandbox()

    async def _check(self, context: Context) -> _Findings:
        from ivralo.actors.policy.command_lines import conflicted_in
        from ivralo.actors.policy.harmless import essentials
        from ivralo.actors.policy.provenance import check_command

        words = essentials(self.command, context.checkout)
        if self._programs(context).confined:
            return _Findings(True, words)
        warnings = tuple(await check_command(context, self.command))
        return _Findings(False, words, warnings, tuple(await conflicted_in(self.command, context.checkout)))


@frozen
class CommandOutput(Tool):
    """Read a background command's new output, or stop it. It also gives what was cut from a long output."""

    name = "command_output"
    grants = frozenset({"code.run"})
    effect = Effect.NONE
    evidence = "output"

    id: int
    stop: bool = False
    offset: int | None = argument("in characters, for a cut output", None, full_only=True)

    def subject(self) -> str:
        return f"{self.id} stop" if self.stop else str(self.id)

    async def run(self, context: Context) -> Outcome:
        return await context.programs.read_output(self.id, self.stop, self.offset)


@frozen
class RunPython(Tool):
    """Run Python code. Variables stay between calls."""

    name = "run_python"
    grants = frozenset({"code.run"})
    effect = Effect.RUN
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
        confined = context.programs.in_sandbox().confined
        confinable = not confined and context.checkout is context.workspace
        intent = Intent(
            self.code,
            "python",
            warnings=warnings or own,
            always_asks=bool(warnings),
            confined=confined,
            confinable=confinable,
        )
        return Plan(partial(self._start, context, warnings, confined), intent)

    async def _start(self, context: Context, warnings: tuple[str, ...], confined: bool) -> Outcome:
        programs = context.programs.in_sandbox()
        require_same(
            (warnings, confined), ((await self._check(context))[1], programs.confined), "the repository or the sandbox"
        )
        async with programs.watched() as watched:
            outcome = await programs.run_python(self.code)
        return evolve(outcome, tracked=watched.complete)

    async def _check(self, context: Context) -> tuple[Path | None, tuple[str, ...]]:
        from ivralo.actors.policy.provenance import check_python

        python = None if context.programs.in_sandbox().confined else await context.programs.python_to_start()
        return python, tuple(await check_python(context, python)) if python else ()
