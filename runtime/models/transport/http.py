"""An HTTP/1.1 exchange on a Trio stream, parsed by llhttp.

Hundreds of agents each get a small chunk every few milliseconds. A general client spends most of the process's time
passing those up one by one; here a read from the socket yields all the chunks in it at once.
"""

from collections.abc import Mapping
from contextlib import suppress

import httptools
import trio

MAX_HEAD = 256 * 1024


class Response:
    """A response as it arrives. The `on_` methods are llhttp's callbacks."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.ended = False
        self.reusable = False
        self._stream = stream
        self._framing = 0
        """Bytes received since the last of the body."""
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self.ended, self.reusable = True, self._parser.should_keep_alive()

    async def read_head(self) -> None:
        while not self.status:
            if self.ended:
                raise trio.BrokenResourceError("no response")
            await self._receive()

    async def read(self) -> bytes:
        """All of the body that has arrived since the last call, or nothing at its end."""
        while not self._pieces and not self.ended:
            await self._receive()
        data = b"".join(self._pieces)
        self._pieces.clear()
        return data

    async def read_up_to(self, size: int) -> bytes:
        body = bytearray()
        while len(body) < size and (data := await self.read()):
            body += data
        return bytes(body[:size])

    async def _receive(self) -> None:
        if not (data := await self._stream.receive_some(65536)):
            self.ended = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise trio.BrokenResourceError("the answer is not valid HTTP") from None
        self._framing = 0 if self._pieces else self._framing + len(data)
        if self._framing > MAX_HEAD:
            raise trio.BrokenResourceError("the answer's headers do not end")


async def exchange(stream: trio.abc.Stream, line: str, headers: Mapping[str, str], body: bytes = b"") -> Response:
    """Send a request and read the head of its response. `Address` and `find_key` have vetted what goes in the head."""
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    # A server may refuse a long request before it has read all of it. Its answer says why.
    with suppress(trio.BrokenResourceError):
        await stream.send_all(f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body)
    response = Response(stream)
    await response.read_head()
    return response
