"""One long session in a real terminal, against a strict server of each family."""

import json
import threading

import pytest
from PIL import Image

from tests.support.extensions import declare, listing_server
from tests.support.families import FAMILIES, KEY, THOUGHT, Anthropic, Azure, Gemini, Kimi, RenamedMistral
from tests.support.repository import write_files
from tests.support.scripted import call, open_instance
from tests.support.server import run_ivralo
from tests.support.terminal import ESC, IDLE, open_terminal

READ = call("read_file", path="README.md")
ODD = {"type": "object", "properties": {"StartTime<": {"type": "string"}, "tags": {"type": "array"}}}
LEARNT = {Azure: 2, RenamedMistral: 4, Gemini: 2}
"""Refusals that teach what the name does not. Each of two processes learns anew."""


@pytest.mark.parametrize("family", FAMILIES)
def test_a_long_session_is_never_refused(workspace, home, family, monkeypatch):
    write_files(workspace, {"AGENTS.md": "Use tabs."})
    Image.new("RGB", (8, 8)).save(workspace / "shot.png")
    declare(home / "mcp.json", notes=listing_server([{"name": "odd", "inputSchema": ODD}]))
    monkeypatch.setenv("IVRALO_API_KEY", KEY)
    earlier = [[call("search_files", pattern="elsewhere")], "Begun elsewhere."]
    with (Kimi if family is Anthropic else Anthropic)(lambda *_: earlier.pop(0)) as other:
        other.configure(home)
        assert run_ivralo("ask", "Begin", cwd=workspace).stdout == "Begun elsewhere.\n"

    asked, may_report, may_go_on = threading.Event(), threading.Event(), threading.Event()

    def once_told():
        asked.set()
        may_go_on.wait()
        return [READ]

    steps = [
        [READ, call("read_file", path="shot.png"), open_instance("Look around", paths=["README.md"], wait=False)],
        once_told,
        [call("instance_report", handle=1)],
        "First answer.",
        [READ],
        None,
        [READ],
        "Second answer.",
        [READ],
        "Third answer.",
        [READ],
        "Fourth answer.",
    ]

    def think(system, body):
        if "Summarise" in system:
            return "A summary."
        if "You are the Incident" in system:
            return may_report.wait() and "All is well."
        return step() if callable(step := steps.pop(0)) else step

    with family(think) as server:
        server.configure(home)
        with open_terminal(workspace, "--continue", size=(120, 50)) as terminal:
            terminal.send("Go on")
            terminal.until(asked.is_set)
            may_report.set()
            terminal.send("and be brief")
            terminal.see("not read yet", "instance 1 · done")
            may_go_on.set()
            terminal.see("First answer.", IDLE)
            assert "and be brief" in json.dumps(server.bodies[-1]) and "All is well." in json.dumps(server.bodies[-1])
            terminal.send("Think for ever")
            terminal.until(lambda: steps[0] is not None and len(steps) == 6)
            terminal.press(ESC)
            terminal.see("stopped by the user", IDLE)
            terminal.turn("Try again", "Second answer.")
            terminal.turn("/compact", "compacted the conversation")
            terminal.turn("And now?", "Third answer.")
            assert "think>" not in terminal.text and THOUGHT not in terminal.text
        write_files(workspace, {"AGENTS.md": "Use spaces."})
        done = run_ivralo("ask", "--continue", "Once more", cwd=workspace)
    assert done.stdout == "Fourth answer.\n", done.stderr
    assert "Use spaces." in json.dumps(server.bodies[-1])
    assert len(server.refusals) <= LEARNT.get(family, 0) and not other.refusals, server.refusals
    if family is Anthropic:
        assert json.dumps(server.bodies[-1]).count('"signature"') == 1, "only the block since the change goes back"
