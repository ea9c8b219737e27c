"""A confined command reaches a host only through ivralo's proxy. A server on loopback plays the user's own proxy."""

import re
import sys

import pytest

from ivralo.actors import events as e
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.worker import proxy
from tests.support.coding import coder
from tests.support.commands import PYTHON, command
from tests.support.loopback import Site
from tests.support.scripted import last_result, scripted_session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


def page_server():
    return Site(dict.fromkeys(("/", "/a", "/b"), "the page"))


@pytest.fixture
def outside(monkeypatch):
    async def addresses(host, may_be_private):
        if host.name.endswith(".test"):
            raise OSError("only the proxy knows it")
        return await real(host, may_be_private)

    real = proxy._addresses
    monkeypatch.setattr(proxy, "_addresses", addresses)
    with page_server() as server:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{server.server_port}")
        yield server


def get(url):
    return command(f"{PYTHON} -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())' {url}")


async def run(workspace, steps, key="y"):
    script = {"Begin": [coder(), last_result], "Code": [*steps, "Done."]}
    async with scripted_session(workspace, script, answers=lambda one: key if one.kind == "host" else "w") as session:
        await session.turn("Begin")
    results = [one.text for one in session.all(e.CallEnded) if one.run == session.run_of(1)]
    return session, results, [question for question in session.asked if question.kind == "host"]


async def test_a_plain_yes_reaches_the_host_and_counts_as_the_web(workspace, outside):
    session, results, (question,) = await run(workspace, [get("http://index.test/a"), get("http://index.test/b")])
    assert "index.test" in question.title and set(question.keys) == {"y", "n", "p"} and "web" in question.warnings[0]
    assert all("the page" in result for result in results) and outside.targets[0] == "http://index.test/a"
    assert "Reached: index.test\n" in session.report(1).text and "web" in session.main.record.taint
    assert "the user is asked" in session.model.requests("Code")[0].said


async def test_a_no_shows_in_the_result(workspace, outside):
    session, (result,), _ = await run(workspace, [get("http://index.test/")], "n")
    assert "reach index.test: the user said no" in result and not outside.targets and not session.report(1).taint


async def test_after_a_no_the_result_says_how_to_go_on_offline(workspace, outside):
    line = f'test "$UV_OFFLINE" || {get("http://index.test/").parsed_arguments()["command"]}'

    def as_told(seen):
        return command(f"{re.search('begin with: (.*)]', last_result(seen))[1]} {line}")

    _, (refused, again), _ = await run(workspace, [command(line), as_told], "n")
    assert "code 1" in refused and "code 0" in again and "caches" not in again


async def test_a_host_that_is_trusted_for_the_project_asks_no_more(workspace, outside):
    await run(workspace, [get("http://index.test/")], "p")
    session, (result,), asked = await run(workspace, [get("http://index.test/")], "n")
    assert "the page" in result and not asked and not session.report(1).taint


async def test_a_listed_port_is_forwarded_until_the_run_reads_the_web(workspace, home, outside):
    with page_server() as listed, page_server() as other:
        (home / "config.toml").write_text(f'[sandbox]\nallow_hosts = ["localhost:{listed.server_port}"]\n')
        near, unlisted = (f"http://localhost:{one.server_port}/" for one in (listed, other))
        proxied = command(f"no_proxy= NO_PROXY= {get(unlisted).parsed_arguments()['command']}")
        steps = [get(near), get(unlisted), proxied, get("http://index.test/"), get(near)]
        _, results, asked = await run(workspace, steps)
    assert ["the page" in result for result in results] == [True, False, False, True, False] and len(asked) == 1
    assert "needs an entry" in results[2] and "lapsed" in results[4] and (listed.targets, other.targets) == (["/"], [])


async def test_a_malformed_host_names_the_forms(workspace, home):
    (home / "config.toml").write_text('[sandbox]\nallow_hosts = ["https://index.test/simple"]\n')
    with pytest.raises(UsageProblem, match=r"write NAME, \*.NAME or NAME:PORT"):
        await run(workspace, [])


async def test_the_mark_goes_up_with_a_patch_whose_report_nobody_read(workspace, outside):
    async def once_landed(seen):
        await session.until(lambda: session.all(e.Landed))
        return "Done."

    script = {
        "Inner": [get("http://index.test/"), command("touch page"), "Done."],
        "Begin": [coder(), "Done."],
        "Code": [coder("Inner", wait=False), once_landed],
    }
    async with scripted_session(workspace, script, answers="y", allow=["edit_file"]) as session:
        await session.turn("Begin")
    assert session.asked[-1].kind == "patch" and "web" in session.report(1).taint
