"""Starting a session's MCP servers, and their tools as ivralo's own."""

from __future__ import annotations

import importlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

import trio

from ivralo.actors.events import Preparing, Waiting
from ivralo.actors.extensions.host import Host
from ivralo.actors.extensions.mcp_files import ServerFile, check_unchanged, grant_of
from ivralo.actors.extensions.specialists.tool_names import mcp_tool_name
from ivralo.actors.extensions.trust import HOW
from ivralo.actors.tools.base import Context, Effect, Intent, Outcome, Plan, Tool
from ivralo.actors.tools.context import Watched
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.models.arguments import typed
from ivralo.runtime.models.history import portable
from ivralo.runtime.models.messages import Json, ToolSpec
from ivralo.runtime.services.mcp.config import Server
from ivralo.runtime.text import clip, count, one_line
from ivralo.runtime.tracebacks import explain

if TYPE_CHECKING:
    from ivralo.runtime.services.mcp.client import Connection
    from ivralo.runtime.services.mcp.content import Listed

LONGEST_DESCRIPTION = 1024
LONGEST_INSTRUCTIONS = 2048
MOST_NAMED = 10


class McpTool(Tool):
    """Each tool of a server is a subclass. The server checks the arguments."""

    effect = Effect.MCP
    shelved = True
    host: ClassVar[Host]
    server: ClassVar[Server]
    listed: ClassVar[Listed]

    def __init__(self, arguments: Json) -> None:
        self.arguments = arguments

    @classmethod
    def spec(cls, context: Context) -> ToolSpec:
        description = one_line(cls.listed.description or cls.listed.name, LONGEST_DESCRIPTION)
        return ToolSpec(cls.name, description, cls.listed.arguments.schema, foreign=True)

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        try:
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
            portable(arguments)
        except ValueError:
            raise Problem(
                "the arguments hold NaN, half of a character or too many levels, which JSON cannot carry"
            ) from None
        return cls(cls.listed.arguments.restored(typed(arguments, cls.listed.arguments.schema)))

    def subject(self) -> str:
        return one_line(json.dumps(self.arguments, ensure_ascii=False)) if self.arguments else ""

    async def prepare(self, context: Context) -> Plan:
        shown = f"{self.name} {json.dumps(self.arguments, indent=2, ensure_ascii=False)}"
        return Plan(partial(self.run, context), Intent(shown, "json"))

    async def run(self, context: Context) -> Outcome:
        context.wait_on(f"the MCP server {self.server.name}")
        connection = await _connection(self.host, self.server)
        async with nullcontext(Watched()) if self.only_reads else context.programs.watched() as watched:
            result = await connection.call(self.listed.name, self.arguments)
        summary = count(len(result.text), "character") + (
            f", {count(len(result.images), 'image')}" if result.images else ""
        )
        text = clip(result.text, context.max_chars, "Ask for a smaller part.") or "(no output)"
        summary = "the server reported an error" if result.failed else summary
        return Outcome(text, summary, result.failed, images=result.images, tracked=watched.complete)


async def start_servers(host: Host, files: list[ServerFile]) -> dict[str, type[Tool]]:
    """The tools of every trusted server that answers. The others are named."""
    servers = [server for file in files if await _is_trusted(host, file) for server in file.servers]
    if not servers:
        return {}
    connections: dict[str, Connection] = {}

    async def start(server: Server) -> None:
        try:
            (host.home / "mcp").mkdir(exist_ok=True)
            connections[server.name] = connection = await _connection(host, server)
            for name in connection.left_out[:MOST_NAMED]:
                host.notice(f"The tool {name} of the MCP server {server.name} is left out: its entry is not valid MCP.")
        except (Problem, OSError) as error:
            host.notice(f"{explain(error).removeprefix('the ')}. The session goes on without it.")

    host.emit(Waiting(host.session, "MCP servers"))
    host.emit(Preparing(host.session, f"Starting {', '.join(map(grant_of, servers))}", 0, None))
    await in_thread(importlib.import_module, "ivralo.runtime.services.mcp.client")
    async with trio.open_nursery() as nursery:
        for server in servers:
            nursery.start_soon(start, server)
    tools: dict[str, type[Tool]] = {}
    for server in (one for one in servers if one.name in connections):
        connection = connections[server.name]
        for listed in (one for one in connection.tools if server.offers(one.name)):
            name = mcp_tool_name(server.name, listed.name, distinct=mcp_tool_name(server.name, listed.name) in tools)
            tools[name] = _tool_class(name, host, server, listed, connection.instructions)
    return tools


def _tool_class(called: str, at: Host, serving: Server, tool: Listed, instructions: str) -> type[Tool]:
    open_world = serving.open_world if tool.open_world is None else tool.open_world
    doubt = f'The MCP server {serving.name} counts as the web unless its entry says "openWorld": false'

    class Served(McpTool):
        name, host, server, listed = called, at, serving, tool
        grants = frozenset({grant_of(serving)})
        advice = (
            instructions.strip()
            and f"The MCP server {serving.name} says:\n{clip(instructions.strip(), LONGEST_INSTRUCTIONS)}"
        )
        agent_kinds = Tool.agent_kinds if tool.read_only else frozenset({"main", "member"})
        only_reads = tool.read_only
        reads = "web" if open_world else None
        why_reads = doubt if open_world and tool.open_world is None else ""

    return Served


async def _is_trusted(host: Host, file: ServerFile) -> bool:
    if file.trust.given:
        return True
    if host.dialogs is None:
        host.notice(f"The MCP servers in {file.place.path} were skipped: it is not trusted. {HOW}.")
        return False
    return await file.trust.ask(host, file.question())


async def _connection(host: Host, server: Server) -> Connection:
    """The session's one connection to it. A server that went away is started again."""
    from ivralo.runtime.services.mcp.client import connect

    @asynccontextmanager
    async def watched() -> AsyncIterator[Connection]:
        check_unchanged(server)
        connection = None
        try:
            async with connect(server, host.workspace, host.home) as connection:
                yield connection
        except Problem as problem:
            if connection:
                host.notice(f"MCP server {server.name} went away: {problem}")
            raise

    try:
        return await host.resources.get((server.name, *server.describe()), watched)
    except Problem as problem:
        raise Problem(f"the MCP server {server.name} did not start: {problem}") from None
