"""What Gmail, Calendar and Drive share: the login, its refresh, errors and paging."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2

from ivralo.runtime.backoff import retry_after
from ivralo.runtime.errors import Problem
from ivralo.runtime.services.account import Account, Parameters, Table
from ivralo.runtime.services.exchange import Response, configured, exchange, open_client, quoting
from ivralo.runtime.services.logins import Login

GOOGLE = "https://www.googleapis.com"
MOST_PAGES = 50


class Google(Account):
    name = "Google"
    at_once = 5

    def url(self, path: str, host: str = "www.googleapis.com") -> str:
        return endpoint(self._login, host, path)

    async def new_token(self, secrets: dict[str, str]) -> str:
        form = {key: secrets.get(key) for key in ("client_id", "client_secret", "refresh_token")}
        if not all(form.values()):
            raise self.needs_login("there is no Google login")
        form["grant_type"] = "refresh_token"
        request = self._client.build_request("POST", token_endpoint(self._login), data=form)
        answer = await exchange(self._client, request, self.name)
        if answer.status in (400, 401):
            raise self.needs_login("the Google login has expired or was revoked")
        if not isinstance(token := answer.table().get("access_token"), str):
            raise Problem(f"Google answered {answer.status} when asked to refresh the login: try again later")
        return token

    def pause_for(self, answer: Response) -> float | None:
        if answer.status == 429 or (answer.status == 403 and b"ratelimitexceeded" in answer.body.lower()):
            return retry_after(answer.headers) or 0
        return None

    def explain(self, answer: Response) -> str:
        error, advice = answer.table().get("error"), ""
        if answer.status == 403 and re.search(rb"insufficientPermissions|SCOPE_INSUFFICIENT", answer.body):
            advice = ": the login does not allow this. The user must run `ivralo login google` and tick every box"
        elif answer.status == 403 and re.search(rb"accessNotConfigured|SERVICE_DISABLED", answer.body):
            advice = ": the user must enable this API in the Cloud project of their OAuth client"
        elif answer.status == 404:
            advice = ": nothing has that id. Take it from a search"
        said = error.get("message") if isinstance(error, dict) else error
        return quoting(f"Google answered {answer.status}{advice}", said)

    async def listing(self, url: str, parameters: Parameters, key: str, wanted: int) -> tuple[list[Table], bool, bool]:
        """The first `wanted` items, whether more may follow, and whether Google searched everything.

        A page can be empty and yet not the last.
        """
        items: list[Table] = []
        complete = True
        for _ in range(MOST_PAGES):
            page = await self.get_table(url, parameters)
            items += page.get(key) or ()
            complete = complete and not page.get("incompleteSearch")
            if len(items) > wanted or not (token := page.get("nextPageToken")):
                return items[:wanted], len(items) > wanted, complete
            parameters = {**parameters, "pageToken": token}
        raise Problem(f"Google's list went on for over {MOST_PAGES} pages: narrow the search")


def check_id(text: str) -> str:
    """An id goes into a path, and must stay one step of it."""
    if not re.fullmatch(r"[\w-]{1,200}", text := text.strip(), re.ASCII):
        raise Problem("that is no id: give one as a search showed it")
    return text


def endpoint(login: Login, host: str, path: str) -> str:
    return (f"https://{host}" if login.address == GOOGLE else login.address) + path


def token_endpoint(login: Login) -> str:
    return endpoint(login, "oauth2.googleapis.com", "/token")


def google_login(home: Path, api_url: str | None) -> Login:
    return Login(home, "google", str(configured(api_url or GOOGLE, "google.api_url")).rstrip("/"))


@asynccontextmanager
async def open_google(home: Path, api_url: str | None) -> AsyncIterator[Google]:
    login = google_login(home, api_url)
    async with open_client(httpx2.URL(login.address)) as client:
        yield Google(client, login)
