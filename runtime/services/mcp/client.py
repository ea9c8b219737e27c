"""A connection to one MCP server, through the official SDK. Importing that is slow: do it only if there is a server."""

import logging
import math
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import httpx2
import mcp
import trio
from attrs import Factory, define, evolve
from mcp import types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ivralo.runtime.environment import is_private_variable
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.models.messages import Json
from ivralo.runtime.programs import trusted_environment
from ivralo.runtime.redaction import SHORTEST_FRAGMENT, redact, secrets_in
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.services.mcp.config import Server
from ivralo.runtime.services.mcp.content import Listed, Returned, returned, sound_tools
from ivralo.runtime.services.mcp.keeper import kept_command
from ivralo.runtime.services.mcp.oauth import mcp_login, user_auth
from ivralo.runtime.text import one_line

MOST_TOOLS = 500
_MOST_STDERR = 8000
_IDENTITY = types.Implementation(name="ivralo", version="1")
_NO_HANDSHAKE = (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND)
_INHERITED = ("LANG", "LC_ALL", "TMPDIR", "TZ", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
# An option, a path, a script or a package. Any other argument may be a token.
_PLAIN_ARGUMENT = re.compile(
    r"-[a-z-]+|[~.]*/.*|.*\.(py|[cm]?[jt]s|sh|jar|json|toml|ya?ml|db)"
    r"|(@[\w.-]+/[\w.-]+|[a-z]+([-_./][a-z]+)+)([@:][\w.]{1,12})?"
)

# The SDK logs tracebacks, which would land in the middle of the user's screen.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


@define
class Connection:
    server: Server
    secrets: list[str]
    """What it was given that no message about it may show."""
    client: mcp.Client = None  # type: ignore[assignment]
    auth: httpx2.Auth | None = None
    tools: list[Listed] = Factory(list)
    left_out: list[str] = Factory(list)
    """The tools whose entries could not be read."""
    instructions: str = ""
    stderr_tail: bytes = b""
    """The end of what its process wrote to stderr."""
    status: int = 0
    """Of its latest answer to a POST."""
    broken: trio.Event = Factory(trio.Event)
    closed: trio.Event = Factory(trio.Event)

    async def call(self, tool: str, arguments: Json) -> Returned:
        """Call a tool. The call is never sent twice."""
        who = f"the MCP server {self.server.name}"
        try:
            with trio.move_on_after(self.server.call_seconds):
                result = await self.client.call_tool(tool, arguments)
                return await in_thread(returned, result)
        except Exception as error:
            if not (self.broken.is_set() or isinstance(error, ConnectionClosedError | SessionNotFoundError)):
                expired = isinstance(_first(error), AuthorizationRequiredError)
                raise Problem(f"{who} failed: {self.explain(error) if expired else self._said(error)}") from None
            self.broken.set()
            await self.closed.wait()
            raise Problem(
                f"{who} went away ({self.explain(error)}), and the call may or may not have taken effect. "
                "The next call starts it again"
            ) from None
        raise Problem(
            f"{who} gave no answer in {self.server.call_seconds:g} s, and the call may still take effect. "
            "tool_timeout_sec in its entry sets the wait"
        )

    def explain(self, error: BaseException) -> str:
        if self.status in (401, 403) or isinstance(_first(error), AuthorizationRequiredError):
            fix = f"run ivralo login mcp {self.server.name}, or put a valid token in its headers"
            return f"it answered HTTP {self.status if self.status >= 400 else 401}: {fix}"
        if self.status >= 400:
            return f"it answered HTTP {self.status}: check its url"
        words = self._masked(self.stderr_tail.decode(errors="replace"))
        if len(self.stderr_tail) == _MOST_STDERR:
            words = words.partition("\n")[2]  # The name that marks a secret may be in the part that was dropped.
        lines = words.strip().splitlines()
        return self._said(error) + (f"; it last wrote: {one_line(' '.join(lines[-3:])[-400:], 400)}" if lines else "")

    def _said(self, error: BaseException) -> str:
        if isinstance(error := _first(error), ConnectionClosedError):
            return "the connection closed"
        if isinstance(error, Problem):
            return one_line(str(error), 400)
        said = str(error) if isinstance(error, MCPError) else f"{type(error).__name__}: {error}".removesuffix(": ")
        return one_line(self._masked(said[:_MOST_STDERR]), 400)

    def _masked(self, text: str) -> str:
        return redact(text, self.secrets)


class _NoHandshake(Problem):
    """The server speaks only the newer protocol, which has none."""


@asynccontextmanager
async def connect(declared: Server, workspace: Path, home: Path) -> AsyncIterator[Connection]:
    """Raises `Problem` if the server does not start, and out of the block if it goes away."""
    server, auth = declared.as_run_in(workspace), None
    remote = server.transport != "stdio" and "authorization" not in map(str.lower, server.settings)
    stored = await in_thread(mcp_login(home, server.target[0]).load) if remote else {}
    if stored:
        auth = user_auth(home, server.target[0])
    secrets = _secrets(server, {name: os.environ.get(name, "") for name in declared.variables()})
    if server.transport == "stdio" and not server.from_repository:
        # The user's own `npx` or `python` must not be one that this repository put on PATH.
        path = trusted_environment(os.environ, workspace)["PATH"]
        server = evolve(server, settings={"PATH": path} | server.settings)
    async with AsyncExitStack() as stack:
        # "auto" begins with a request of the newer protocol. On a stream, older servers ignore it or die of it.
        mode = "auto" if server.transport == "http" else "legacy"
        try:
            connection = await stack.enter_async_context(_connect(Connection(server, secrets, auth=auth), mode))
        except _NoHandshake:
            connection = await stack.enter_async_context(_connect(Connection(server, secrets, auth=auth), "auto"))
        yield connection


def _secrets(server: Server, taken: dict[str, str]) -> list[str]:
    """The values of its variables and headers, less paths and short words, and the arguments that may be secrets."""
    given = [*server.settings.items(), *taken.items()]
    values = [
        value
        for name, value in given
        if is_private_variable(name) or (len(value) >= SHORTEST_FRAGMENT and not value.startswith("/"))
    ]
    return [*values, *secrets_in(" ".join(server.target)), *_opaque_arguments(server)]


def _opaque_arguments(server: Server) -> Iterator[str]:
    """A token need not have a name before it, or a known form. It may also be a part of an address."""
    start = server.transport == "stdio"
    for before, argument in list(zip(("", *server.target), server.target, strict=False))[start:]:
        if address := re.match(r"\w+://[^/]*", argument):
            parts = re.split(r"[/?&=#]", argument[address.end() :])
        else:
            parts = [] if before == "-m" or " " in argument else [re.sub(r"^-[\w-]+=", "", argument)]
        yield from (part for part in parts if len(part) >= SHORTEST_FRAGMENT and not _PLAIN_ARGUMENT.fullmatch(part))


@asynccontextmanager
async def _connect(connection: Connection, mode: str) -> AsyncIterator[Connection]:
    server = connection.server
    try:
        async with open_nursery() as nursery:
            with trio.move_on_after(server.start_seconds) as starting:
                async with AsyncExitStack() as stack:
                    transport = await _transport(connection, stack, nursery)
                    mending = [partial(_mend_listing, connection)]
                    client = mcp.Client(
                        transport, client_info=_IDENTITY, mode=mode, validate_tool_results=False, middleware=mending
                    )
                    connection.client = await stack.enter_async_context(client)
                    connection.tools, connection.instructions = await _list_tools(client), client.instructions or ""
                    starting.deadline = math.inf
                    async with open_nursery() as watching:
                        watching.start_soon(_fail_when_broken, connection)
                        yield connection
                        watching.cancel_scope.cancel()
            nursery.cancel_scope.cancel()
        if starting.cancelled_caught:
            raise Problem(f"no answer in {server.start_seconds:g} s (startup_timeout_sec in its entry sets the wait)")
    except Exception as error:
        newer = isinstance(cause := _first(error), MCPError) and cause.code in _NO_HANDSHAKE
        raise (_NoHandshake if newer else Problem)(connection.explain(error)) from None
    finally:
        connection.broken.set()
        connection.closed.set()


async def _fail_when_broken(connection: Connection) -> NoReturn:
    await connection.broken.wait()
    raise Problem("the connection closed")


async def _transport(connection: Connection, stack: AsyncExitStack, nursery: trio.Nursery) -> Any:
    server = connection.server
    if server.transport == "stdio":
        reading, writing = os.pipe()
        stderr = stack.enter_context(open(writing, "w"))  # noqa: SIM115
        nursery.start_soon(_listen, connection, trio.lowlevel.FdStream(reading))
        return _spawned(server, stderr)
    if not server.target[0].casefold().startswith(("http://", "https://")):
        raise Problem("its url must start with https:// or http://")
    for key, value in server.settings.items():
        # The HTTP library's own complaint would quote the value, which is usually a secret.
        if not (f"{key}{value}".isascii() and f"{key}{value}".isprintable()):
            raise Problem(f"the header {key!r:.60} holds a line break or a character that is not ASCII")
    headers = {key: value.strip() for key, value in server.settings.items()}

    async def note_status(response: httpx2.Response) -> None:
        if response.request.method == "POST" or server.transport == "sse":
            connection.status = response.status_code

    def new_client(**_: object) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(server.start_seconds, read=None)
        return httpx2.AsyncClient(
            headers=headers, auth=connection.auth, timeout=timeout, event_hooks={"response": [note_status]}
        )

    http = await trio.to_thread.run_sync(new_client)  # It reads the system's certificates.
    if server.transport == "sse":
        return sse_client(server.target[0], httpx_client_factory=lambda *_, **__: http)
    return streamable_http_client(server.target[0], http_client=await stack.enter_async_context(http))


@asynccontextmanager
async def _spawned(server: Server, stderr: Any) -> AsyncIterator[Any]:
    inherited = {name: os.environ[name] for name in (*_INHERITED, *_PROXIES) if name in os.environ}
    (command, *arguments), variables = kept_command(server.target, server.settings, server.folder)
    parameters = StdioServerParameters(command=command, args=arguments, env=inherited | variables)
    async with stdio_client(parameters, stderr) as streams:
        stderr.close()
        yield streams


async def _listen(connection: Connection, stderr: trio.lowlevel.FdStream) -> None:
    """Keep the end of the server's error output. The keeper holds that pipe open as long as the server lives."""
    try:
        async for data in stderr:
            connection.stderr_tail = (connection.stderr_tail + data)[-_MOST_STDERR:]
        connection.broken.set()
    finally:
        stderr.close()


async def _mend_listing(connection: Connection, context: Any, call_next: Any) -> Any:
    result = await call_next(context)
    if context.method == "tools/list" and isinstance(result.get("tools"), list):
        return result | {"tools": sound_tools(result["tools"], connection.left_out)}
    return result


async def _list_tools(client: mcp.Client) -> list[Listed]:
    tools: list[Listed] = []
    cursor = None
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        tools += map(Listed.of, page.tools)
        if len(tools) > MOST_TOOLS:
            raise Problem(f"it has over {MOST_TOOLS} tools: start it with fewer")
        if not (cursor := page.next_cursor):
            break
    return tools


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
