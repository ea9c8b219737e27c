"""Where a hook runs, and what it is told. No hook runs a coder's code outside a sandbox."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from attrs import frozen

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import AgentPrograms, open_unconfined, sandbox_of
from ivralo.actors.events import Effect, Notice
from ivralo.actors.extensions.hooks.files import GUARD, Hook
from ivralo.actors.extensions.hooks.replies import Reply, failed, read_reply
from ivralo.runtime.actor import Stop
from ivralo.runtime.environment import user_environment
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.named_scripts import helpers_of, named_scripts
from ivralo.runtime.files.scripts import Scripts
from ivralo.runtime.files.tests import is_test
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.models.messages import Json
from ivralo.runtime.programs import shell_program, trusted_environment
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.sandbox.credentials import installed_folder
from ivralo.runtime.sandbox.places import is_system
from ivralo.runtime.tracebacks import explain
from ivralo.runtime.worker.capture import capture
from ivralo.runtime.worker.process import SAFE_PATH, Launch, Worker, open_worker

Inputs = Callable[[Hook, Callable[[str], str]], Sequence[Json]]
"""What is particular to each run of a hook, given a function that makes a path absolute where it runs."""


@frozen
class Fired:
    reply: Reply
    given: Json


async def fire(agent: Agent, hooks: Sequence[Hook], inputs: Inputs, *, may_ask: bool = True) -> list[Fired]:
    """Run them all at once. Their faults and messages go to the user, and `continue: false` stops the agent."""
    active = agent.world.library.hooks
    if not (active and hooks and (hooks := await active.trusted(hooks, may_ask))):
        return []
    later = [hook for hook in hooks if hook.in_background and not hook.fault and not agent.actor.finished]
    if later:
        agent.nursery.start_soon(_fire, agent, later, inputs)
    return await _fire(agent, [hook for hook in hooks if hook not in later], inputs)


@asynccontextmanager
async def on_record(agent: Agent, effects: Iterable[Effect | None]) -> AsyncIterator[None]:
    """Let undo cover what hooks write in the block, if they follow calls that may have written, as a formatter does."""
    async with AsyncExitStack() as stack:
        if not {Effect.EDIT, Effect.RUN, Effect.OPEN}.isdisjoint(effects):
            with suppress(Problem):
                await stack.enter_async_context(AgentPrograms(agent).watched())
        yield


async def _fire(agent: Agent, hooks: Sequence[Hook], inputs: Inputs) -> list[Fired]:
    results: dict[tuple[int, int], Fired] = {}

    async def run(key: tuple[int, int], hook: Hook, given: Json, work: Callable[[], Awaitable[Reply]]) -> None:
        results[key] = Fired(failed(hook, hook.fault) if hook.fault else await work(), given)

    try:
        async with _worker(agent, hooks) as worker, open_nursery() as nursery:
            absolute = partial(_absolute, agent, worker.launch.folder)
            for number, hook in enumerate(hooks):
                for index, given in enumerate(inputs(hook, absolute)):
                    nursery.start_soon(run, (number, index), hook, given, partial(_run, agent, worker, hook, given))
    except (Problem, OSError) as error:
        why = f"it could not be started: {explain(error)}"
        results = {(number, 0): Fired(failed(hook, why), {}) for number, hook in enumerate(hooks)}
    for _, one in sorted(results.items()):
        _report(agent, one.reply)
    return [one for _, one in sorted(results.items())]


async def _run(agent: Agent, worker: Worker, hook: Hook, given: Json) -> Reply:
    world, folder = agent.world, worker.launch.folder
    whole = {
        "session_id": world.session,
        "transcript_path": os.devnull,
        "cwd": str(folder),
        "permission_mode": "plan" if world.gate.planning else "default",
        "hook_event_name": hook.moment,
        **({"agent_id": agent.run, "agent_type": agent.specialist.id} if agent.parent else {}),
        **given,
    }
    project = os.path.normpath(folder / os.path.relpath(_project(agent, hook), agent.checkout.workspace))
    program = shell_program(hook.command, agent.checkout.root, agent.checkout.workspace)
    variables = {"CLAUDE_PROJECT_DIR": project}
    if not hook.place.repository and not worker.launch.view:
        variables |= _search_paths(worker.launch, hook)
    result = await capture(worker, program, json.dumps(whole).encode() + b"\n", hook.seconds, variables)
    if why := result.exit.why:
        return failed(
            hook, f"it timed out after {hook.seconds:g} s" if why == "timeout" else "it was ended from outside"
        )
    return read_reply(hook, result.exit.code, result.output, result.errors)


def _search_paths(launch: Launch, hook: Hook) -> dict[str, str]:
    """Variables under which a hook of the user's own, which runs in any clone, finds none of that clone's code."""
    usual, trusted = launch.environment, trusted_environment(launch.environment, launch.folder)
    if hook.moment in ("PostToolUse", "Stop", "SubagentStop"):
        # A formatter or a test runner may be in an environment of the project's that the user has activated.
        trusted["PATH"] = ":".join(entry for entry in usual.get("PATH", os.defpath).split(":") if entry[:1] == "/")
    trusted["PYTHONPATH"] = ":".join(filter(None, [SAFE_PATH, trusted.get("PYTHONPATH")]))
    return dict.fromkeys(usual, "") | trusted | {"PYTHONSAFEPATH": "1"}


def _report(agent: Agent, reply: Reply) -> None:
    if reply.fault and (active := agent.world.library.hooks):
        active.tell(f"The {reply.hook.name} in {reply.hook.place.path} failed: {reply.fault}")
    if reply.message:
        agent.world.emit(Notice(agent.run, reply.message))
    if reply.halts and agent.task and reply.hook.moment not in ("Stop", "SubagentStop"):
        agent.task.stop(Stop(f"the {reply.hook.name}" + f": {reply.reason}" * bool(reply.reason)))


@asynccontextmanager
async def _worker(agent: Agent, hooks: Sequence[Hook]) -> AsyncIterator[Worker]:
    world, worktree = agent.world, worktree_of(agent)
    if worktree is None or all(hook.moment == GUARD for hook in hooks):
        yield await world.resources.get(Hook, partial(open_worker, Launch(world.checkout.root, user_environment())))
    elif world.settings.confine:
        # A sandbox of its own, since the coder may edit its copy of the script.
        scripts = await in_thread(lambda: tuple(one for hook in hooks for one in _scripts(agent, hook)))
        async with (await sandbox_of(agent, scripts)).running() as worker:
            yield worker
    else:
        async with open_unconfined(agent) as worker:
            yield worker


def worktree_of(agent: Agent) -> Worktree | None:
    """The one that it works in. A reviewer only reads another's."""
    return next((one.worktree for one in agent.lineage() if one.worktree and one.checkout is agent.checkout), None)


def _scripts(agent: Agent, hook: Hook) -> list[Path]:
    """Those that it names, and those of their helpers that are no part of the project's own code."""
    project = _project(agent, hook)
    leading = named_scripts(hook.command, project, only_leading=True)

    def is_input(place: Path) -> bool:
        """Whether it is source that the hook checks or formats. That must be the coder's."""
        name = os.path.relpath(place, agent.world.checkout.root)
        is_run = os.access(place, os.X_OK) or name.endswith(".sh") or (place in leading and not is_test(name))
        return not (is_run or name.startswith(".")) and (agent.checkout.root / name).exists()

    named = [one for one in named_scripts(hook.command, project) if not (is_system(one) or is_input(one))]
    beside = (one for one in Scripts(project).reached(named) if any(one.is_relative_to(it.parent) for it in named))
    helpers = [
        *(one for one in beside if not one.is_relative_to(project)),
        *(one for it in named for one in helpers_of(it)),
    ]
    return [one for one in (*named, *helpers) if not installed_folder(project, Path(os.path.relpath(one, project)))]


def _project(agent: Agent, hook: Hook) -> Path:
    return hook.place.path.parent.parent if hook.place.repository else agent.checkout.workspace


def _absolute(agent: Agent, folder: Path, path: str) -> str:
    """Links are resolved, so that a guard judges the file that the call will reach."""
    return str(folder / agent.checkout.name(agent.checkout.resolve(path)))
