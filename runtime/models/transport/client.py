"""A kept-alive connection to a model server: direct or through the user's proxy, plain or with TLS."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import trio
from attrs import Factory, define

from ivralo.runtime.models.messages import ModelError
from ivralo.runtime.models.retry import Unreachable
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.http import Response, exchange
from ivralo.runtime.network import proxy_for, proxy_headers, tls_context

CONNECT_SECONDS = 10
KEPT_SECONDS = 50
"""Gateways forget an idle connection after about a minute, often without a word."""


@define
class Link:
    socket: trio.socket.SocketType
    stream: trio.abc.Stream
    prefix: str = ""
    """What a proxy that forwards plain requests needs before each path. `headers` are for it too."""
    headers: dict[str, str] = Factory(dict)


class Client:
    """Connects when first used. After each `send`, call `release`."""

    def __init__(self, address: Address, headers: Mapping[str, str]) -> None:
        self._address = address
        agent = {} if "user-agent" in map(str.lower, headers) else {"User-Agent": "ivralo"}
        self._headers = {"Host": address.authority, "Accept-Encoding": "identity", **agent, **headers}
        self._link: Link | None = None
        self._response: Response | None = None
        self._stale_at = 0.0

    async def send(self, method: str, route: str, body: bytes = b"", below: Address | None = None) -> Response:
        """`below` is another path on the same server."""
        target = (below or self._address).target(route)
        # An idle socket has something to read only if the server has hung up.
        if self._link and (trio.current_time() > self._stale_at or self._link.socket.is_readable()):
            self.close()
        if self._link:
            # The server may also hang up just as the request leaves, which is no failure of the model's.
            with suppress(trio.BrokenResourceError):
                return await self._send(self._link, method, target, body)
            self.close()
        self._link = await open_link(self._address)
        return await self._send(self._link, method, target, body)

    async def _send(self, link: Link, method: str, target: str, body: bytes) -> Response:
        headers = self._headers | link.headers | {"Content-Type": "application/json", "Content-Length": str(len(body))}
        self._response = await exchange(link.stream, f"{method} {link.prefix}{target}", headers, body)
        return self._response

    def release(self) -> None:
        """Keep the connection if its response was read to the end. Closing it is what stops the server's work."""
        if self._response and self._response.reusable:
            self._stale_at = trio.current_time() + KEPT_SECONDS
        else:
            self.close()
        self._response = None

    def close(self) -> None:
        if self._link:
            self._link.socket.close()
            self._link = None


async def open_link(address: Address) -> Link:
    proxy, credentials = _proxy_for(address)
    first = proxy or address
    where = address.authority + (f" through the proxy {proxy.authority}" if proxy else "")
    try:
        with trio.fail_after(CONNECT_SECONDS):
            tcp = await trio.open_tcp_stream(first.host, first.port)
            try:
                link = Link(tcp.socket, await _secured(tcp, first))
                if proxy:
                    await _pass_proxy(link, address, credentials)
                return link
            except BaseException:
                tcp.socket.close()
                raise
    except trio.TooSlowError:
        cause = f"no answer in {CONNECT_SECONDS} s"
    except (OSError, trio.BrokenResourceError) as error:
        cause = _cause(error)
        if isinstance(error.__cause__, ssl.SSLCertVerificationError):
            fix = "To trust a private authority, set SSL_CERT_FILE"
            raise ModelError(f"cannot trust {where}: {error.__cause__.verify_message}. {fix}") from None
    raise Unreachable(f"cannot reach {where}: {cause}. Check that the server is running and that its address is right")


async def _pass_proxy(link: Link, address: Address, credentials: dict[str, str]) -> None:
    if not address.secure:
        link.prefix, link.headers = f"http://{address.authority}", credentials
        return
    far = address.host_and_port
    response = await exchange(link.stream, f"CONNECT {far}", {"Host": far, **credentials})
    if response.status >= 300:
        kind = Unreachable if response.status >= 500 else ModelError
        raise kind(f"the proxy answered {response.status} for {far}: check HTTPS_PROXY, or list the host in NO_PROXY")
    link.stream = await _secured(link.stream, address)


async def _secured(stream: trio.abc.Stream, address: Address) -> trio.abc.Stream:
    if not address.secure:
        return stream
    secured = trio.SSLStream(stream, tls_context(), server_hostname=address.host, https_compatible=True)
    await secured.do_handshake()
    return secured


def _proxy_for(address: Address) -> tuple[Address | None, dict[str, str]]:
    if not (url := proxy_for("https" if address.secure else "http", address.host, address.port)):
        return None, {}
    try:
        parts = urlsplit(url)
        proxy = Address.of(parts)
    except ValueError:
        fix = f"set HTTPS_PROXY and HTTP_PROXY to one, or list {address.host} in NO_PROXY"
        raise ModelError(f"the proxy is not an http or https address: {fix}") from None
    return proxy, proxy_headers(parts)


def _cause(error: BaseException) -> str:
    """The system's own words, from under Trio's wrapping."""
    while inner := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        error = inner
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    return (getattr(error, "strerror", None) or str(error)).rpartition(": ")[2]
