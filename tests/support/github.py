"""GitHub on loopback. Each request and each reply is checked against GitHub's description of its API."""

import re
from urllib.parse import urlencode

from tests.support.contracts import github_description
from tests.support.loopback import Served, Site

TOKEN = "github-test-token"
MOST_IN_A_PAGE = 40


def issue(number, title, body="", **more):
    return {
        "number": number,
        "title": title,
        "body": body,
        "state": "open",
        "user": {"login": "ann"},
        "repository_url": "https://api.github.test/repos/acme/jobs",
        "html_url": f"https://github.test/acme/jobs/issues/{number}",
    } | more


class FakeGitHub(Site):
    """It has one repository, acme/jobs. `facts` maps a path within that to what is told of it."""

    def __init__(self):
        super().__init__()
        self.description, self.token, self.facts, self.found, self.diff = github_description(), TOKEN, {}, [], ""

    @property
    def settings(self):
        return f'[github]\napi_url = "{self.url}"\n'

    @property
    def posted(self):
        return [(request.path, request.json) for request in self.received if request.method == "POST"]

    def answer(self, request):
        self.description.check_request(request)
        assert request.headers["user-agent"] and request.headers["x-github-api-version"]
        if request.headers["authorization"] != f"Bearer {self.token}":
            return Served({"message": "Bad credentials"}, 401)
        if request.path == "/user":
            return self._reply(request, {"login": "ann"})
        if request.path == "/search/issues":
            items, link = self._page(request, self.found)
            return self._reply(request, {"total_count": len(self.found), "items": items}, headers=link)
        if not request.path.startswith("/repos/acme/jobs/"):
            return self._reply(request, {"message": "Not Found"}, 404)
        if request.method == "POST":
            return self._reply(request, {"html_url": "https://github.test/acme/jobs/issues/99"}, 201)
        return self._read(request, request.path.removeprefix("/repos/acme/jobs"))

    def _read(self, request, path):
        if request.headers["accept"] == "application/vnd.github.diff":
            return self.diff
        empty = [] if re.search(r"/(comments|reviews|files)$", path) else {} if path.startswith("/commits/") else None
        if (facts := self.facts.get(path, empty)) is None:
            return self._reply(request, {"message": "Not Found"}, 404)
        if isinstance(facts, Served):
            return facts
        if not isinstance(facts, list):
            return self._reply(request, facts)
        items, link = self._page(request, facts)
        return self._reply(request, items, headers=link)

    def _page(self, request, items):
        page = int(request.query.get("page", 1))
        rest = items[(page - 1) * MOST_IN_A_PAGE :]
        following = f"{self.url}{request.path}?{urlencode(request.query | {'page': page + 1})}"
        return rest[:MOST_IN_A_PAGE], {"link": f'<{following}>; rel="next"'} if rest[MOST_IN_A_PAGE:] else {}

    def _reply(self, request, facts, status=200, headers=None):
        return Served(self.description.reply(request, status, facts), status, headers or {})
