"""Opening a session, new or resumed, and closing it."""

from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, closing
from os import PathLike
from pathlib import Path

import trio

from ivralo.actors import events as e
from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.hooks.moments import session_ends
from ivralo.actors.agent.resident import MAIN, spawn_resident
from ivralo.actors.agent.resume import restore
from ivralo.actors.agent.world import World
from ivralo.actors.policy.approvals import AllowRule, parse_rule
from ivralo.actors.policy.budget import Budget
from ivralo.actors.policy.project import Project
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.tracing import tracing
from ivralo.actors.record.writer import catch_up
from ivralo.actors.session.session import Session
from ivralo.actors.settings import Settings, find_home, load_settings, with_flags
from ivralo.actors.team import AgentTeam
from ivralo.actors.tools.catalog import built_in_tools
from ivralo.runtime.actor import Actor, Stop
from ivralo.runtime.errors import Refusal, UsageProblem
from ivralo.runtime.git.checkout import Checkout, names_git
from ivralo.runtime.git.drivers import holding_approvals
from ivralo.runtime.git.repository import find_repository
from ivralo.runtime.models.messages import Json, Model
from ivralo.runtime.resources import open_nursery, open_resources


@asynccontextmanager
async def open_session(
    workspace: str | PathLike[str] = ".",
    *,
    model: str | Model | None = None,
    attended: bool = False,
    allow: Iterable[str] = (),
    resume: str | None = None,
    effort: str | None = None,
    max_cost: float | None = None,
    check: str | None = None,
    add_dirs: Iterable[str | PathLike[str]] = (),
    plan: bool | None = None,
    mcp_servers: Json | None = None,
) -> AsyncIterator[Session]:
    """Open a session. When the block is left, every agent and process of it has ended.

    `attended` promises that someone answers each `Asked` event. `resume` is a session's id, or `"latest"`.
    Leaving the block raises `Problem` if some events could not be stored.
    """
    folder, home = Path(workspace).expanduser().resolve(), find_home()
    if not folder.is_dir():
        raise UsageProblem(f"{workspace} is not a folder")
    settings = with_flags(load_settings(home, model if isinstance(model, str) else None), effort, max_cost)
    if (model := model or settings.model) is None:
        raise UsageProblem(
            f"no model is set. Pass --model local (a download, no key needed) or --model PROVIDER:NAME, "
            f"or set model in {home / 'config.toml'}"
        )
    rules = _rules(settings, home, allow, attended) + (Project(home, folder).rules() if attended else [])
    checkout = Checkout(folder, folder, home, added=tuple(dict.fromkeys(_added(one, home) for one in add_dirs)))
    with ExitStack() as stack:
        archive, session = await _claim_session(stack, home, folder, resume)
        async with open_resources() as resources, open_nursery() as agents:
            world = World[Agent](session, checkout, settings, archive, resources, model, rules, attended, AgentTeam)
            stack.callback(world.close)
            world.mcp_servers = mcp_servers or {}
            world.listeners += stack.enter_context(tracing(session, lambda run: world.agents[run].who))
            agents.start_soon(world.surroundings.look)
            if max_cost is not None:
                world.models.tariffs.require(world.models.name, *settings.models.values())
            if check is not None:
                await _require_check(world, check)
            world.writer.flush()
            agents.start_soon(world.writer.run, world.fail)
            main = _create_main(world)
            await _recover(main, bool(resume))
            with holding_approvals():
                spawn_resident(main, agents)
            try:
                await main.ready.wait()
                opened = Session(main, announced=bool(resume))
                if plan is not None:
                    opened.set_planning(plan)
                yield opened
            finally:
                main.actor.stop(Stop("the end of the session"))
                with trio.CancelScope(shield=True):
                    await main.actor.collect()
                await session_ends(main)
                await world.writer.drain()
                agents.cancel_scope.cancel()
        opened.check_stored()


async def _claim_session(stack: ExitStack, home: Path, folder: Path, resume: str | None) -> tuple[Archive, str]:
    """Open the archive, and own a new or resumed session in it until `stack` closes. Gives both."""
    archive = stack.enter_context(closing(Archive(home)))
    archive.store.on_write = lambda: None  # Until the world's writer takes over.
    if resume:
        await catch_up(archive.store)
    session = archive.find_session(resume, folder) if resume else archive.new_run()
    stack.enter_context(archive.owning(session))
    stack.callback(archive.store.journal.close)  # Before the session is free for another process.
    if resume:
        await catch_up(archive.store)  # Its last owner may have ended just now.
    return archive, session


def _create_main(world: World[Agent]) -> Agent:
    who = e.RunStarted(world.session, "main", MAIN.id, MAIN.name, grants=tuple(sorted(MAIN.grants)))
    main = Agent(world, who, MAIN, MAIN.grants, None, world.checkout, Budget(world.settings.limits), Actor())
    world.agents[world.session] = main
    return main


async def _require_check(world: World[Agent], check: str) -> None:
    from ivralo.actors.coding.own_check import OwnCheck

    if not check.strip():
        raise UsageProblem('--check is empty: give a command, as in --check "pytest -q"')
    try:
        await find_repository(world.checkout.root)
    except Refusal as refusal:
        raise UsageProblem(f"--check runs on a copy such as a coder gets, and {refusal}") from None
    world.check = check.strip()
    world.end_checks.append(own := OwnCheck())
    world.before_turn.append(own.begin)


def _added(given: str | PathLike[str], home: Path) -> Path:
    if not (folder := Path(given).expanduser().resolve()).is_dir():
        raise UsageProblem(f"--add-dir {given}: that is no folder. Give one that exists")
    if folder.is_relative_to(home) or names_git(folder):
        raise UsageProblem(f"--add-dir {given}: that is ivralo's or git's own data. Give a folder of your files")
    return folder


async def _recover(main: Agent, resumed: bool) -> None:
    if any((main.world.home / "layers").glob("*")):
        from ivralo.actors.agent.workspace import recover_commands

        await recover_commands(main.world)
    if any((main.world.home / "pending").glob("*")):
        from ivralo.actors.coding.recovery import recover

        for text in await recover(main.world.home, main.world.archive, main.checkout.root):
            main.world.emit(e.Notice(main.run, text))
    if resumed:
        restore(main)


def _rules(settings: Settings, home: Path, allow: Iterable[str], attended: bool) -> list[AllowRule]:
    tools = built_in_tools()
    saved = [parse_rule(rule, f"{home / 'config.toml'}: allow_tools", tools) for rule in settings.allow_tools]
    return [parse_rule(rule, "--allow", tools, "--allow") for rule in allow] + (saved if attended else [])
