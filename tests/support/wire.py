"""A loopback HTTP server that answers with exactly the bytes that a test gives it."""

import json
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio
from attrs import Factory, define

from ivralo.runtime.resources import open_nursery


@define
class Answer:
    """Each piece is sent as one chunk. A number among them is a wait, in seconds."""

    pieces: list
    status: int = 200
    headers: dict = Factory(dict)
    ending: str = "keep"
    """`keep` the connection, `close` it after a proper end, or `drop` it without one."""


@define
class Received:
    line: str
    headers: dict
    body: dict | None


@define
class Wire:
    answers: list
    """Used up in order. Bytes in place of an `Answer` are sent as they are, and the connection is closed."""
    port: int = 0
    requests: list = Factory(list)
    listing: Answer = Factory(lambda: Answer([b"{}"], 404))
    lookups: list = Factory(list)
    """The requests for its list of models, which use no answer and count as no connection."""
    connections: int = 0
    hung_up: trio.Event = Factory(trio.Event)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    async def serve(self, stream):
        self.connections += 1
        async with stream:
            with suppress(trio.BrokenResourceError):
                while request := await receive(stream):
                    if request.line.split()[1].partition("?")[0].endswith(("/models", "/tags")):
                        self.connections -= 1
                        self.lookups.append(request)
                        await _send(stream, self.listing)
                        return
                    self.requests.append(request)
                    if not await _send(stream, self.answers.pop(0)):
                        break
        self.hung_up.set()


def sse(*events, **options):
    """An answer with a frame for each dict or string. Bytes and waits pass through."""
    frames = [json.dumps(event) if isinstance(event, dict) else event for event in events]
    return Answer([f"data: {frame}\n\n".encode() if isinstance(frame, str) else frame for frame in frames], **options)


def json_lines(*events, **options):
    return Answer([json.dumps(event).encode() + b"\n" for event in events], **options)


def document(status, body, headers=None):
    return Answer([body if isinstance(body, bytes) else json.dumps(body).encode()], status, headers or {})


@asynccontextmanager
async def open_wire(*answers, tls=None):
    wire = Wire(list(answers))

    async def serve(stream):
        await wire.serve(trio.SSLStream(stream, tls, server_side=True, https_compatible=True) if tls else stream)

    async with open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
        wire.port = listeners[0].socket.getsockname()[1]
        yield wire
        nursery.cancel_scope.cancel()


async def receive(stream):
    data = b""
    while b"\r\n\r\n" not in data:
        if not (more := await stream.receive_some()):
            return None
        data += more
    head, _, body = data.partition(b"\r\n\r\n")
    line, *fields = head.decode().split("\r\n")
    headers = {name.lower(): value for name, value in (field.split(": ", 1) for field in fields)}
    while len(body) < int(headers.get("content-length", 0)):
        if not (more := await stream.receive_some()):
            return None
        body += more
    return Received(line, headers, json.loads(body.decode()) if body else None)


async def _send(stream, answer):
    if isinstance(answer, bytes):
        await stream.send_all(answer)
        return False
    fields = "".join(f"{name}: {value}\r\n" for name, value in answer.headers.items())
    await stream.send_all(f"HTTP/1.1 {answer.status} X\r\n{fields}transfer-encoding: chunked\r\n\r\n".encode())
    for piece in answer.pieces:
        if isinstance(piece, bytes):
            await stream.send_all(b"%x\r\n%s\r\n" % (len(piece), piece))
        else:
            with trio.move_on_after(piece):
                await stream.receive_some()  # It returns only if the client hangs up.
                return False
    if answer.ending != "drop":
        await stream.send_all(b"0\r\n\r\n")
    return answer.ending == "keep"
