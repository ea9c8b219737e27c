"""Logging in to a remote MCP server. The SDK runs the flow and renews the tokens; they are kept like any login."""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio
from mcp.client.oauth import (
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from ivralo.runtime.errors import Problem, sole
from ivralo.runtime.locks import folder_lock
from ivralo.runtime.redaction import redact
from ivralo.runtime.services.logins import Login
from ivralo.runtime.text import one_line


def mcp_login(home: Path, url: str) -> Login:
    """It belongs to the address, so a repository's server of the same name never gets it."""
    digest = hashlib.sha256(url.encode()).hexdigest()
    return Login(home, f"mcp-{digest[:16]}", digest)


class _Store:
    """The SDK's `OAuthStore`. Processes share it, since a renewal may void the token that another holds."""

    def __init__(self, login: Login) -> None:
        self._login = login

    async def get(self, key: StoreKey, /) -> str | None:
        return _alive((await trio.to_thread.run_sync(self._login.load)).get(str(key)))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        return await trio.to_thread.run_sync(self._swap, str(key), expected, value, ttl)

    def _swap(self, key: str, expected: str | None, value: str | None, ttl: int | None) -> bool:
        self._login.file.parent.mkdir(mode=0o700, exist_ok=True)
        with folder_lock(self._login.file.parent):
            stored = {name: entry for name, entry in self._login.load().items() if _alive(entry)}
            if _alive(stored.pop(key, None)) != expected:
                return False
            if value is not None:
                stored[key] = json.dumps([value, ttl and time.time() + ttl])
            self._login.save(stored)
        return True


def _alive(entry: str | None) -> str | None:
    if not (entry and entry.startswith("[")):
        return None
    value, until = json.loads(entry)
    return str(value) if until is None or until > time.time() else None


def user_auth(
    home: Path, url: str, open_url: Callable[[str], Awaitable[object]] | None = None, port: int = 0
) -> UserAuth:
    """Without `open_url` it only uses and renews a stored login, and never opens a browser."""
    handler = partial(authorize_in_browser, open_url=open_url) if open_url else None
    back = f"http://127.0.0.1:{port}/{{issuer_hash}}/callback" if port else None
    app = OAuthApp("ivralo", store=_Store(mcp_login(home, url)), redirect_uri=back, authorization_handler=handler)
    return app.auth(url, user_id="local")


async def log_in(home: Path, url: str, open_url: Callable[[str], Awaitable[object]], port: int) -> None:
    try:
        await user_auth(home, url, open_url, port).authorize()
    except* PreRegistrationRequiredError:
        raise Problem("that server takes only clients that it knows: put a token in its entry's headers") from None
    except* (OAuthError, OSError, ValueError) as errors:
        cause = one_line(redact(str(sole(errors)).replace(url, "its url")), 400).rstrip(".")
        raise Problem(f"the login failed: {cause}. Check the server's url, and try again") from None
