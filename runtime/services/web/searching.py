"""Searching the web. An engine that turned the request away is an error, never an empty list."""

import trio
from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.services.exchange import MOST_SECONDS, configured, exchange, open_client, quoting

MOST_HITS = 10
_USE_YOUR_OWN = "Try again later, or the user can set search_url under [web] to a SearXNG server"


@frozen
class Hit:
    title: str
    address: str
    excerpt: str


async def search(query: str, server: str | None) -> list[Hit]:
    if server:
        return await _searxng(query, server)
    with trio.move_on_after(MOST_SECONDS):
        return await trio.to_thread.run_sync(_keyless, query, abandon_on_cancel=True)
    raise Problem(f"the search engines gave no answer within {MOST_SECONDS} s. {_USE_YOUR_OWN}")


async def _searxng(query: str, server: str) -> list[Hit]:
    url = configured(server, "web.search_url")
    url = url.copy_with(path=url.path.rstrip("/").removesuffix("/search") + "/search")
    async with open_client(url) as client:
        request = client.build_request("GET", url, params={"q": query, "format": "json"})
        answer = await exchange(client, request, "the server at web.search_url")
    if answer.status == 403:
        raise Problem("the search was blocked (403): add json to search.formats in the SearXNG server's settings.yml")
    if answer.status in (202, 429):
        raise Problem(f"the search was blocked ({answer.status}): the server limits requests. Try again later")
    found = answer.table()
    if answer.status != 200 or not isinstance(results := found.get("results"), list):
        raise Problem(
            f"the search was blocked or went astray: the server answered {answer.status} with no JSON results. "
            "Check that web.search_url is the address of a SearXNG server"
        )
    hits = [
        Hit(str(one.get("title") or ""), str(one["url"]), str(one.get("content") or ""))
        for one in results
        if isinstance(one, dict) and one.get("url")
    ]
    if not hits and (silent := found.get("unresponsive_engines")):
        raise Problem(quoting("the search was blocked: engines turned the server away. Try again later", silent))
    return hits[:MOST_HITS]


def _keyless(query: str) -> list[Hit]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        found, cause = DDGS().text(query, max_results=MOST_HITS), ""
    except DDGSException as error:
        found, cause = [], str(error)
    if not found:
        # The library calls it "no results" also when every engine answered with a challenge, so that is not passed on.
        cause = "" if "no results" in cause.lower() else cause
        raise Problem(quoting(f"no engine gave an answer, so the search was probably blocked. {_USE_YOUR_OWN}", cause))
    return [Hit(one.get("title", ""), one.get("href", ""), one.get("body", "")) for one in found]
