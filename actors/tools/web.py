"""Searching and reading the web."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.policy.taint import without_echoes
from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool
from ivralo.actors.tools.outside import check_search, in_parts, kept_texts
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import count, fitting, one_line

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent


@frozen
class WebSearch(Tool):
    """Search the web."""

    name = "web_search"
    grants = frozenset({"web.read"})
    effect = Effect.SEARCH
    reads = "web"

    query: str

    def subject(self) -> str:
        return self.query

    async def intent(self, agent: Agent) -> Intent:
        check_search(self.query)
        if not self.query.strip():
            raise Problem("query is empty")
        return Intent(self.query)

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.runtime.services.web.searching import search

        hits = await search(self.query, agent.world.settings.web.search_url)
        entries = [
            f"{one_line(hit.title)}\n{one_line(hit.address, 1000)}\n{one_line(hit.excerpt, 300)}\n" for hit in hits
        ]
        shown = fitting(entries, agent.max_chars) or entries[:1]
        text = "\n".join(shown).rstrip()
        return Outcome(text or "No results.", count(len(shown), "result"), outside=without_echoes(text, self.query))


@frozen(slots=False)
class WebFetch(Tool):
    """Read a web page as text."""

    name = "web_fetch"
    grants = frozenset({"web.read"})
    effect = Effect.FETCH
    reads = "web"

    url: str
    offset: int = 0

    @property
    def address(self) -> str:
        """What a server gets to see of it."""
        return self.url.strip().partition("#")[0]

    def subject(self) -> str:
        return self.url + (f" from {self.offset}" if self.offset else "")

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.runtime.services.web.address_guard import check_address

        check_address(self.address, agent.world.settings.web.allow_hosts)
        if self.offset and (text := (await kept_texts(agent)).get(self.address)):
            # Held on to, so that a call which was admitted as making no request cannot come to make one.
            vars(self)["text"] = text
            return Intent()
        return Intent(address=self.address)

    async def run(self, agent: Agent) -> Outcome:
        return await in_parts(agent, self.address, self.offset, lambda: self._load(agent))

    async def _load(self, agent: Agent) -> str:
        from ivralo.runtime.services.web.fetching import fetch

        if text := vars(self).get("text"):
            return str(text)
        page = await fetch(self.address, agent.world.settings.web.allow_hosts)
        return f"[Redirected to {page.moved_to} ]\n{page.text}" if page.moved_to else page.text
