"""What the clients of an account share: the token, waiting out rate limits, and never sending twice."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import httpx2
import trio

from ivralo.runtime.backoff import Pause, delay
from ivralo.runtime.errors import Problem
from ivralo.runtime.services.exchange import Response, TooLarge, Unanswered, Unreached, exchange, quoting
from ivralo.runtime.services.logins import Login

Table = dict[str, Any]
Parameters = Mapping[str, str | int | Sequence[str]]

MOST_TRIES = 4
MOST_WAIT = 60


class Rejected(Problem):
    """The service understood the request and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Account:
    """One for each service and session, so that all its agents share the pace and the pauses."""

    name: ClassVar[str]
    at_once: ClassVar[int]
    headers: ClassVar[Mapping[str, str]] = {}

    def __init__(self, client: httpx2.AsyncClient, login: Login) -> None:
        self._client = client
        self._login = login
        self._token: str | None = None
        self._renewing = trio.Lock()
        self._slots = trio.CapacityLimiter(self.at_once)
        self._pause = Pause()

    async def new_token(self, secrets: dict[str, str]) -> str:
        raise NotImplementedError

    def pause_for(self, answer: Response) -> float | None:
        """The seconds to wait, if this answer is a rate limit; 0 if it does not say."""
        raise NotImplementedError

    def explain(self, answer: Response) -> str:
        raise NotImplementedError

    def needs_login(self, why: str) -> Problem:
        return Problem(f"{why}: the user must run `ivralo login {self._login.account}`")

    async def token(self, rejected: str | None = None) -> str:
        """The token to send. After a rejection the login is read anew, so a new one counts at once."""
        async with self._renewing:
            if self._token is None or self._token == rejected:
                self._token = None
                secrets = await trio.to_thread.run_sync(self._login.load, abandon_on_cancel=True)
                self._token = await self.new_token(secrets)
            return self._token

    async def get(self, url: str, parameters: Parameters | None = None, accept: str | None = None) -> Response:
        headers = {**self.headers, **({"accept": accept} if accept else {})}
        target = httpx2.URL(url).copy_merge_params(parameters) if parameters else httpx2.URL(url)
        for _ in range(MOST_TRIES):
            answer = await self._persist(self._client.build_request("GET", target, headers=headers))
            if not answer.response.has_redirect_location:
                return self._accepted(answer)
            target = self.same_server(target, answer.headers["location"])
        raise Problem(f"{self.name} kept redirecting the request")

    async def get_table(self, url: str, parameters: Parameters | None = None) -> Table:
        if not isinstance(found := (await self.get(url, parameters)).json(), dict):
            raise self.not_the_api()
        return found

    async def send(self, url: str, body: Table, parameters: Parameters | None = None) -> Table:
        """Post the body. It is tried again only after an answer which says that nothing was done."""
        headers = {**self.headers, "content-type": "application/json"}
        request = self._client.build_request("POST", url, params=parameters, content=json.dumps(body), headers=headers)
        answer = await self._persist(request)
        if answer.response.is_redirect:
            raise Problem(f"nothing was sent: {self.name} says that the target has moved. Look up its new name")
        if self._accepted(answer).body.strip() and not isinstance(answer.json(), dict):
            raise self._unknown("the answer was not a receipt")
        return answer.table()

    def same_server(self, asked: httpx2.URL, location: str) -> httpx2.URL:
        """An address that the service named, if the token may go there."""
        url = asked.join(location)
        if (url.scheme, url.host, url.port) != (asked.scheme, asked.host, asked.port):
            raise Problem(f"{self.name} pointed to another server, which is not given the token")
        return url

    def not_the_api(self) -> Problem:
        return Problem(f"the answer is not that of {self.name}'s API: check {self._login.account}.api_url")

    async def _persist(self, request: httpx2.Request) -> Response:
        token, renewed, tries = await self.token(), False, 0
        while True:
            tries += 1
            try:
                answer = await self._once(request, token)
            except (Unanswered, TooLarge) as failure:
                if request.method != "GET" and not isinstance(failure, Unreached):
                    raise self._unknown(failure) from None
                if tries > 1 or isinstance(failure, TooLarge):
                    raise
                continue
            if answer.status == 401:
                if renewed:
                    raise self.needs_login(f"the {self.name} login has expired or was revoked")
                token, renewed = await self.token(rejected=token), True
            elif (pause := self.pause_for(answer)) is not None:
                self._pause.extend(pause or delay(tries))
                if tries >= MOST_TRIES:
                    raise self._limited()
            elif answer.status < 500:
                return answer
            elif request.method != "GET":
                raise self._unknown(f"{self.name} answered {answer.status}")
            elif tries >= MOST_TRIES:
                return answer
            else:
                await trio.sleep(delay(tries))

    async def _once(self, request: httpx2.Request, token: str) -> Response:
        async with self._slots:
            await self._pause.wait(self._refuse_long_wait)
            request.headers["authorization"] = f"Bearer {token}"
            return await exchange(self._client, request, self.name)

    def _accepted(self, answer: Response) -> Response:
        if not answer.response.is_success:
            self._token = None  # The cure may be a login with more rights.
            raise Rejected(self.explain(answer), answer.status)
        return answer

    def _refuse_long_wait(self, seconds: float) -> None:
        if seconds > MOST_WAIT:
            raise self._limited()

    def _limited(self) -> Problem:
        minutes = max(1, round(self._pause.remaining / 60))
        return Problem(f"{self.name}'s rate limit is reached, and nothing was done. Try again in {minutes} min")

    def _unknown(self, cause: object) -> Problem:
        advice = "Do not send it again: look whether it arrived, and tell the user"
        return Problem(quoting(f"it is unknown whether {self.name} carried this out. {advice}", cause))
