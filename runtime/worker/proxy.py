"""A sandbox's only way out. Its network is empty but for sockets that its worker opened there and handed to us."""

import re
import select
from contextlib import AbstractContextManager, suppress
from ipaddress import ip_address
from typing import Literal, Protocol
from urllib.parse import urlsplit

import trio
from attrs import evolve, frozen

from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.hosts import Host, is_public
from ivralo.runtime.network import look_up, proxy_for, proxy_headers

PROXY_PORT = 61080
"""Above the ports that Linux hands out, so that no program in the sandbox is given it."""
MOST_CONNECTIONS = 64
CONNECT_SECONDS = 30
_LONGEST_HEAD = 65536
_REQUEST = re.compile(r"(?:CONNECT (?P<far>\S+)|(?P<verb>[A-Z]+) http://(?P<host>[^/?\s]+)(?P<path>\S*)) HTTP/1\.[01]")
_OWN_HEADERS = re.compile(r"(?i)(host|connection|keep-alive|proxy-[a-z]+)\s*:")

Leave = Literal["entry", "project", "yes"]
"""Why a host may be reached: the settings list it, the user trusts it for the project, or the user has just said so."""


class Network(Protocol):
    """Who decides for one sandbox."""

    @property
    def forwards(self) -> list[Host]:
        """The ports of this machine that appear on the sandbox's own loopback."""

    @property
    def is_closed(self) -> bool:
        """Whether no host could ever be allowed."""

    async def admit(self, host: Host) -> Leave:
        """Say why the host may be reached, or raise `Refusal`. It may wait for the user."""

    def passage(self, host: Host, leave: Leave) -> AbstractContextManager[object]:
        """Held for as long as the connection lasts. It cancels the block if the leave lapses."""

    def connected(self, host: Host) -> None: ...

    def failed(self, host: Host, why: str) -> None: ...

    def take_failures(self) -> list[str]:
        """Lines for the result of the command that met them."""


@frozen
class _Request:
    host: Host
    verb: str
    """Empty for a forwarded port."""
    path: str = ""
    headers: tuple[str, ...] = ()
    rest: bytes = b""

    @property
    def authority(self) -> str:
        return str(self.host).removesuffix(":80")

    def head(self, target: str, *more: str) -> bytes:
        lines = [f"{self.verb} {target} HTTP/1.1", f"Host: {self.authority}", *more, *self.headers]
        return ("\r\n".join([*lines, *["Connection: close"] * (self.verb != "CONNECT")]) + "\r\n\r\n").encode("latin-1")


async def serve(listener: trio.SocketListener, network: Network, forward: Host | None) -> None:
    """Serve connections for ever: as an HTTP proxy, or as the other end of `forward`."""
    slots = trio.Semaphore(MOST_CONNECTIONS)

    async def attend(inside: trio.SocketStream) -> None:
        try:
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError, OSError):
                if request := _Request(forward, "") if forward else await _read_request(inside):
                    await _pass(inside, request, network)
        finally:
            inside.socket.close()
            slots.release()

    async with listener, trio.open_nursery() as nursery:
        while True:
            await slots.acquire()
            nursery.start_soon(attend, await listener.accept())


async def _pass(inside: trio.SocketStream, request: _Request, network: Network) -> None:
    host = request.host
    try:
        with network.passage(host, leave := await _admitted(inside, host, network)):
            outside, most = await _dial(request, may_be_private=leave == "entry")
            try:
                network.connected(host)
                await inside.send_all(b"HTTP/1.1 200 OK\r\n\r\n" * (request.verb == "CONNECT"))
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_copy, inside, outside, request.rest, most)
                    await _copy(outside, inside)
                    nursery.cancel_scope.cancel()
            finally:
                outside.socket.close()
    except Problem as problem:
        network.failed(host, str(problem))
        if request.verb:
            status = "403 Forbidden" if isinstance(problem, Refusal) else "502 Bad Gateway"
            await inside.send_all(
                f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{host}: {problem}\n".encode(errors="replace")
            )


async def _admitted(inside: trio.SocketStream, host: Host, network: Network) -> Leave:
    """Ask whether the host may be reached. The question is withdrawn once its program has given up."""
    watch = select.poll()
    watch.register(inside.socket, getattr(select, "POLLRDHUP", select.POLLHUP))

    async def cancel_at_hang_up() -> None:
        while True:
            await trio.sleep(0.1)
            if watch.poll(0):
                nursery.cancel_scope.cancel()

    answer: Leave | Refusal = Refusal("the program gave up before the user had answered")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_at_hang_up)
        try:
            answer = await network.admit(host)
        except Refusal as refusal:
            answer = refusal
        nursery.cancel_scope.cancel()
    if isinstance(answer, Refusal):
        raise answer
    return answer


async def _dial(request: _Request, may_be_private: bool) -> tuple[trio.SocketStream, int | None]:
    """The connection, with the request's head sent, and how many more bytes may follow it."""
    host, plain = request.host, request.verb not in ("", "CONNECT")
    try:
        with trio.fail_after(CONNECT_SECONDS):
            if url := proxy_for("http" if plain else "https", host.name, host.port):
                return await _through_proxy(request, url, may_be_private)
            outside = await _connect(await _addresses(host, may_be_private), host.port or 80)
            await outside.send_all(request.head(request.path) if plain else b"")
            return outside, None
    except trio.TooSlowError:
        raise Problem(f"no answer in {CONNECT_SECONDS} s") from None
    except (OSError, ValueError, trio.BrokenResourceError) as error:
        raise Problem(f"it could not be reached ({getattr(error, 'strerror', None) or error})") from None


async def _addresses(host: Host, may_be_private: bool) -> list[str]:
    """The host's addresses that may be dialled. The name is not resolved again, as the answer could differ."""
    every = await look_up(host.name)
    if allowed := [address for address in every if may_be_private or is_public(ip_address(address))]:
        return allowed
    raise Refusal("its address is private, which needs an entry in allow_hosts under [sandbox] in the user's settings")


async def _connect(addresses: list[str], port: int) -> trio.SocketStream:
    for address in addresses[:-1]:
        with suppress(OSError), trio.move_on_after(CONNECT_SECONDS / 3):
            return await trio.open_tcp_stream(address, port)
    return await trio.open_tcp_stream(addresses[-1], port)


async def _through_proxy(request: _Request, url: str, may_be_private: bool) -> tuple[trio.SocketStream, int | None]:
    """By way of the user's own proxy, behind which a name may not resolve here at all."""
    with suppress(OSError):
        await _addresses(request.host, may_be_private)
    if (proxy := urlsplit(url)).scheme != "http" or not proxy.hostname:
        raise Problem("the user's proxy is no http:// address")
    credentials = [f"{name}: {value}" for name, value in proxy_headers(proxy).items()]
    outside = await trio.open_tcp_stream(proxy.hostname, proxy.port or 80)
    try:
        if request.verb not in ("", "CONNECT"):
            await outside.send_all(request.head(f"http://{request.authority}{request.path}", *credentials))
            # What follows the body would be another request, which that proxy would send to any host.
            lengths = re.findall(r"(?im)^content-length: *(\d{1,15})$", "\n".join(request.headers))
            return outside, min(map(int, lengths), default=0)
        await outside.send_all(evolve(request, verb="CONNECT", headers=()).head(str(request.host), *credentials))
        answer = b""
        while (
            not answer.endswith(b"\r\n\r\n") and len(answer) < _LONGEST_HEAD and (byte := await outside.receive_some(1))
        ):
            answer += byte
        if not re.match(rb"HTTP/1\.[01] 2", answer):
            raise Problem(f"the user's proxy answered {answer[9:12].decode(errors='replace') or 'nothing'}")
        return outside, None
    except BaseException:
        outside.socket.close()
        raise


async def _read_request(inside: trio.SocketStream) -> _Request | None:
    data = b""
    with trio.move_on_after(CONNECT_SECONDS):
        while b"\r\n\r\n" not in data and len(data) < _LONGEST_HEAD and (more := await inside.receive_some()):
            data += more
    head, whole, rest = data.partition(b"\r\n\r\n")
    line, *headers = head.decode("latin-1").split("\r\n")
    with suppress(Problem):
        if whole and (found := _REQUEST.fullmatch(line)) and not re.search("[\r\n]", "".join(headers)):
            host = Host.parse(found["far"] or found["host"])
            if "*" not in host.name:
                kept = tuple(header for header in headers if not _OWN_HEADERS.match(header))
                path = "/" + (found["path"] or "").removeprefix("/")
                return _Request(evolve(host, port=host.port or 80), found["verb"] or "CONNECT", path, kept, rest)
    await inside.send_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
    return None


async def _copy(
    source: trio.SocketStream, target: trio.SocketStream, data: bytes = b"", most: int | None = None
) -> None:
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        while most != 0 and (data := data or bytes(await source.receive_some())):
            await target.send_all(data[:most])
            data, most = b"", most and max(0, most - len(data))
        if most is None:
            await target.send_eof()
