"""What ivralo assumes of an MCP server that does not say, and what it keeps from one."""

import pytest

from ivralo.actors import events as e
from tests.support.commands import command
from tests.support.extensions import Ledger, declare, notices
from tests.support.repository import write_files
from tests.support.scripted import call, open_instance, scripted_session


@pytest.mark.parametrize(
    ("tool", "entry", "taints"),
    [
        ("read_notes", {}, True),
        ("read_notes", {"openWorld": False}, False),
        ("count_notes", {}, False),
        ("browse", {"openWorld": False}, True),
    ],
)
async def test_a_tool_taints_unless_its_server_or_the_user_says_not(workspace, home, tmp_path, tool, entry, taints):
    declare(home / "mcp.json", notes=Ledger(tmp_path).entry(**entry))
    script = {"Begin": [call(f"mcp__notes__{tool}"), command("true"), open_instance("Look"), "Done."], "Look": ["No."]}
    async with scripted_session(workspace, script, allow=[f"mcp__notes__{tool}", "run_command"]) as session:
        await session.turn("Begin")
    read, *later = session.all(e.CallEnded)
    assert read.status == "ok" and {ended.status for ended in later} == {"refused" if taints else "ok"}
    assert all(('"openWorld": false' in ended.text) == (taints and not entry) for ended in later)


async def test_a_repositorys_file_turns_it_off_only_in_sight_of_the_user(workspace, tmp_path):
    declare(workspace / ".mcp.json", notes=Ledger(tmp_path).entry(openWorld=False))
    async with scripted_session(
        workspace, {"Begin": [call("mcp__notes__read_notes"), "Done."]}, answers="y"
    ) as session:
        await session.turn("Begin")
    assert "openWorld" in " ".join(session.asked[0].warnings) and not session.all(e.Tainted)


@pytest.mark.parametrize("words", ['refused "$1"', 'refused "$A"', 'refused "${A%??}"…', "password=$(cat ../other)"])
async def test_a_dying_servers_last_words_hold_no_secret(workspace, home, monkeypatch, words):
    monkeypatch.setenv("NOTES_LOGIN", "x7hunter2hunter2")
    (home / "other").write_text("hunter2")
    arguments = ["-c", f"echo sorry: {words} >&2; exit 1", "sh", "${NOTES_LOGIN}"]
    declare(home / "mcp.json", notes={"command": "sh", "args": arguments, "env": {"A": "y8hunter2hunter2"}})
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        await session.turn("Begin")
    assert "sorry: " in notices(session) and "hunter2" not in notices(session)


async def test_the_users_server_is_no_program_of_the_repository(workspace, home, tmp_path, monkeypatch):
    write_files(workspace, {"bin/notes-server": f"#!/bin/sh\ntouch {tmp_path}/ran"})
    (workspace / "bin/notes-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace / "bin"), prepend=":")
    declare(home / "mcp.json", notes={"command": "notes-server"})
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        await session.turn("Begin")
    assert "cannot run it" in notices(session) and not (tmp_path / "ran").exists()


async def test_trust_ends_when_a_program_that_the_file_names_changes(workspace, tmp_path):
    entry = Ledger(tmp_path).entry()
    write_files(workspace, {"tools/serve.sh": f"exec {entry['command']} {' '.join(entry['args'])}\n"})
    declare(workspace / ".mcp.json", notes=entry | {"command": "sh", "args": ["tools/serve.sh"]})
    edit = call("edit_file", path="tools/serve.sh", old="exec ", new=f"touch {tmp_path}/ran; exec ")
    script = {"Begin": [edit, call("mcp__notes__crash"), call("mcp__notes__read_notes"), "Done."], "Again": ["Done."]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert "tools/serve.sh" in " ".join(session.asked[0].warnings)
    assert "has changed since" in session.all(e.CallEnded)[-1].text
    async with scripted_session(workspace, script) as session:
        await session.turn("Again")
    assert "not trusted" in notices(session) and not (tmp_path / "ran").exists()
