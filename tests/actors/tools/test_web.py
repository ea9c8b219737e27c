import gzip
import re
import sys
import types

import pytest

from ivralo.actors import events as e
from ivralo.runtime.services import exchange, markup
from tests.support.calling import calls, one
from tests.support.loopback import HANG_UP, Served, redirect
from tests.support.outside import configure
from tests.support.scripted import call, scripted_session

ARTICLE = """<!doctype html><html><head><meta charset="iso-8859-1"><title>Retries</title><script>track()</script></head>
<body><nav><a href="/">Home</a> <a href="/pricing">Pricing</a></nav><article><h1>Trying again</h1>
<p>The café client tries a request again when the server is busy, and waits twice as long each time. It gives up after
five tries, and then raises the last error that it saw. Nothing that changes data is ever sent a second time.</p>
<p>All options are listed in <a href="../api?v=2&amp;lang=en">the reference</a>, together with their defaults.</p>
<pre><code>client = Client(retries=5)</code></pre></article></body></html>"""


def html(text, charset="utf-8"):
    return Served(text.encode(charset), headers={"content-type": "text/html"})


async def test_a_page_gives_its_main_text_and_its_links_can_be_followed(workspace, site):
    site.pages |= {"/docs/retries": html(ARTICLE, "latin-1"), "/api": "The reference"}
    link = f"{site.url}/api?v=2&lang=en"
    page, linked = await calls(
        workspace, call("web_fetch", url=f"{site.url}/docs/retries"), call("web_fetch", url=link)
    )
    assert page.text.startswith("Retries\n") and "café" in page.text and "Client(retries=5)" in page.text
    assert "Pricing" not in page.text and "track()" not in page.text
    assert re.fullmatch(r"\d+ characters", page.summary)
    assert linked.text == "The reference"


async def test_nothing_in_the_middle_of_a_page_is_lost_as_clutter(workspace, site):
    prose = "".join(f"<p>Rule {number} says to wait before a request is tried once more.</p>" for number in range(60))
    site.pages["/docs/a"] = html(
        f"<html><body><nav>Pricing</nav><main>{prose}<p>Set max_tries to the number of tries that you allow.</p>"
        "<ul><li><a href=b>Next</a><li><a href=c>Last</a></ul><aside>Never in production.</aside></main></body></html>"
    )
    text = (await one(workspace, "web_fetch", url=f"{site.url}/docs/a")).text
    assert [part for part in ("Never in production.", f"{site.url}/docs/b", "max_tries") if part not in text] == []
    assert text.count("Rule 7 ") == 1 and "Pricing" not in text


async def test_code_keeps_its_lines_and_a_base_address_counts():
    source = "<base href='https://a.test/b/'><a href=c>See\nthis</a><pre>if x:\n    <b>go</b>()</pre>"
    assert await markup.html_to_text(source) == "See this <https://a.test/b/c>\nif x:\n    go()"


async def test_an_index_keeps_its_links_and_no_workspace_file_stands_in_for_a_library(workspace, site, monkeypatch):
    (workspace / "trafilatura.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(workspace)
    site.pages["/"] = html("<html><body><ul><li><a href=a>First</a><li><a href=b>Second</a></ul></body></html>")
    assert (await one(workspace, "web_fetch", url=site.url)).text == f"First <{site.url}/a>\nSecond <{site.url}/b>"


async def test_a_long_page_comes_in_parts_that_fit_together_from_one_request(workspace, site):
    site.pages["/long"] = text = "".join(f"line {number}\n" for number in range(9000))

    def read_on(seen):
        more = re.search(r"offset=(\d+)\]$", seen.results[-1])
        return call("web_fetch", url=f"{site.url}/long", offset=more[1]) if more else "Done."

    async with scripted_session(workspace, {"Go": [call("web_fetch", url=f"{site.url}/long"), read_on]}) as session:
        await session.turn("Go")
    parts = [re.sub(r"\n\[.*\]$", "", ended.text) for ended in session.all(e.CallEnded)]
    assert len(parts) == 3 and "".join(parts) == text
    assert site.targets == ["/long"]


async def test_redirects_are_followed_and_named_and_carry_no_cookie(workspace, site):
    site.pages |= {"/old": Served("", 301, {"location": "new", "set-cookie": "id=1"})}
    site.pages["/new"] = Served(gzip.compress(b"Moved here"), headers={"content-encoding": "gzip"})
    assert (await one(workspace, "web_fetch", url=f"{site.url}/old")).text.endswith(f"{site.url}/new ]\nMoved here")
    assert "cookie" not in site.received[1].headers


def endless():
    while True:
        yield b"x" * 65536


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (lambda _: Served(endless()), "over the limit of 10 MB"),
        (lambda _: Served(gzip.compress(bytes(1 << 20)) * 2000, 200, {"content-encoding": "gzip"}), "10 MB"),
        (Served(gzip.compress(gzip.compress(b"x")), 200, {"content-encoding": "gzip, gzip"}), "malformed"),
        (Served(b"PAGEWORDS", 200, {"content-encoding": "gzip"}), "malformed"),
        (Served("PAGEWORDS", 200, {"content-length": "500"}), "cut off"),
        (HANG_UP, "cut off"),
        (redirect("/page"), "more than 10 times"),
        (redirect("file:///PAGEWORDS"), "after a redirect, only an address that starts with http"),
        (Served("PAGEWORDS", 404), "404 Not Found"),
        (Served("PAGEWORDS", 403), "blocked"),
        (Served(b"%PDF-1.7", 200, {"content-type": "application/pdf; PAGEWORDS"}), "only text can be read"),
        (Served(b"\0\1\2", 200, {"content-type": "application/octet-stream"}), "only text can be read"),
        ("", "holds no text"),
    ],
)
async def test_a_page_that_cannot_be_read_is_an_error_whose_summary_has_none_of_its_words(
    workspace, site, page, message
):
    site.pages["/page"] = page
    ended = await one(workspace, "web_fetch", url=f"{site.url}/page")
    assert ended.status != "ok" and message in ended.summary
    assert "pagewords" not in ended.summary.lower()


@pytest.mark.parametrize("charset", ["punycode", "zlib", "no-such", "undefined"])
async def test_a_charset_that_is_none_means_utf8(workspace, site, charset):
    site.pages["/"] = Served("café-au-lait", headers={"content-type": f"text/plain; charset={charset}"})
    assert (await one(workspace, "web_fetch", url=site.url)).text == "café-au-lait"


async def test_a_page_that_drips_is_given_up(workspace, site, monkeypatch):
    def drip():
        while not site.closing.wait(0.01):
            yield b"."

    monkeypatch.setattr(exchange, "MOST_SECONDS", 0.1)
    site.pages["/slow"] = lambda _: Served(drip())
    assert "no whole answer within" in (await one(workspace, "web_fetch", url=f"{site.url}/slow")).text


async def test_turning_html_into_text_has_a_time_limit(workspace, site, monkeypatch):
    monkeypatch.setattr(markup, "MOST_SECONDS", 0.01)
    site.pages["/"] = html(ARTICLE)
    assert "into text within" in (await one(workspace, "web_fetch", url=site.url)).text


@pytest.mark.parametrize(("offset", "message"), [(-1, "negative"), (99, "has 5 characters")])
async def test_a_wrong_offset(workspace, site, offset, message):
    site.pages["/"] = "short"
    assert message in (await one(workspace, "web_fetch", url=site.url, offset=offset)).text


async def test_search_asks_searxng_and_its_addresses_can_be_fetched(workspace, site):
    site.pages["/search"] = {"results": [{"title": "Trio", "url": f"{site.url}/trio", "content": "Friendly\nI/O"}]}
    site.pages["/trio"] = "Nurseries"
    found, page = await calls(workspace, call("web_search", query="a&b c"), call("web_fetch", url=f"{site.url}/trio"))
    assert (found.text, found.summary) == (f"Trio\n{site.url}/trio\nFriendly I/O", "1 result")
    assert site.received[0].query == {"q": "a&b c", "format": "json"}
    assert page.text == "Nurseries"


async def test_an_empty_search_says_so(workspace, site):
    ended = await one(workspace, "web_search", query="zzz")
    assert (ended.status, ended.text) == ("ok", "No results.")


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (Served("Forbidden", 403), "settings.yml"),
        (Served("Slow down", 429), "later"),
        (Served({"results": []}, 202), "later"),
        (Served("<html>Prove that you are human</html>"), "web.search_url"),
        ({"results": [], "unresponsive_engines": [["duckduckgo", "CAPTCHA"]]}, "CAPTCHA"),
    ],
)
async def test_a_blocked_search_is_never_an_empty_one(workspace, site, answer, advice):
    site.pages["/search"] = answer
    ended = await one(workspace, "web_search", query="trio")
    assert ended.status == "error" and "blocked" in ended.summary and advice in ended.text
    assert "no results" not in ended.text.lower()


async def test_a_wrong_search_url_is_named(workspace, home):
    configure(home, '[web]\nsearch_url = "searx"\n')
    assert "web.search_url in config.toml must be" in (await one(workspace, "web_search", query="trio")).text


@pytest.fixture
def keyless(monkeypatch):
    """Stands in for the whole search library, so that nothing can reach an engine."""
    library = types.SimpleNamespace(DDGSException=type("DDGSException", (Exception,), {}), outcome=None)

    def text(query, max_results):
        if isinstance(library.outcome, str):
            raise library.DDGSException(library.outcome)
        return library.outcome

    library.DDGS = lambda: types.SimpleNamespace(text=text)
    monkeypatch.setitem(sys.modules, "ddgs", library)
    monkeypatch.setitem(sys.modules, "ddgs.exceptions", library)
    return library


async def test_without_a_server_the_keyless_library_searches(workspace, keyless):
    keyless.outcome = [{"title": "Trio", "href": "https://trio.test/", "body": "Friendly"}]
    assert (await one(workspace, "web_search", query="trio")).text == "Trio\nhttps://trio.test/\nFriendly"


@pytest.mark.parametrize("outcome", ["No results found.", "202 Ratelimit", []])
async def test_the_keyless_library_cannot_tell_blocked_from_empty(workspace, keyless, outcome):
    keyless.outcome = outcome
    ended = await one(workspace, "web_search", query="trio")
    assert ended.status == "error" and "blocked" in ended.text and "no results" not in ended.text.lower()


@pytest.mark.parametrize(("query", "message"), [(" ", "empty"), ("x" * 3000, "2,000"), ("\ud800", "surrogate")])
async def test_a_bad_query_goes_nowhere(workspace, site, query, message):
    assert message in (await one(workspace, "web_search", query=query)).text
    assert not site.received
