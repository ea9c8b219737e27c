"""Reading Gmail."""

import base64
import html
from email.message import Message

from ivralo.runtime.resources import open_nursery
from ivralo.runtime.services.account import Rejected, Table
from ivralo.runtime.services.exchange import decode
from ivralo.runtime.services.google.client import Google, check_id
from ivralo.runtime.services.markup import html_to_text
from ivralo.runtime.text import one_line

_SHOWN = ("From", "To", "Cc", "Reply-To", "Date", "Subject")


def messages_url(google: Google, path: str = "") -> str:
    return google.url(f"/gmail/v1/users/me/messages{path}", "gmail.googleapis.com")


def headers_of(part: Table) -> dict[str, str]:
    return {header["name"].lower(): header.get("value", "") for header in part.get("headers", ())}


async def outline(google: Google, message: str) -> Table:
    """A message without its body."""
    return await google.get_table(messages_url(google, f"/{check_id(message)}"), {"format": "metadata"})


async def search_mail(google: Google, query: str, offset: int, most: int) -> tuple[list[str], bool]:
    found, more, _ = await google.listing(
        messages_url(google), {"q": query, "maxResults": 100}, "messages", offset + most
    )
    lines = {one["id"]: f"{one['id']} (deleted meanwhile)" for one in found[offset:]}

    async def describe(message: str) -> None:
        try:
            found = await outline(google, message)
        except Rejected as rejection:
            if rejection.status == 404:
                return
            raise
        headers = headers_of(found.get("payload", {}))
        facts = [message, *(headers.get(name, "") for name in ("date", "from", "subject"))]
        lines[message] = " | ".join(one_line(fact, 160) for fact in [*facts, html.unescape(found.get("snippet", ""))])

    async with open_nursery() as nursery:
        for message in lines:
            nursery.start_soon(describe, message)
    return list(lines.values()), more


async def read_mail(google: Google, message: str) -> str:
    url = messages_url(google, f"/{check_id(message)}")
    payload = (await google.get_table(url, {"format": "full"})).get("payload", {})
    headers = headers_of(payload)
    head = "\n".join(f"{name}: {one_line(headers[name.lower()], 4000)}" for name in _SHOWN if name.lower() in headers)
    return f"{head}\n\n{await _text(google, url, payload) or '[The message has no text.]'}"


async def _text(google: Google, url: str, part: Table) -> str:
    kind, body, children = part.get("mimeType", "text/plain").lower(), part.get("body", {}), part.get("parts", [])
    if kind == "multipart/alternative":
        for child in sorted(children, key=lambda child: child.get("mimeType") != "text/plain"):
            if text := await _text(google, url, child):
                return text
        return ""
    if children:
        return "\n\n".join(filter(None, [await _text(google, url, child) for child in children]))
    if part.get("filename") or not kind.startswith("text/"):
        return f"[Attachment, not read: {part.get('filename') or 'no name'}, {kind}, {body.get('size', 0):,} bytes]"
    if "attachmentId" in body:  # Gmail holds a long text back like a file.
        body = await google.get_table(f"{url}/attachments/{body['attachmentId']}")
    described = Message()
    described["content-type"] = headers_of(part).get("content-type", kind)
    data = base64.urlsafe_b64decode(body.get("data", "") + "==")
    # Gmail may hand a text over as UTF-8 under the label of its original charset.
    is_utf8 = not data.isascii() and "\ufffd" not in data.decode(errors="replace")
    text = decode(data, None if is_utf8 else described.get_content_charset())
    return await html_to_text(text) if kind == "text/html" else text.replace("\r\n", "\n").strip()
