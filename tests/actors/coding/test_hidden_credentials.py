"""Credentials with no usual name: in variables, arguments, and files among programs."""

import subprocess
import sys
import venv

import pytest

from tests.support.calling import one
from tests.support.commands import as_coder, command
from tests.support.extensions import declare, notices
from tests.support.repository import write_files
from tests.support.scripted import scripted_session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


async def test_a_coder_gets_no_password_under_a_short_name(workspace, monkeypatch):
    for name in ("DBPASS", "PGPASS", "SMTP_PSW", "ADMINPW", "APIKEY2", "DBPWD"):
        monkeypatch.setenv(name, "hidden")
    for name in ("CACHE_BYPASS", "COMPASS_PATH", "PASSES"):
        monkeypatch.setenv(name, "shown")
    (ended,), _ = await as_coder(workspace, command("env | grep -e =hidden -e =shown"))
    assert "hidden" not in ended.text and ended.text.count("=shown") == 3


async def test_keys_and_activation_scripts_among_programs_are_hidden(workspace, home, monkeypatch):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nhidden\n"
    secrets = {"bin/id_deploy": key, "bin/production": key, ".virtualenvs/p/bin/postactivate": "export DBPASS=hidden"}
    venv.create(home.parent / ".virtualenvs/p", symlinks=True)
    write_files(home.parent, secrets | {"bin/notes": "shown", ".virtualenvs/p/bin/preactivate": "export A=shown"})
    monkeypatch.setenv("PATH", f"{home.parent}/bin", prepend=":")
    (looked, used), _ = await as_coder(
        workspace,
        command(f"cd; cat {' '.join(secrets)}"),
        command("cd; cat bin/notes .virtualenvs/p/bin/preactivate && . .virtualenvs/p/bin/activate"),
    )
    assert "hidden" not in looked.text and used.status == "ok" and used.text.count("shown") == 2


async def test_a_password_in_a_shells_command_line_is_masked(workspace):
    line = "read _; : mysql -uroot -phunter2 shop; : sshpass -p 'a hunter2' ssh -p 2222 host"
    with subprocess.Popen(["sh", "-c", line], stdin=subprocess.PIPE):
        text = (await one(workspace, "list_processes")).text
    assert "mysql -uroot -p*** shop" in text and "sshpass -p *** ssh -p 2222 host" in text


async def test_a_servers_positional_token_is_not_in_its_last_words(workspace, home):
    arguments = ["-c", 'echo "sorry: $@" >&2; exit 1', "sh", "@acme/notes-server", "Zhunter2hunter2"]
    declare(home / "mcp.json", notes={"command": "sh", "args": [*arguments, "http://localhost/s/Yhunter3hunter3/mcp"]})
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        await session.turn("Begin")
    assert "sorry: @acme/notes-server *** http://localhost/s/***/mcp" in notices(session)
