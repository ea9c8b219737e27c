"""The protocol's methods."""

import signal
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import trio

from ivralo.actors.session import open_session
from ivralo.actors.settings import Flags
from ivralo.runtime.errors import UsageProblem, sole
from ivralo.runtime.models.messages import Json
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.tracebacks import explain
from ivralo.ui.acp.conversation import Conversation
from ivralo.ui.acp.permissions import Permissions
from ivralo.ui.acp.updates import Updates
from ivralo.ui.acp.wire import FAILED, INVALID_PARAMS, NO_METHOD, NOT_FOUND, Id, RpcError, Wire
from ivralo.ui.listing import iso_time, open_archive

T = TypeVar("T")

LAST_WORDS_SECONDS = 1
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "additionalDirectories": {}},
}


async def serve(flags: Flags) -> None:
    """Until the input ends, the output is closed, or a signal comes. Every session has then ended."""
    wire = Wire()
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with open_nursery() as outer:
            async with open_nursery() as nursery:

                async def end_after(work: Callable[[], Awaitable[object]]) -> None:
                    await work()
                    nursery.cancel_scope.cancel()

                outer.start_soon(end_after, wire.write)
                nursery.start_soon(end_after, signals.__anext__)
                await end_after(partial(wire.read, Server(wire, nursery, flags).take))
            wire.close()
            outer.cancel_scope.relative_deadline = LAST_WORDS_SECONDS


class Server:
    def __init__(self, wire: Wire, nursery: trio.Nursery, flags: Flags) -> None:
        self._wire, self._nursery, self._flags = wire, nursery, flags
        self._client: Json = {}
        self._conversations: dict[str, Conversation] = {}

    def take(self, method: str, params: Json, id: Id) -> None:
        """What can be done at once is, so that messages take effect in their order."""
        try:
            result = self._begin(method, params, id)
        except Exception as error:
            self._refuse(id, error)
        else:
            self._nursery.start_soon(self._finish, result, id) if callable(result) else self._respond(id, result)

    def _begin(self, method: str, params: Json, id: Id) -> Json | Callable[[], Awaitable[Json | None]]:
        match method:
            case "initialize":
                _field(params, "protocolVersion", int)
                self._client = _field(params, "clientCapabilities", dict, {})
                about = {"name": "ivralo", "version": version("ivralo")}
                return {"protocolVersion": 1, "agentCapabilities": _CAPABILITIES, "agentInfo": about, "authMethods": []}
            case "session/new" | "session/load" | "session/resume":
                return partial(self._hold, method, params, id)
            case "session/list":
                return _list(_field(params, "cwd", str, ""))
            case "session/prompt":
                return self._conversation(params).prompt(params.get("prompt"))
            case "session/cancel":
                return self._cancel(_field(params, "sessionId", str))
            case "session/set_mode":
                if (mode := params.get("modeId")) not in ("default", "plan"):
                    raise UsageProblem("modeId takes default or plan")
                self._conversation(params).session.set_planning(mode == "plan")
                return {}
            case "session/close":
                return partial(_close, self._conversation(params))
        raise RpcError(NO_METHOD, f"ivralo has no method {method!r:.60}")

    async def _finish(self, work: Callable[[], Awaitable[Json | None]], id: Id) -> None:
        try:
            if (result := await work()) is not None:
                self._respond(id, result)
        except* Exception as errors:
            self._refuse(id, sole(errors))

    def _respond(self, id: Id, result: Json) -> None:
        if id is not None:
            self._wire.respond(id, result)

    def _refuse(self, id: Id, error: BaseException) -> None:
        code = (
            error.code if isinstance(error, RpcError) else INVALID_PARAMS if isinstance(error, UsageProblem) else FAILED
        )
        if id is not None:
            self._wire.refuse(id, code, explain(error))

    def _conversation(self, params: Json) -> Conversation:
        if (found := self._conversations.get(name := _field(params, "sessionId", str))) is None:
            raise RpcError(NOT_FOUND, f"no session {name!r:.60} is open: use session/new or session/load")
        return found

    def _cancel(self, run: str) -> Callable[[], Awaitable[Json]]:
        async def stop() -> Json:
            for one in list(self._conversations.values()):
                if run == one.session.id:
                    await one.session.stop_working()
                elif run in one.session.world.agents:
                    await one.session.stop_run(run)
            return {}

        if conversation := self._conversations.get(run):
            conversation.cancel()
        return stop

    async def _hold(self, method: str, params: Json, id: Id) -> None:
        """Open a session, answer the request, and stay until the session is closed."""
        resume = None if method == "session/new" else _field(params, "sessionId", str)
        if not (folder := Path(_field(params, "cwd", str))).is_absolute() or not folder.is_dir():
            raise UsageProblem("cwd must be the absolute path of a folder")
        if (earlier := self._conversations.get(resume or "")) and earlier.session.workspace == folder.resolve():
            await _close(earlier)
        added = (*self._flags.get("add_dirs", ()), *map(str, _field(params, "additionalDirectories", list, [])))
        flags, servers = self._flags | {"add_dirs": added}, dict(map(_server, _field(params, "mcpServers", list, [])))
        conversation = None
        try:
            async with open_session(folder, attended=True, resume=resume, mcp_servers=servers, **flags) as session:
                notices = _field(self._client, "session", dict, {}).get("notices")
                updates = Updates(session, self._wire, self._client.get("subagents") is not None, notices is not None)
                conversation = self._conversations[session.id] = Conversation(session, updates)
                session.pace(self._wire.is_lagging)
                updates.replay(session.history() if method == "session/load" else [])
                self._respond(id, ({} if resume else {"sessionId": session.id}) | conversation.modes())
                with session.listen(updates), session.listen(Permissions(session, self._wire, updates)):
                    await conversation.offer_commands()
                    await conversation.closing.wait()
                    await session.end()
        except Exception as error:
            if conversation is None:
                raise
            print(f"ivralo: {explain(error)}", flush=True)  # The request has had its answer.
        finally:
            if conversation:
                del self._conversations[conversation.session.id]
                conversation.closed.set()


async def _close(conversation: Conversation) -> Json:
    conversation.cancel()
    conversation.closing.set()
    await conversation.closed.wait()
    return {}


def _list(folder: str) -> Json:
    with open_archive() as archive:
        found = archive.sessions(Path(folder).resolve() if folder else None)
    rows = (
        {"sessionId": one.id, "cwd": one.workspace, "title": one.title, "updatedAt": iso_time(one.used)}
        for one in found
    )
    return {"sessions": list(rows)}


def _server(given: object) -> tuple[str, Json]:
    """As an entry of `mcp.json`."""
    if not isinstance(given, dict):
        raise UsageProblem("each of mcpServers must be an object")
    entry = {key: given[key] for key in ("type", "command", "args", "url") if key in given}
    for key in "env", "headers":
        pairs = (one if isinstance(one, dict) else {} for one in _field(given, key, list, []))
        entry[key] = {_field(pair, "name", str): _field(pair, "value", str) for pair in pairs}
    return _field(given, "name", str), entry


def _field(params: Json, name: str, kind: type[T], default: Any = None) -> T:
    if not isinstance(value := default if params.get(name) is None else params[name], kind):
        words = {str: "a string", int: "a number", list: "an array", dict: "an object"}[kind]
        raise UsageProblem(f"{name} must be {words}")
    return value
