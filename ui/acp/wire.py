"""JSON-RPC on the standard streams, a message a line."""

import itertools
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.models.history import portable
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import encodable

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS, FAILED, NOT_FOUND = (
    -32700,
    -32600,
    -32601,
    -32602,
    -32603,
    -32002,
)
LONGEST_LINE = 64 << 20
MOST_UNSENT = 8 << 20

Id = int | str | None


class RpcError(Problem):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Wire:
    """It takes the streams for itself. Whatever else is printed goes to the error output."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._unsent = bytearray()
        self._changed = trio.Event()
        self._closing = False
        self._numbers = itertools.count(1)
        self._awaited: dict[Id, Callable[[object], None]] = {}

    def is_lagging(self) -> bool:
        return len(self._unsent) > MOST_UNSENT

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def request(self, method: str, params: Json, on_result: Callable[[object], None]) -> int:
        """After an error, `on_result` is given None."""
        self._awaited[number := next(self._numbers)] = on_result
        self._send({"id": number, "method": method, "params": params})
        return number

    def withdraw(self, request: int) -> None:
        if self._awaited.pop(request, None):
            self.notify("$/cancel_request", {"requestId": request})

    def respond(self, id: Id, result: Json) -> None:
        self._send({"id": id, "result": result})

    def refuse(self, id: Id, code: int, message: str) -> None:
        self._send({"id": id, "error": {"code": code, "message": message}})

    def close(self) -> None:
        self._closing = True
        self._changed.set()

    async def read(self, take: Callable[[str, Json, Id], None]) -> None:
        """Until the input ends. `take` gets each method with its parameters and id, which a notification lacks."""
        line, too_long = bytearray(), False
        while data := await trio.to_thread.run_sync(os.read, self._input, 1 << 20, abandon_on_cancel=True):
            *ends, start = data.split(b"\n")
            for end in ends:
                if too_long:
                    self.refuse(None, INVALID_REQUEST, f"a message has at most {LONGEST_LINE >> 20} MB")
                else:
                    self._receive(bytes(line + end), take)
                line, too_long = bytearray(), False
            line += start
            if too_long := too_long or len(line) > LONGEST_LINE:
                line.clear()
        self._receive(bytes(line), take)

    async def write(self) -> None:
        """Until all is sent after `close`, or the reader has gone."""
        with suppress(OSError):
            while self._unsent or not self._closing:
                if data := bytes(self._unsent[: 1 << 20]):
                    del self._unsent[
                        : await trio.to_thread.run_sync(os.write, self._output, data, abandon_on_cancel=True)
                    ]
                else:
                    await self._changed.wait()
                    self._changed = trio.Event()

    def _send(self, message: Json) -> None:
        self._unsent += encodable(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False)).encode() + b"\n"
        self._changed.set()

    def _receive(self, line: bytes, take: Callable[[str, Json, Id], None]) -> None:
        try:
            if not line.strip():
                return
            message: Any = portable(json.loads(line))
        except (ValueError, RecursionError):
            self.refuse(None, PARSE_ERROR, "that line is not JSON")
            return
        given = message if isinstance(message, dict) else {}
        id = given.get("id") if type(given.get("id")) in (int, str) else None
        if "method" not in given and ("result" in given or "error" in given):
            if on_result := self._awaited.pop(id, None):
                on_result(given.get("result"))
        elif given.get("jsonrpc") != "2.0" or not isinstance(given.get("method"), str) or id != given.get("id"):
            self.refuse(id, INVALID_REQUEST, 'a request is an object with "jsonrpc": "2.0", a method and an id')
        elif isinstance(params := given.get("params") or {}, dict):
            take(given["method"], params, id)
        elif id is not None:
            self.refuse(id, INVALID_PARAMS, "params must be an object")
