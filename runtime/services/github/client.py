"""GitHub's REST API."""

import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2

from ivralo.runtime.backoff import retry_after
from ivralo.runtime.errors import Problem
from ivralo.runtime.services.account import MOST_WAIT, Account, Table
from ivralo.runtime.services.exchange import Response, configured, exchange, open_client, quoting
from ivralo.runtime.services.logins import Login

MOST_PAGES = 30
_PAGE = 100
_REPOSITORY = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)


class GitHub(Account):
    name = "GitHub"
    at_once = 1
    headers = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}  # noqa: RUF012

    async def new_token(self, secrets: dict[str, str]) -> str:
        token = (secrets.get("token") or os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not token:
            raise self.needs_login("there is no GitHub login")
        if not is_token(token):
            raise self.needs_login("the GitHub token holds characters that no token has")
        return token

    def pause_for(self, answer: Response) -> float | None:
        if answer.status not in (403, 429):
            return None
        if (seconds := retry_after(answer.headers)) is not None:
            return seconds
        reset = answer.headers.get("x-ratelimit-reset", "")
        if answer.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
            return max(0, float(reset) - time.time())
        return MOST_WAIT if answer.status == 429 or b"rate limit" in answer.body else None

    def explain(self, answer: Response) -> str:
        said = answer.table()
        advice = {
            403: ": the token lacks a permission. The user can give another with `ivralo login github`",
            404: ": it does not exist, or the token may not see it",
        }
        needed = answer.headers.get("x-accepted-github-permissions") if answer.status == 403 else None
        details = [said.get("message"), said.get("errors"), needed and f"It needs {needed}"]
        return quoting(
            f"GitHub answered {answer.status}{advice.get(answer.status, '')}", " ".join(map(str, filter(None, details)))
        )

    def url(self, path: str) -> str:
        return self._login.address + path

    async def search(self, query: str, wanted: int) -> tuple[list[Table], int | None]:
        """The first `wanted` issues and pull requests, or more, and how many there are: None if GitHub gave up."""
        items: list[Table] = []
        url: httpx2.URL | None = httpx2.URL(self.url("/search/issues"), params={"q": query, "per_page": _PAGE})
        facts: Table = {}
        while url and len(items) < wanted:
            page, facts, url = await self._page(url, "items")
            if not page:
                break
            items += page
        if facts.get("incomplete_results"):
            return items, None
        return items, max(facts.get("total_count") or 0, len(items))

    async def listing(self, path: str, key: str | None = None) -> tuple[list[Table], bool]:
        """Every page of a list, and whether that is all of it."""
        items: list[Table] = []
        url = httpx2.URL(self.url(path), params={"per_page": _PAGE})
        for _ in range(MOST_PAGES):
            page, _facts, following = await self._page(url, key)
            items += page
            if not following:
                return items, True
            url = following
        return items, False

    async def _page(self, url: httpx2.URL, key: str | None) -> tuple[list[Table], Table, httpx2.URL | None]:
        """Its items, the object around them, and the address of the next page."""
        answer = await self.get(str(url))
        facts = answer.table()
        if not isinstance(items := facts.get(key) if key and facts else answer.json(), list):
            raise self.not_the_api()
        following = answer.response.links.get("next")
        return items, facts, self.same_server(url, following["url"]) if following else None

    def repository(self, name: str) -> str:
        """`owner/name`, from that or from the repository's address on this GitHub."""
        host = re.escape(httpx2.URL(self._login.address).host.removeprefix("api."))
        plain = (
            re.sub(rf"^(\w+://)?([^@/]+@)?{host}(:\d+(?=/))?[:/]", "", name.strip()).rstrip("/").removesuffix(".git")
        )
        if not _REPOSITORY.fullmatch(plain):
            raise Problem("repo must be a GitHub repository, written as owner/name")
        return plain


def is_token(text: str) -> bool:
    return bool(re.fullmatch(r"[!-~]+", text))


def github_login(home: Path, api_url: str) -> Login:
    return Login(home, "github", str(configured(api_url, "github.api_url")).rstrip("/"))


async def owner_of(login: Login, token: str) -> str:
    """Tries a token before it is stored. Empty for one that is no person's, such as an app's."""
    async with open_client(httpx2.URL(login.address)) as client:
        headers = {**GitHub.headers, "authorization": f"Bearer {token}"}
        answer = await exchange(client, client.build_request("GET", f"{login.address}/user", headers=headers), "GitHub")
    if not (owner := answer.table().get("login", "")) and answer.status != 403:
        cause = "it is mistyped, expired or revoked" if answer.status == 401 else "check github.api_url"
        raise Problem(f"{login.address} answered {answer.status} to the token, so it was not stored: {cause}")
    return str(owner)


@asynccontextmanager
async def open_github(home: Path, api_url: str) -> AsyncIterator[GitHub]:
    login = github_login(home, api_url)
    async with open_client(httpx2.URL(login.address)) as client:
        yield GitHub(client, login)
