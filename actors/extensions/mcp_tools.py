"""Starting a session's MCP servers, and their tools as ivralo's own."""

from __future__ import annotations

import importlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, ClassVar, Self

import trio

from ivralo.actors.events import Notice, Preparing
from ivralo.actors.extensions.mcp_files import ServerFile, check_unchanged, grant_of
from ivralo.actors.extensions.specialists.tool_names import mcp_tool_name
from ivralo.actors.policy.approvals import Asker
from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.models.messages import Json, ToolSpec
from ivralo.runtime.services.mcp.config import Server
from ivralo.runtime.text import clip, count, one_line
from ivralo.runtime.tracebacks import explain

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent
    from ivralo.actors.agent.world import World
    from ivralo.runtime.services.mcp.client import Connection, Listed

LONGEST_DESCRIPTION = 1024
_COMBINATORS = ("allOf", "anyOf", "oneOf")


class McpTool(Tool):
    """Each tool of a server is a subclass. The server checks the arguments."""

    effect = Effect.MCP
    server: ClassVar[Server]
    listed: ClassVar[Listed]

    def __init__(self, arguments: Json) -> None:
        self.arguments = arguments

    @classmethod
    def spec(cls, agent: Agent) -> ToolSpec:
        description = one_line(cls.listed.description or cls.listed.name, LONGEST_DESCRIPTION)
        return ToolSpec(cls.name, description, portable_schema(cls.listed.schema))

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        try:
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise Problem("the arguments hold NaN or half of a character, which JSON cannot carry") from None
        return cls(arguments)

    def subject(self) -> str:
        return one_line(json.dumps(self.arguments, ensure_ascii=False)) if self.arguments else ""

    async def intent(self, agent: Agent) -> Intent:
        return Intent(f"{self.name} {json.dumps(self.arguments, indent=2, ensure_ascii=False)}", "json")

    async def run(self, agent: Agent) -> Outcome:
        agent.wait_on(f"the MCP server {self.server.name}")
        connection = await _connection(agent.world, self.server)
        text, failed = await connection.call(self.listed.name, self.arguments)
        summary = "the server reported an error" if failed else count(len(text), "character")
        return Outcome(clip(text, agent.max_chars, "Ask for a smaller part.") or "(no output)", summary, failed)


async def start_servers(main: Agent, files: list[ServerFile]) -> dict[str, type[Tool]]:
    """The tools of every trusted server that answers. The others are named."""
    world = main.world
    servers = [server for file in files if await _is_trusted(main, file) for server in file.servers]
    if not servers:
        return {}
    listings: dict[str, list[Listed]] = {}

    async def start(server: Server) -> None:
        try:
            (world.home / "mcp").mkdir(exist_ok=True)
            listings[server.name] = (await _connection(world, server)).tools
        except (Problem, OSError) as error:
            world.emit(Notice(main.run, f"{explain(error).removeprefix('the ')}. The session goes on without it."))

    main.wait_on("MCP servers")
    world.emit(Preparing(main.run, f"Starting {', '.join(map(grant_of, servers))}", 0, None))
    await in_thread(importlib.import_module, "ivralo.runtime.services.mcp.client")
    async with trio.open_nursery() as nursery:
        for server in servers:
            nursery.start_soon(start, server)
    tools: dict[str, type[Tool]] = {}
    for server in servers:
        for listed in (one for one in listings.get(server.name, ()) if server.offers(one.name)):
            name = mcp_tool_name(server.name, listed.name, distinct=mcp_tool_name(server.name, listed.name) in tools)
            tools[name] = _tool_class(name, server, listed)
    return tools


def _tool_class(name: str, server: Server, listed: Listed) -> type[Tool]:
    open_world = server.open_world if listed.open_world is None else listed.open_world
    doubt = f'The MCP server {server.name} counts as the web unless its entry says "openWorld": false'
    traits = {
        "name": name,
        "grants": frozenset({grant_of(server)}),
        "agent_kinds": Tool.agent_kinds if listed.read_only else frozenset({"main", "member"}),
        "reads": "web" if open_world else None,
        "why_reads": doubt if open_world and listed.open_world is None else "",
        "server": server,
        "listed": listed,
    }
    return type(name, (McpTool,), traits)


async def _is_trusted(main: Agent, file: ServerFile) -> bool:
    world = main.world
    if file.trusted:
        return True
    if not world.attended:
        how = "To trust it, run ivralo here, send a message and answer yes"
        world.emit(Notice(main.run, f"The MCP servers in {file.place.path} were skipped: it is not trusted. {how}."))
        return False
    main.wait_on("your answer")
    answer = await world.dialogs.ask(file.question(), Asker(main.run, (main.run,), False), main.heading(), "")
    if answer.yes:
        try:
            file.trust()
        except OSError as error:
            world.emit(Notice(main.run, f"Your yes holds for this session only: {explain(error)}"))
    return answer.yes


async def _connection(world: World, server: Server) -> Connection:
    """The session's one connection to it. A server that went away is started again."""
    from ivralo.runtime.services.mcp.client import connect

    @asynccontextmanager
    async def watched() -> AsyncIterator[Connection]:
        check_unchanged(server)
        connection = None
        try:
            async with connect(server, world.checkout.workspace) as connection:
                yield connection
        except Problem as problem:
            if connection:
                world.emit(Notice(world.session, f"MCP server {server.name} went away: {problem}"))
            raise

    try:
        return await world.resources.get((server.name, *server.describe()), watched)
    except Problem as problem:
        raise Problem(f"the MCP server {server.name} did not start: {problem}") from None


def portable_schema(schema: Json) -> Json:
    """Providers want a plain object at the top, and would refuse every request over one tool that has none."""
    branches = [one for key in _COMBINATORS if isinstance(schema.get(key), list) for one in schema[key]]
    properties: Json = {}
    for part in (*branches, schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    dropped = (*_COMBINATORS, "not", "enum", "$schema", "title")
    return {key: schema[key] for key in schema if key not in dropped} | {"type": "object", "properties": properties}
