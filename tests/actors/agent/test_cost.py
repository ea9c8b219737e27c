"""What a turn costs, and the cap on it."""

import json
import os

import pytest
import trio

from ivralo.actors import events as e
from ivralo.runtime.models.messages import Transient, Usage
from tests.support.families import KEY, Anthropic
from tests.support.scripted import ScriptedModel, call, open_instance, scripted_session
from tests.support.server import run_ivralo, serve
from tests.support.terminal import CTRL_T, open_terminal

DOLLAR_A_REQUEST = '[prices."scripted:test"]\ninput = 5000\noutput = 50_000\n'
_patterns = iter(range(10**6))


def search(seen):
    return call("search_files", pattern=f"word{next(_patterns)}")


async def test_a_tree_passes_its_cap_only_by_requests_in_flight_and_summaries(workspace, home):
    (home / "config.toml").write_text(
        DOLLAR_A_REQUEST + "[limits]\nmax_cost = 4\nmax_streams = 2\nmax_instances = 20\n"
    )
    script = {"Begin": [[open_instance("Dig") for _ in range(20)]], "Dig": [search], "Stop here": ["So far."]}
    async with scripted_session(workspace, script) as session:
        ended = await session.turn("Begin")
    working = [seen for seen in session.model.seen if seen.request.may_call]
    assert (ended.status, ended.reason) == ("limit", "this turn has reached limits.max_cost = 4")
    assert 4 <= len(working) <= 5 and ended.summary.cost.total == len(session.model.seen) <= 2 * len(working)
    assert {report.status for report in session.all(e.Reported)} == {"limit"}


async def test_the_user_is_asked_once_for_the_whole_tree_and_again_after_as_much_more(workspace, home):
    (home / "config.toml").write_text(DOLLAR_A_REQUEST)
    script = {"Begin": [[open_instance("Dig") for _ in range(3)]], "Dig": [search], "Stop here": ["So far."]}
    keys = ["y", "n"]
    async with scripted_session(workspace, script, answers=lambda _: keys.pop(0), max_cost=6) as session:
        ended = await session.turn("Begin")
    assert [question.kind for question in session.asked] == ["cost", "cost"]
    assert ended.status == "limit" and "the user said no" in ended.reason and ended.summary.cost.dollars >= 12


async def test_broken_and_stopped_streams_are_paid_for(workspace, home, autojump_clock):
    (home / "config.toml").write_text(DOLLAR_A_REQUEST)

    class Breaking(ScriptedModel):
        async def complete(self, request, on_text, on_aside=None):
            on_aside(Usage(200, 0))
            if not session.all(e.Retrying):
                raise Transient("broke")
            session.interrupt()
            await trio.sleep_forever()

    async with scripted_session(workspace, Breaking({})) as session:
        ended = await session.turn("Begin")
    assert (ended.status, ended.summary.cost.total) == ("stopped", 2)


def test_the_table_prices_cached_input_and_every_screen_shows_the_cost(workspace, home, monkeypatch):
    monkeypatch.setenv("IVRALO_API_KEY", KEY)
    steps = ["Hello.", [open_instance("Look")], "Seen.", "Done."]
    with Anthropic(lambda *_: steps.pop(0)) as server:
        server.configure(home)
        result = json.loads(run_ivralo("ask", "--json", "Hi", cwd=workspace).stdout.splitlines()[-1])
        assert result["cost"] == pytest.approx((100 * 2 + 900 * 0.1 + 50 * 10) / 1e6)
        with open_terminal(workspace, "--continue", size=(110, 40)) as terminal:
            terminal.turn("/effort high", "The effort is high")
            terminal.turn("Go", "Done.")
            terminal.see(
                "done · 0 calls · 1,050 tokens · $0.0008", "3,150 tokens · $0.0024", "5-6 · $0.0032", "● reasoned"
            )
            terminal.turn("/cost", "Incident Investigator instance 1: $0.0008 · 1,000 in (90% cached) · 50 out")
            terminal.press(CTRL_T)
            terminal.see("tokens     cost", "1,050  $0.0008")
    assert "1,050 tokens · $0.0008 ·" in json.dumps(server.bodies[-1], ensure_ascii=False)
    assert server.bodies[-1]["output_config"] == {"effort": "high"}


@pytest.mark.parametrize(
    ("settings", "flags", "named"),
    [
        ("", ["--max-cost", "5"], '[prices."chat:scripted"]'),
        ("", ["--max-cost", "nan"], "above 0"),
        ("[limits]\nmax_cost = 0", [], "max_cost"),
        ('[prices."chat:scripted"]\ninput = 1', [], "output is missing"),
        ('[prices."chat:scripted"]\ninput = -1\noutput = 1', [], "from 0 up"),
        ("[prices.scripted]\ninput = 1\noutput = 1", [], "names no provider"),
        ('effort = "hihg"', [], "low, medium, high"),
    ],
)
def test_a_wrong_cap_price_or_effort_is_a_usage_error(workspace, settings, flags, named):
    with serve({}, settings):
        done = run_ivralo("ask", "Go", *flags, cwd=workspace)
    assert done.returncode == 2 and named in done.stderr


def test_a_plain_run_imports_neither_prices_nor_images(workspace):
    with serve({"Begin": [call("read_file", path="README.md"), "Done."]}):
        done = run_ivralo("ask", "Begin @README.md", cwd=workspace, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "cost unknown" in done.stderr and " PIL" not in done.stderr and "genai_prices" not in done.stderr


async def test_a_specialist_s_effort_beats_the_session_s(workspace, home):
    (home / "specialists").mkdir()
    (home / "specialists/quick.md").write_text("---\ndescription: Quick\neffort: Low\n---\nHurry.")
    script = {"Begin": [open_instance("Look", "quick"), "Done."], "Look": ["Seen."]}
    async with scripted_session(workspace, script, effort="high") as session:
        await session.turn("Begin")
    assert [seen.request.effort for seen in session.model.seen] == ["high", "low", "high"]
