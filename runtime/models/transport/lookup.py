"""Asking a server for its list of models, which is free, and remembering a distant server's answer for a day."""

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import trio
from attrs import asdict, evolve

from ivralo.runtime.models.failures import BadKey, refusal
from ivralo.runtime.models.listing import Listed, read_listing
from ivralo.runtime.models.messages import ModelError
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.models.transport.client import Client

MAX_LISTING = 16_000_000
MOST_PAGES = 20
KEPT_SECONDS = 24 * 3600
_UNSCOPED = r"(?i)missing scopes?\b|insufficient (permissions|scope)"


async def fetch_listing(address: Address, route: str, headers: Mapping[str, str]) -> list[Listed] | None:
    """Its models, or None if it answers with no list. Raises `ModelError` if it refuses the key."""
    served, page = list[Listed](), address
    for _ in range(MOST_PAGES):
        document = await fetch_json(page, route, headers)
        if (listed := read_listing(document)) is None:
            return served or None
        served += listed
        if not (listed and isinstance(document, dict) and document.get("has_more")):
            break
        page = evolve(address, query=f"{address.query}&after_id={quote(listed[-1].name, safe='')}".lstrip("&"))
    return served


async def fetch_json(address: Address, route: str, headers: Mapping[str, str]) -> Any:
    try:
        with closing(Client(address, headers)) as client:
            response = await client.send("GET", route)
            body = await response.read_up_to(MAX_LISTING)
    except trio.BrokenResourceError:
        raise ModelError(f"{address.authority} broke off the connection: check that it is the model's server") from None
    if response.status >= 300:
        error = refusal(response.status, response.headers, body)
        # A key may be good for requests, and lack the scope for lists.
        if response.status == 402 or (isinstance(error, BadKey) and not re.search(_UNSCOPED, str(error))):
            raise error
        return None
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def recall(home: Path, address: Address, name: str) -> Listed | None:
    """What the server listed within a day. None for one on this machine, which may restart with another window."""
    with suppress(OSError, ValueError, TypeError):
        if (
            not address.loopback
            and 0 <= time.time() - (file := _file(home, address, name)).stat().st_mtime < KEPT_SECONDS
        ):
            return Listed(**json.loads(file.read_bytes()))
    return None


def remember(home: Path, address: Address, name: str, listed: Listed) -> None:
    if not address.loopback:
        with suppress(OSError):
            (file := _file(home, address, name)).parent.mkdir(exist_ok=True)
            (draft := file.with_suffix(f".{os.getpid()}")).write_text(json.dumps(asdict(listed)))
            draft.replace(file)


def _file(home: Path, address: Address, name: str) -> Path:
    return home / "listed" / f"{hashlib.sha256(ascii((address, name)).encode()).hexdigest()[:32]}.json"
