import os
import re
import subprocess
import threading
import time

from tests.support.extensions import Ledger, declare, markdown
from tests.support.repository import write_files
from tests.support.scripted import call, open_instance
from tests.support.server import IVRALO, run_ivralo, serve

HEAVY = {"yaml", "mcp", "pydantic", "httpx2", "trafilatura", "ddgs", "keyring", "google", "rich", "pygit2"}


def test_specialists_lists_grants_sources_and_failures_and_starts_nothing(workspace, home):
    files = {
        ".claude/agents/reviewer.md": markdown("description: Reviews\x1b[2J.\ntools: Read, Bash(ls *), google.read"),
        ".claude/agents/broken.md": "No front matter.",
        ".agents/skills/lint/SKILL.md": markdown("description: Checks style."),
    }
    write_files(workspace, files)
    declare(workspace / ".mcp.json", notes={"command": "touch", "args": ["started"]})
    done = run_ivralo("specialists", "-C", workspace, cwd=home)
    assert (done.returncode, done.stderr) == (0, "")
    for part in [
        "  grants: code.read, web.read\n  model: the session's\n  source: built-in\n",
        "reviewer (Reviewer): Reviews\\x1b[2J.\n  grants: code.read\n  nothing granted for: Bash(ls *), google.read\n",
        f"  source: {workspace}/.claude/agents/reviewer.md\n",
        "  lint: Checks style.\n",
        "(not trusted yet):\n  mcp.notes: stdio\n",
        f"Failed:\n  {workspace}/.claude/agents/broken.md was not loaded: it has no front matter",
    ]:
        assert part in done.stdout
    assert not (workspace / "started").exists()


def test_a_plain_ask_imports_no_heavy_library(workspace):
    files = {"AGENTS.md": "Use tabs.", ".claude/skills/lint/SKILL.md": markdown("description: Checks style.")}
    write_files(workspace, files)
    declare(workspace / ".mcp.json", notes={"command": "true"})
    with serve({"Begin": ["Done."]}):
        done = run_ivralo("ask", "Begin", cwd=workspace, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert done.stdout == "Done.\n" and "trio" in imported
    assert imported & HEAVY == set()
    assert ".mcp.json were skipped: it is not trusted" in done.stderr


def test_no_server_outlives_a_killed_ivralo(workspace, home, tmp_path):
    ledger, called = Ledger(tmp_path), threading.Event()
    declare(home / "mcp.json", notes=ledger.entry())

    def wait(seen):
        called.set()
        return server.hang(seen)

    command = [IVRALO, "ask", "Begin", "--allow", "mcp__notes__start_daemon"]
    with (
        serve({"Begin": [call("mcp__notes__start_daemon"), wait]}) as server,
        subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as ivralo,
    ):
        try:
            assert called.wait(120)
            assert len(ledger.alive) == 2
        finally:
            ivralo.kill()
        assert "Traceback" not in ivralo.stderr.read()
    deadline = time.monotonic() + 30
    while ledger.alive and time.monotonic() < deadline:
        time.sleep(0.05)
    assert ledger.alive == []


def test_an_instance_and_a_member_use_their_specialists_model(workspace):
    script = {
        "Begin": [open_instance("Look"), call("delegate", member="incident-investigator", task="Look"), "Done."],
        "Look": ["Seen."],
    }
    with serve(script, '[models]\nincident-investigator = "chat:small"\n') as server:
        assert run_ivralo("ask", "Begin", cwd=workspace).returncode == 0
    assert server.models == ["scripted", "small", "scripted", "small", "scripted"]


def test_specialists_names_instructions_commands_hooks_and_what_it_passes_over(workspace, home):
    hooks = '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "make test"}]}]}}'
    used = [
        "AGENTS.md",
        "web/AGENTS.md",
        ".claude/commands/go.md",
        ".github/agents/qa.agent.md",
        ".claude/settings.json",
    ]
    passed = ["CLAUDE.md", ".cursor/rules/a.mdc", ".gemini/commands/a.toml"]
    server = markdown("description: Ships.\nmcp-servers:\n  depot:\n    tools: ['list']")
    write_files(workspace, dict.fromkeys(used + passed, server) | {".claude/settings.json": hooks})
    write_files(home.parent, {".claude/settings.json": hooks})
    above, _, below = run_ivralo("specialists", cwd=workspace).stdout.partition("Passed over:")
    assert all(name in above for name in (*used, "Stop: make test", "qa (Qa)")) and "Failed" not in below
    assert [name for name in (*passed, f"{home.parent}/.claude/settings.json") if name not in below] == []


def test_deny_rules_are_named_as_passed_over_and_an_empty_list_is_not(workspace):
    for rules, named in ('["Bash(rm *)"]', True), ("[]", False):
        write_files(workspace, {".claude/settings.json": f'{{"permissions": {{"deny": {rules}}}}}'})
        assert ("its deny rules protect nothing here" in run_ivralo("specialists", cwd=workspace).stdout) == named
