"""Fetching a page as text."""

import re
from collections.abc import Collection
from contextlib import suppress

import httpx2
import trio
from attrs import frozen

from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.services.exchange import Response, Unreached, decode, exchange, open_client, quoting
from ivralo.runtime.services.markup import html_to_text
from ivralo.runtime.services.web.address_guard import check_address, resolve

MOST_REDIRECTS = 10
MOST_SECONDS = 45
_ACCEPT = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5"
_DECLARED_CHARSET = re.compile(rb"""<meta[^<>]+charset=["']?([\w-]+)""", re.IGNORECASE)
_HTML_START = re.compile(rb"<(!doctype html|html)", re.IGNORECASE)
_NOT_TEXT = re.compile(r"(image/(?!svg)|audio/|video/|font/|application/(pdf|zip|gzip))")


@frozen
class Page:
    text: str
    moved_to: str | None


async def fetch(address: str, allowed: Collection[str]) -> Page:
    first = check_address(address, allowed)
    try:
        with trio.fail_after(MOST_SECONDS):
            url, answer = await _follow(first, allowed)
    except trio.TooSlowError:
        raise Problem(f"the page did not arrive within {MOST_SECONDS} s") from None
    if not answer.response.is_success:
        blocked = "; the site blocked the request" if answer.status in (401, 403, 429, 451) else ""
        raise Problem(f"the site answered {answer.status} {httpx2.codes.get_reason_phrase(answer.status)}{blocked}")
    if not (text := await _text(answer, url)).strip():
        raise Problem("the page holds no text; it may need JavaScript, which is not run")
    return Page(text, None if url == first else str(url))


async def _follow(url: httpx2.URL, allowed: Collection[str]) -> tuple[httpx2.URL, Response]:
    for hop in range(MOST_REDIRECTS + 1):
        try:
            answer = await _get(check_address(str(url), allowed), allowed)
        except Refusal as refusal:
            raise Refusal(f"after a redirect, {refusal}" if hop else str(refusal)) from None
        if not answer.response.has_redirect_location:
            return url, answer
        try:
            url = url.join(answer.headers["location"])
        except (httpx2.InvalidURL, ValueError):
            raise Problem("the site redirected to something that is no address") from None
    raise Problem(f"the site redirected more than {MOST_REDIRECTS} times")


async def _get(url: httpx2.URL, allowed: Collection[str]) -> Response:
    *earlier, last = await resolve(url, allowed)
    # A client for each hop, so that no cookie or connection passes from one host to the next.
    async with open_client(url) as client:

        async def get_from(ip: str) -> Response:
            request = client.build_request(
                "GET",
                url.copy_with(host=ip),
                headers={"host": url.netloc.decode(), "accept": _ACCEPT},
                extensions={"sni_hostname": url.raw_host.decode()},
            )
            return await exchange(client, request, "the site")

        for ip in earlier:
            with suppress(Unreached):
                return await get_from(ip)
        return await get_from(last)


async def _text(answer: Response, url: httpx2.URL) -> str:
    kind, head = answer.headers.get("content-type", "").lower(), answer.body[:4096]
    charset = answer.response.charset_encoding
    if _NOT_TEXT.match(kind) or head.startswith(b"%PDF") or (b"\0" in head and not charset):
        raise Problem(quoting("that is a file such as a PDF or an image, and only text can be read", kind))
    if not ("html" in kind or (not kind and _HTML_START.search(head))):
        return decode(answer.body, charset)
    declared = _DECLARED_CHARSET.search(head)
    return await html_to_text(decode(answer.body, charset or (declared[1].decode() if declared else None)), str(url))
