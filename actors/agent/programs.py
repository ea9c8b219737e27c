"""An agent's programs: its worker process, its background commands and its Python."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import define, evolve, frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.outputs import Cut, ending_words, read_cut
from ivralo.actors.events import Notice, Printed, Remarked
from ivralo.actors.policy.network import HostGuard
from ivralo.actors.tools.base import Outcome
from ivralo.actors.tools.context import Watched
from ivralo.runtime.environment import user_environment
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.programs import repository_top, trusted_environment
from ivralo.runtime.text import encodable, listed

if TYPE_CHECKING:
    from ivralo.actors.agent.workspace import Outside
    from ivralo.runtime.worker.process import Command, Exit, Worker
    from ivralo.runtime.worker.sandbox import Plan, Sandbox

MOST_IN_BACKGROUND = 16
PYTHON_SECONDS = 600
_LISTENING = 10
# It looks from inside the sandbox, where the project's environment is.
_FIND_PYTHON = (
    'boot=$1; shift; for python; do command -v "$python" >/dev/null && exec "$python" -u -c "$boot" "$0"; done'
)
# Before Python 3.11, PYTHONSAFEPATH does not keep the current folder out of the path.
_BOOT_PYTHON = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop())"


@define
class _Running:
    python: Command | None = None
    python_is_sandboxed: bool = False
    outside: Outside | None = None
    sandbox: Sandbox | None = None


@frozen
class AgentPrograms:
    """The `Programs` of a tool's context."""

    _agent: Agent
    _sandboxed: bool = False
    """Whether they run in the workspace's sandbox."""

    @property
    def confined(self) -> bool:
        return self._sandboxed or (not self._agent.in_workspace and self._agent.world.settings.confine)

    def in_sandbox(self) -> AgentPrograms:
        return AgentPrograms(self._agent, self._agent.in_workspace and self._agent.world.gate.sandboxing)

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[Watched]:
        from ivralo.actors.agent.workspace import Outside, open_outside

        agent = self._agent
        if self._sandboxed or not agent.in_workspace:  # A landing or a patch holds all that the command did.
            yield Watched(self._sandboxed)
            return
        self._require_folder()
        programs, opening = await _programs(agent), partial(open_outside, agent, lambda: _in_background(agent) > 0)
        programs.outside, agent.has_watched = await agent.resources.get(Outside, opening), True
        async with programs.outside.watched() as watched:
            yield watched

    async def end_task(self) -> None:
        """Put on record what background commands have done so far."""
        if self._agent.has_watched:
            programs = await _programs(self._agent)
            if programs.sandbox:
                await programs.sandbox.settle()
            if programs.outside:
                await programs.outside.end_task()

    async def unlanded(self, since: float) -> list[str]:
        """The files that its confined programs have written `since`, and must close before those land."""
        if sandbox := await self._workspaces_sandbox():
            await sandbox.settle()
        return sorted(name for name, at in sandbox.layer.waiting.items() if at > since * 1e9) if sandbox else []

    async def still_writing(self) -> list[Path]:
        return sandbox.layer.still_open() if (sandbox := await self._workspaces_sandbox()) else []

    async def _workspaces_sandbox(self) -> Sandbox | None:
        agent = self._agent
        return (await _programs(agent)).sandbox if agent.in_workspace and agent.has_watched else None

    async def end_confined(self) -> None:
        """End those programs. What lands then counts as this turn's."""
        async with AgentPrograms(self._agent, True)._worker():
            if sandbox := (await _programs(self._agent)).sandbox:
                await sandbox.settle(closing=True)

    async def run(
        self, program: Sequence[str], seconds: float, *, extra: Mapping[str, str] | None = None, advice: str = ""
    ) -> Outcome:
        agent = self._agent
        async with _slot(agent), self._worker() as worker:
            job = worker.start(program, seconds, extra=extra)
            try:
                ending = await job.wait(lambda text: agent.emit(Printed(agent.run, text)))
            finally:
                worker.release(job)
        late = f"timed out after {seconds:g} s"
        return outcome_of(agent, job, ending, late, advice if ending.why == "timeout" else "")

    async def start_in_background(self, program: Sequence[str], seconds: float) -> Outcome:
        """Start a command and return. It holds no slot, since its agent may wait on a child that needs one."""
        agent = self._agent
        if _in_background(agent) >= MOST_IN_BACKGROUND:
            raise Problem(f"{MOST_IN_BACKGROUND} commands are running in the background: stop one with command_output")
        async with _slot(agent), self._worker() as worker:
            number = agent.outputs.add(worker.start(program, seconds))
        text = f"Started in the background with id {number}. command_output reads or stops it."
        return Outcome(text, f"in the background, id {number}")

    async def read_output(self, number: int, stop: bool, offset: int | None) -> Outcome:
        agent = self._agent
        if (job := agent.outputs.by_id.get(number)) is None:
            ids = listed(list(map(str, agent.outputs.by_id))[-40:])
            known = f"Yours: {ids}" if ids else "Start one with run_command(background=true)"
            raise Problem(f"you have no background command or cut output with id {number}. {known}")
        if isinstance(job, Cut):
            return read_cut(job, offset, agent.max_chars)
        if sandbox := (await _programs(agent)).sandbox:
            await sandbox.settle()
        if stop:
            await job.stop()
        # Waiting here for news saves the model from asking again and again.
        with trio.move_on_after(_LISTENING) as listening:
            while not job.exit:
                if job.output:
                    listening.deadline = min(listening.deadline, trio.current_time() + 0.2)
                await job.changed()
        if sandbox:
            await sandbox.settle()
        return outcome_of(agent, job, job.exit, "timed out")

    async def run_python(self, code: str) -> Outcome:
        agent = self._agent
        programs = await _programs(agent)
        try:
            source = code.encode()
        except UnicodeEncodeError:
            raise Problem("the code holds a broken character: leave that out") from None
        async with _slot(agent), self._worker() as worker:
            job = programs.python
            if job and programs.python_is_sandboxed != self._sandboxed:
                await job.stop()
            if not job or job.exit:
                restarted = job is not None
                job = programs.python = _start_python(agent, worker)
                programs.python_is_sandboxed = self._sandboxed
                if restarted:
                    job.output.add("[This is a new Python: earlier variables are gone.]\n")
            job.feed(b"%d\n%s" % (len(source), source), PYTHON_SECONDS)
            ending = await job.wait(lambda text: agent.emit(Printed(agent.run, text)))
        if job.answer:
            text = agent.outputs.fitted(job.output.take(), agent.max_chars) or "[No output.]"
            text = "\n".join([text, *_sandbox_notes(agent)])
            return Outcome(text, "it raised an exception" if ending.code else "ok", bool(ending.code))
        late = f"timed out after {PYTHON_SECONDS} s"
        return outcome_of(agent, job, ending, late, "Python ended, and its variables with it.")

    async def python_to_start(self) -> Path | None:
        from ivralo.runtime.files.scripts import is_executable, on_path

        agent, programs = self._agent, await _programs(self._agent)
        if programs.python and not programs.python.exit and not programs.python_is_sandboxed:
            return None
        root = agent.checkout.root
        places = (
            Path(os.path.normpath(root / name)) if "/" in name else on_path(name, root) for name in _pythons(agent)
        )
        return next((place for place in places if place and is_executable(place)), None)

    def _require_folder(self) -> None:
        if not os.path.isdir(self._agent.checkout.root):
            where = "the workspace" if self._agent.in_workspace else "your worktree"
            raise Problem(f"{where} no longer exists: it was deleted or moved, so nothing can run there")

    @asynccontextmanager
    async def _worker(self) -> AsyncIterator[Worker]:
        from ivralo.actors.agent.workspace import Inside
        from ivralo.runtime.worker.process import Worker

        agent = self._agent
        self._require_folder()
        opening: AbstractAsyncContextManager[Worker]
        if self.confined:
            programs = await _programs(agent)
            programs.sandbox, agent.has_watched = await sandbox_of(agent), True
            opening = programs.sandbox.running()
            if isinstance(record := programs.sandbox.plan.record, Inside):
                opening = record.command(opening)
        else:
            opening = nullcontext(await agent.resources.get(Worker, partial(open_unconfined, agent)))
        async with opening as worker:
            for shortfall in worker.launch.shortfalls:
                if shortfall not in agent.record.task.remarks:
                    agent.emit(Remarked(agent.run, shortfall))
                    agent.post_note(shortfall)
            yield worker


async def _programs(agent: Agent) -> _Running:
    return await agent.resources.get(_Running, lambda: nullcontext(_Running()))


def _in_background(agent: Agent) -> int:
    return sum(not (isinstance(job, Cut) or job.exit) for job in agent.outputs.by_id.values())


def open_unconfined(agent: Agent) -> AbstractAsyncContextManager[Worker]:
    from ivralo.runtime.worker.process import Launch, open_worker

    if agent.in_workspace:
        return open_worker(Launch(agent.checkout.root, user_environment()))
    from ivralo.runtime.worker.sandbox import not_mapped

    shortfalls = [
        "Unconfined: the commands ran with the user's own rights, because the settings say confine = false.",
        f"{not_mapped(agent.checkout.workspace)} The worktree lacks the files that git ignores.",
    ]
    # Bytecode that the project does not ignore would end up in the patch.
    environment = user_environment() | {"PYTHONDONTWRITEBYTECODE": "1"}
    return open_worker(Launch(agent.checkout.root, environment, shortfalls=shortfalls))


async def plan_of(agent: Agent) -> Plan:
    """The sandbox in which its own programs run."""
    from ivralo.actors.agent.workspace import Inside
    from ivralo.runtime.worker.project import Project
    from ivralo.runtime.worker.sandbox import Plan

    def tell(text: str) -> None:
        agent.sandbox_notes.append(f"[{encodable(text)}]")
        if agent.in_workspace:
            world.emit(Notice(agent.run, encodable(text)))
        elif encodable(text) not in agent.record.task.remarks:  # Its opener must know too.
            agent.emit(Remarked(agent.run, encodable(text)))

    world, worktree = agent.world, next((one.worktree for one in agent.lineage() if one.worktree), None)
    top = repository_top(world.checkout.root) or world.checkout.root
    project = await world.resources.get(
        (Project, top), lambda: nullcontext(Project(top, world.home, world.checkout.root))
    )
    if worktree and not agent.in_workspace:
        return Plan(project, world.checkout, network_of(agent), worktree, tell=tell)
    hooks = world.library.hooks.users_commands if world.library.hooks else []
    return Plan(project, world.checkout, network_of(agent), record=Inside(agent), hooks=hooks, tell=tell)


async def sandbox_of(agent: Agent, stand_ins: tuple[Path, ...] | None = None) -> Sandbox:
    """Raises `Refusal` unless confinement has proved itself. With `stand_ins`, it is another sandbox, which shows
    the user's own copies of those files."""
    from ivralo.runtime.files.secrets import looks_secret
    from ivralo.runtime.worker.sandbox import Sandbox, open_sandbox

    if reason := await agent.world.gate.why_unconfinable():
        raise Refusal(reason)
    plan = await plan_of(agent)
    top, shown = plan.project.top, [one for one in stand_ins or () if not looks_secret(one.resolve())]
    # A link in the project must not choose what is shown of the rest.
    scripts = tuple(one for one in shown if not any(folder.resolve() == top for folder in one.parents))
    fixed = {str(one.relative_to(top)): one for one in shown if top in one.parents and one.resolve() == one}
    plan = evolve(plan, fixed=fixed, scripts=scripts)
    return await agent.resources.get((Sandbox, stand_ins), partial(open_sandbox, plan))


def network_of(agent: Agent) -> HostGuard:
    agent.network = agent.network or HostGuard(agent.world.gate, agent)
    return agent.network


@asynccontextmanager
async def _slot(agent: Agent) -> AsyncIterator[None]:
    workers = agent.world.workers
    if queued := not agent.in_workspace and not workers.available_tokens:
        agent.wait_on("a free worker")
    async with nullcontext() if agent.in_workspace else workers:
        if queued:
            agent.wait_on("its command", "work")
        yield


def _pythons(agent: Agent) -> list[str]:
    """The nearest virtual environment of the project, else the Python on PATH, else ivralo's."""
    from ivralo.runtime.worker.process import PYTHON

    workspace = agent.checkout.workspace
    depth = len(workspace.relative_to(repository_top(workspace) or workspace).parts)
    nearest = [f"./{'../' * up}{name}/bin/python" for up in range(depth + 1) for name in (".venv", "venv")]
    return [*nearest, "python3", PYTHON]


def _start_python(agent: Agent, worker: Worker) -> Command:
    """It starts with none of the project on its path, which it adds for the code alone."""
    from ivralo.runtime.worker import supervisor

    source = Path(supervisor.__file__).with_name("interpreter.py").read_text()
    usual = worker.launch.environment
    trusted = trusted_environment(usual, agent.checkout.root, agent.checkout.workspace)
    safe = {"PYTHONSAFEPATH": "1", "PYTHONPATH": trusted.get("PYTHONPATH", "")}
    saved = {f"IVRALO_USUAL_{name}": usual.get(name, "") for name in safe}
    program = ["/bin/sh", "-c", _FIND_PYTHON, source, _BOOT_PYTHON, *_pythons(agent)]
    return worker.start(program, fed=True, extra=safe | saved)


def outcome_of(agent: Agent, job: Command, ending: Exit | None, late: str, advice: str = "") -> Outcome:
    summary = ending_words(ending, late)
    own = (*_sandbox_notes(agent), f"[{summary[0].upper()}{summary[1:]}. {advice}".rstrip() + "]")
    after = "\n".join(own)
    printed = agent.outputs.fitted(job.output.take(), agent.max_chars - len(after) - 1).removesuffix("\n")
    failed = bool(ending and ending.code and ending.why != "stopped")
    return Outcome((f"{printed}\n" if printed else "") + after, summary, failed, own_lines=own, pending=ending is None)


def _sandbox_notes(agent: Agent) -> list[str]:
    notes, agent.sandbox_notes = agent.sandbox_notes, []
    if unreached := agent.network.take_failures() if agent.network else []:
        from ivralo.runtime.worker.confinement import OFFLINE

        # uv, for one, builds a project again in any copy of it, and asks its index for what it has in its cache.
        settings = " ".join(f"{name}={value}" for name, value in OFFLINE.items())
        unreached.append(f"[To have package managers use their caches instead, begin with: export {settings};]")
    return notes + unreached
