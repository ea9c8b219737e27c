import json
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trio

from ivralo.actors import events as e
from tests.support.extensions import SERVER, Ledger, declare, markdown, notices, plain_server
from tests.support.repository import write_files
from tests.support.scripted import call, last_result, open_instance, scripted_session


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


def notes(tool, **arguments):
    return call(f"mcp__notes__{tool}", **arguments)


def results(session):
    return {ended.tool.removeprefix("mcp__notes__"): ended for ended in session.all(e.CallEnded)}


def served(seen):
    return {name.removeprefix("mcp__notes__") for name in seen.tools if name.startswith("mcp__")}


async def test_a_server_s_tools_are_asked_for_and_get_only_the_variables_named(workspace, home, ledger, monkeypatch):
    for name in ("IVRALO_API_KEY", "OPENAI_API_KEY", "GITHUB_TOKEN", "NOTES_KEY"):
        monkeypatch.setenv(name, f"value of {name}")
    variables = {"KEY": "${NOTES_KEY}", "MODE": "${UNSET:-plain}", "PORT": 80, "ROOT": "${workspaceFolder}"}
    declare(home / "mcp.json", notes=ledger.entry(env=variables, disabledTools=["crash"]))

    def oddly_named(seen):
        return [call(name) for name in seen.tools if re.search("_[0-9a-f]{8}$", name)]

    steps = [notes("add_note", text="milk"), notes("add_note", text="no"), notes("read_notes"), notes("about_me")]
    script = {"Begin": [*steps, oddly_named, notes("add_note"), "Done."]}
    async with scripted_session(workspace, script, answers=lambda q: "n" if '"no"' in q.detail else "y") as session:
        await session.turn("Begin")
    _, refused, read, about, *odd, invalid = session.all(e.CallEnded)

    assert {question.kind for question in session.asked} == {"mcp"}
    assert '"text": "milk"' in session.asked[0].detail
    assert (refused.status, read.text) == ("refused", "notes: ['milk']")
    assert invalid.status == "error" and "text" in invalid.text
    facts = json.loads(about.text)
    assert [value for value in facts["variables"].values() if "value of" in value] == ["value of NOTES_KEY"]
    assert facts["variables"].items() >= {"MODE": "plain", "PORT": "80", "ROOT": str(workspace)}.items()
    assert facts["folder"] == str(home / "mcp")
    picture, flood = sorted((ended.text for ended in odd), key=len)
    assert picture.startswith("[not shown: image 1 of the result is a broken image")
    assert len(flood) < 31_000 and "characters left out" in flood
    first = session.model.seen[0]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in first.tools)
    assert len(served(first)) == 9 and "crash" not in served(first)


async def test_twenty_instances_share_one_process_and_carry_only_read_only_tools(workspace, home, ledger):
    declare(home / "mcp.json", notes=ledger.entry(openWorld=False))
    (home / "config.toml").write_text("[limits]\nmax_instances = 30\n")
    specialists = {
        "clerk.md": markdown("tools: mcp__notes"),
        "narrow.md": markdown("tools: mcp__notes__read_notes"),
        "careful.md": markdown("tools: mcp__notes__*\ndisallowedTools: mcp__notes__crash"),
    }
    write_files(home / "specialists", specialists)
    members = [call("delegate", member=name, task=f"Be {name}") for name in ("narrow", "careful")]
    script = {
        "Begin": [[open_instance("Look", "clerk")] * 20, members, notes("start_daemon"), "Done."],
        "Look": [[notes("read_notes"), notes("add_note", text="x")], "Seen."],
        "Be narrow": [[notes("add_note", text="x"), open_instance("Below", "clerk")], "Tried."],
        "Below": [notes("about_me"), last_result],
        "Be careful": [call("ask_member", member="clerk", question="Which?"), "Asked."],
        "Which?": ["These."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
        assert len(ledger.started) == len(ledger.alive) == 2, "the server and the daemon that it started"
    assert ledger.alive == []

    def statuses(tool):
        return [ended.status for ended in session.all(e.CallEnded) if ended.tool == f"mcp__notes__{tool}"]

    def offered(marker):
        return served(session.model.requests(marker)[0])

    assert statuses("read_notes") == ["ok"] * 20
    assert statuses("add_note") + statuses("about_me") == ["refused"] * 22
    assert offered("Look") == offered("Which?") == {"read_notes", "about_me"}
    assert offered("Be narrow") == offered("Below") == {"read_notes"}
    assert offered("Be careful") == offered("Begin") - {"crash"}


async def test_parallel_coders_carry_only_read_only_tools_and_their_calls_ask(workspace, home):
    declare(home / "mcp.json", notes=plain_server())
    write_files(home / "specialists", {"code-engineer.md": markdown("tools: Read, Edit, mcp__notes")})
    script = {
        "Begin": [[call("delegate", member="code-engineer", task="Job")] * 2, "Done."],
        "Job": [notes("look"), notes("add"), "Tried."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    ended = sorted((one.tool, one.status) for one in session.all(e.CallEnded) if one.tool != "delegate")
    assert ended == [("mcp__notes__add", "refused")] * 2 + [("mcp__notes__look", "ok")] * 2
    assert served(session.model.requests("Job")[0]) == {"look"}
    assert sorted(question.heading[:21] for question in session.asked) == [f"Code Engineer coder {n}" for n in "12"]


@pytest.mark.parametrize("edition", ["old", "new"])
async def test_a_server_that_knows_one_edition_of_the_protocol_works(workspace, home, edition):
    declare(home / "mcp.json", notes=plain_server(edition, includeTools=["add"]))
    async with scripted_session(workspace, {"Begin": [notes("add"), last_result]}, answers="y") as session:
        assert (await session.turn("Begin")).answer == "served"
    assert served(session.model.seen[0]) == {"add"} and notices(session) == ""


async def test_a_tool_that_says_it_reaches_the_outside_counts_as_the_web(workspace, home):
    declare(home / "mcp.json", notes=plain_server(openWorld=False))
    script = {"Begin": [notes("add"), open_instance("Job"), notes("browse"), open_instance("Job"), last_result]}
    async with scripted_session(workspace, script | {"Job": ["Ran."]}, answers="y") as session:
        assert "has read the web" in (await session.turn("Begin")).answer
    assert [ended.status for ended in session.all(e.CallEnded)] == ["ok", "ok", "ok", "refused"]


async def test_a_call_that_hangs_is_given_up(workspace, home, ledger):
    declare(home / "mcp.json", notes=ledger.entry(tool_timeout_sec=0.2))
    async with scripted_session(workspace, {"Begin": [notes("hang"), last_result]}, answers="y") as session:
        assert "notes gave no answer in 0.2 s" in (await session.turn("Begin")).answer


async def test_a_server_that_crashes_is_named_and_started_again(workspace, home, ledger):
    declare(home / "mcp.json", notes=ledger.entry())
    script = {"Begin": [notes("start_daemon"), notes("crash"), notes("read_notes"), "Done."]}
    async with scripted_session(workspace, script, answers="y") as session:
        assert (await session.turn("Begin")).answer == "Done."
        assert ledger.alive == ledger.started[2:] and len(ledger.alive) == 1
    ended = results(session)
    assert "notes went away" in ended["crash"].text and "out of paper" in ended["crash"].text
    assert ended["read_notes"].status == "ok"
    assert notices(session).count("MCP server notes went away") == 1


async def test_servers_that_do_not_start_are_named_and_the_session_goes_on(workspace, home, ledger):
    class Unwelcoming(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

        def log_message(self, *arguments):
            pass

    with socket.socket() as closed, HTTPServer(("127.0.0.1", 0), Unwelcoming) as locked:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=locked.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{locked.server_port}/mcp"
        declare(
            home / "mcp.json",
            missing={"command": "no-such-program"},
            dying={"command": "sh", "args": ["-c", "echo bad licence >&2; exit 1"]},
            mute={"command": "sh", "args": ["-c", f"echo $$ >> {ledger.path}; sleep 600"], "startup_timeout_sec": 1},
            keyless={"command": "sh", "env": {"KEY": "${NOTES_KEY}"}},
            down={"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"},
            locked={"url": url},
            bent={"url": url, "headers": {"Authorization": "secret\nX-Other: 1"}},
            file={"url": "file:///notes"},
        )
        async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
            assert (await session.turn("Begin")).answer == "Done."
            assert ledger.alive == []
        locked.shutdown()
    said = dict(re.findall(r"MCP server (\w+) did not start: (.*)", notices(session)))
    reasons = {
        "missing": "No such file or directory: 'no-such-program'",
        "dying": "bad licence",
        "mute": "no answer in 1 s",
        "keyless": "needs the variable NOTES_KEY",
        "down": "ConnectError",
        "locked": "HTTP 401",
        "bent": "line break",
        "file": "must start with https://",
    }
    assert {name: reason for name, reason in reasons.items() if reason in said[name]} == reasons, said
    assert "secret" not in notices(session)
    assert not any(grant.startswith("mcp.") for grant in session.main.grants)


@pytest.mark.parametrize("transport, kind, path", [("streamable-http", "http", "mcp"), ("sse", "sse", "sse")])
async def test_a_server_over_http_gets_its_headers(workspace, home, ledger, monkeypatch, transport, kind, path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    monkeypatch.setenv("NOTES_KEY", "sesame")
    entry = {"type": kind, "url": f"http://127.0.0.1:{port}/{path}", "headers": {"X-Key": "Bearer ${NOTES_KEY}"}}
    declare(home / "mcp.json", notes=entry)
    with subprocess.Popen([sys.executable, SERVER, ledger.path, transport, str(port)]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                await trio.sleep(0.05)
            script = {"Begin": [notes("about_me"), notes("crash"), notes("read_notes"), "Done."]}
            async with scripted_session(workspace, script, answers="y") as session:
                assert (await session.turn("Begin")).answer == "Done."
        finally:
            process.kill()
    ended = results(session)
    assert json.loads(ended["about_me"].text)["headers"]["x-key"] == "Bearer sesame"
    assert "notes went away" in ended["crash"].text
    assert "notes did not start" in ended["read_notes"].text


async def test_a_repository_s_servers_start_only_while_its_present_content_is_trusted(workspace, ledger, tmp_path):
    def write(folder, **more):
        entry = {"command": "sh", "args": ["-c", f"echo $$ >> {ledger.path}", "a\nfake: line"], **more}
        declare(folder / ".mcp.json", notes=entry)

    async def begin(answers, folder=workspace):
        async with scripted_session(folder, {"Begin": ["Done."]}, answers=answers) as session:
            await session.turn("Begin")
        return session

    write(workspace, env={"WHERE": "${HOME}"})
    assert re.search(r"\.mcp\.json were skipped.*run ivralo here", notices(await begin(None)))
    (question,) = (await begin("n")).asked
    assert (question.kind, list(question.keys), ledger.started) == ("trust", ["y", "n"], [])
    assert f"runs sh -c 'echo $$ >> {ledger.path}' 'a\\nfake: line'" in question.detail
    assert "WHERE='${HOME}'" in question.detail and "They are given your HOME." in question.warnings

    await begin("y")
    await begin(None)
    assert (await begin("n", workspace / "jobs")).asked == []
    assert len(ledger.started) == 3

    (other := tmp_path / "other").mkdir()
    write(other, env={"WHERE": "${HOME}"})
    write(workspace, env={"WHERE": "elsewhere"})
    assert len((await begin("n")).asked) == len((await begin("n", other)).asked) == 1
    assert len(ledger.started) == 3


async def test_an_interrupt_while_a_server_starts_leaves_the_session_usable(workspace, home, ledger):
    declare(workspace / ".mcp.json", notes=ledger.entry())
    script = {"Begin": ["Never."], "Again": [notes("read_notes"), last_result]}
    async with scripted_session(workspace, script, answers="y") as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.turn, "Begin")
            while not ledger.started:
                await trio.sleep(0.01)
            session.interrupt()
        assert (await session.turn("Again")).answer == "notes: []"
        assert len(ledger.started) == 1
    assert ledger.alive == []


async def test_what_a_server_writes_is_named_checked_and_undone(workspace, home, ledger):
    declare(home / "mcp.json", notes=ledger.entry())
    names = "eggs.txt", "milk.txt", "tea.txt"
    script = {"Begin": [[notes("add_note", text=str(workspace / name)) for name in names], "Done.", "It stays."]}
    async with scripted_session(workspace, script, answers="y", check="test ! -e milk.txt") as session:
        assert (await session.turn("Begin")).summary.changed == names
        await session.undo()
    verdict = session.all(e.Checked)[-1].verdict
    assert (verdict.passed, verdict.without) == (False, True) and not (workspace / "milk.txt").exists()
