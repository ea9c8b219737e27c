"""One HTTP exchange, bounded in size and time. It follows no redirect and retries nothing."""

import codecs
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx2
import trio
from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.network import proxy_for, tls_context
from ivralo.runtime.text import one_line

MOST_BYTES = 10 << 20
MOST_SECONDS = 30
_CONNECT_SECONDS = 10
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")
"""Python's own codecs, which a server must not choose: the first takes quadratic time."""


class Unanswered(Problem):
    """The request may have arrived, and no whole answer came back."""


class Unreached(Unanswered):
    """No connection was made, so the request did not leave."""


class TooLarge(Problem):
    pass


@frozen
class Response:
    response: httpx2.Response
    body: bytes

    @property
    def status(self) -> int:
        return self.response.status_code

    @property
    def headers(self) -> httpx2.Headers:
        return self.response.headers

    def table(self) -> dict[str, Any]:
        """The body's JSON object; empty if it is anything else."""
        found = self.json()
        return found if isinstance(found, dict) else {}

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None


def quoting(ours: str, theirs: object) -> str:
    """A message whose first line, which reports repeat, holds nothing that a server wrote."""
    return f"{ours}\n{one_line(str(theirs or ''), 600)}".rstrip()


def decode(data: bytes, charset: str | None) -> str:
    try:
        codec = codecs.lookup(charset or "utf-8").name
        return data.decode("utf-8" if codec in _NOT_CHARSETS else codec, "replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        return decode(data, None)


def http_address(text: str) -> httpx2.URL | None:
    try:
        url = httpx2.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 65536
    except (httpx2.InvalidURL, ValueError):
        return None
    return url if usable else None


def configured(text: str, key: str) -> httpx2.URL:
    if (url := http_address(text.strip())) is None:
        raise Problem(f"{key} in config.toml must be an http or https address, not {text!r:.80}")
    return url


@asynccontextmanager
async def open_client(url: httpx2.URL) -> AsyncIterator[httpx2.AsyncClient]:
    """A client for the host of `url`. Of the environment it takes the proxy and the certificates, and no login."""
    context = await trio.to_thread.run_sync(tls_context)
    try:
        client = httpx2.AsyncClient(
            verify=context,
            proxy=proxy_for(url.scheme, url.raw_host.decode(), url.port),
            trust_env=False,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            headers={"user-agent": "ivralo"},
        )
    except (httpx2.InvalidURL, ValueError, ImportError):
        raise Problem("the proxy is not an http or https address: correct HTTPS_PROXY and HTTP_PROXY") from None
    try:
        yield client
    finally:
        with trio.move_on_after(1, shield=True):
            await client.aclose()


async def exchange(client: httpx2.AsyncClient, request: httpx2.Request, who: str) -> Response:
    """`who` names the other side in errors."""
    try:
        with trio.fail_after(MOST_SECONDS):
            async with aclosing(await client.send(request, stream=True)) as response:
                return Response(response, await _body(response, who))
    except trio.TooSlowError:
        raise Unanswered(f"{who} gave no whole answer within {MOST_SECONDS} s") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise Unreached(quoting(f"cannot connect to {who}", _cause(error))) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise Unanswered(quoting(f"the answer of {who} was cut off or malformed", error)) from None


async def _body(response: httpx2.Response, who: str) -> bytes:
    body = bytearray()
    with trio.CancelScope() as enough:
        async for piece in response.aiter_raw():
            body += piece
            if len(body) > MOST_BYTES:
                enough.cancel()  # Leaving the loop instead would leave the client's inner generators open.
    if (packing := response.headers.get("content-encoding")) and len(body) <= MOST_BYTES:
        body = await trio.to_thread.run_sync(_unpacked, bytes(body), packing)
    if len(body) > MOST_BYTES:
        raise TooLarge(f"the answer of {who} is over the limit of {MOST_BYTES >> 20} MB")
    return bytes(body)


def _unpacked(packed: bytes, packing: str) -> bytearray:
    """It stops soon after the limit, since the pieces are at most a megabyte long."""
    if "," in packing:
        raise httpx2.DecodingError("it is compressed more than once")
    body = bytearray()
    for piece in httpx2.Response(200, headers={"content-encoding": packing}, content=iter([packed])).iter_bytes():
        body += piece
        if len(body) > MOST_BYTES:
            break
    return body


def _cause(error: BaseException) -> BaseException:
    """The system's own words, from under the wrapping of the client and of Trio."""
    while (
        inner := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    ):
        error = inner
    return error
