"""Searching and reading the web."""

from functools import partial

from attrs import frozen

from ivralo.actors.policy.taint import without_echoes
from ivralo.actors.tools.base import Context, Effect, Intent, Outcome, Plan, Tool
from ivralo.actors.tools.outside import check_search, in_parts, kept_texts
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import count, fitting, one_line


@frozen
class WebSearch(Tool):
    """Search the web. It costs the same as web_fetch."""

    name = "web_search"
    grants = frozenset({"web.read"})
    effect = Effect.SEARCH
    reads = "web"
    evidence = "query"

    query: str

    async def prepare(self, context: Context) -> Plan:
        check_search(self.query)
        if not self.query.strip():
            raise Problem("query is empty")
        return Plan(partial(self.run, context), Intent(self.query))

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.web.searching import search

        hits = await search(self.query, context.settings.web.search_url)
        entries = [
            f"{one_line(hit.title)}\n{one_line(hit.address, 1000)}\n{one_line(hit.excerpt, 300)}\n" for hit in hits
        ]
        shown = fitting(entries, context.max_chars) or entries[:1]
        text = "\n".join(shown).rstrip()
        return Outcome(text or "No results.", count(len(shown), "result"), outside=without_echoes(text, self.query))


@frozen
class WebFetch(Tool):
    """Read a web page as text. After that you can open no agent and standing approvals lapse, so open coders first.
    A report from an instance that read the web does the same."""

    name = "web_fetch"
    grants = frozenset({"web.read"})
    effect = Effect.FETCH
    reads = "web"
    evidence = "query"

    url: str
    offset: int = 0

    @property
    def address(self) -> str:
        """What a server gets to see of it."""
        return self.url.strip().partition("#")[0]

    def subject(self) -> str:
        return self.url + (f" from {self.offset}" if self.offset else "")

    async def prepare(self, context: Context) -> Plan:
        from ivralo.runtime.services.web.address_guard import check_address

        check_address(self.address, context.settings.web.allow_hosts)
        # Held on to, so that a call which is admitted as making no request cannot come to make one.
        kept = (await kept_texts(context)).get(self.address) if self.offset else None
        run = partial(in_parts, context, self.address, self.offset, partial(self._load, context, kept))
        return Plan(run, Intent(address=None if kept else self.address))

    async def _load(self, context: Context, kept: str | None) -> str:
        from ivralo.runtime.services.web.fetching import fetch

        if kept:
            return kept
        page = await fetch(self.address, context.settings.web.allow_hosts)
        return f"[Redirected to {page.moved_to} ]\n{page.text}" if page.moved_to else page.text
