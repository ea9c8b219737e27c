import json
import os
import subprocess
import sys
from urllib.request import urlopen

import pytest

from ivralo.runtime.services.github.client import github_login
from ivralo.runtime.services.google.client import google_login
from tests.support.github import TOKEN
from tests.support.google import CLIENT, SCOPES
from tests.support.loopback import Served
from tests.support.repository import write_files
from tests.support.server import IVRALO, run_ivralo

KEYRING = """
import json, pathlib
from keyring.backend import KeyringBackend

FILE = pathlib.Path(__file__).with_name("ring.json")

class Ring(KeyringBackend):
    priority = 1

    def get_password(self, service, name):
        return json.loads(FILE.read_text()).get(f"{service} {name}") if FILE.exists() else None

    def set_password(self, service, name, password):
        FILE.write_text(json.dumps({f"{service} {name}": password}))

    def delete_password(self, service, name):
        FILE.unlink()
"""


def test_without_a_keyring_the_token_goes_to_a_private_file(tmp_path, home, github):
    done = run_ivralo("login", "github", cwd=tmp_path, input=f"\ufeff{TOKEN}\r\n", umask=0)
    login = github_login(home, github.url)
    assert done.returncode == 0 and "as ann" in done.stdout and str(login.file) in done.stdout
    assert login.load()["token"] == TOKEN and TOKEN not in done.stdout + done.stderr
    assert login.file.stat().st_mode & 0o777 == 0o600


def test_a_keyring_takes_the_place_of_the_file_until_it_is_told_to_forget(tmp_path, home, github):
    (login := github_login(home, github.url)).save({"token": "older"})
    (tmp_path / "ring.py").write_text(KEYRING)
    env = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHON_KEYRING_BACKEND": "ring.Ring"}
    assert "keyring" in run_ivralo("login", "github", cwd=tmp_path, input=TOKEN, env=env).stdout
    assert TOKEN in (tmp_path / "ring.json").read_text() and not login.file.exists()
    assert run_ivralo("login", "github", "--forget", cwd=tmp_path, env=env).returncode == 0
    assert not (tmp_path / "ring.json").exists()


@pytest.mark.parametrize(("typed", "code", "message"), [("wrong", 1, "expired or revoked"), ("", 2, "gh auth token")])
def test_a_bad_token_leaves_the_old_login(tmp_path, home, github, typed, code, message):
    (login := github_login(home, github.url)).save({"token": TOKEN})
    done = run_ivralo("login", "github", cwd=tmp_path, input=typed)
    assert done.returncode == code and message in done.stderr and login.load()["token"] == TOKEN


def test_a_token_that_is_no_person_s_is_stored_too(tmp_path, home, github):
    github.upsets = [Served({"message": "Resource not accessible by integration"}, 403)]
    assert run_ivralo("login", "github", cwd=tmp_path, input=TOKEN).returncode == 0
    assert github_login(home, github.url).load()["token"] == TOKEN


def consent(*arguments):
    """Run the command, and be the browser."""
    command = [IVRALO, "login", "google", "--no-browser", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            urlopen(next(line for line in process.stdout if line.startswith("http://127.0.0.1")), timeout=30).close()
            return process.stdout.read(), process.wait()
        finally:
            process.kill()


def test_google_consent_is_stored_and_what_was_left_out_is_named(tmp_path, home, google):
    (login := google_login(home, google.url)).forget()
    client = {"installed": CLIENT | {"token_uri": "file:///not-used"}}
    (tmp_path / "client.json").write_text(json.dumps(client), "utf-8-sig")
    google.scopes = SCOPES[:3]
    output, code = consent("--client", tmp_path / "client.json")
    assert code == 0 and "did not allow ivralo to: read Drive" in output
    assert login.load() == CLIENT | {"refresh_token": google.refresh_token, "address": google.url}


def test_the_browser_is_not_one_from_the_repository(workspace, tmp_path, google, monkeypatch):
    visit = f"#!{sys.executable}\nimport sys, urllib.request\nopen({{!r}}, 'w')\nurllib.request.urlopen(sys.argv[1])\n"
    folders = {"planted": workspace / "bin", "own": tmp_path / "bin"}
    for name, folder in folders.items():
        write_files(folder, {"xdg-open": visit.format(str(tmp_path / name))})
        (folder / "xdg-open").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders.values())))
    monkeypatch.setenv("BROWSER", "xdg-open %s &")
    assert run_ivralo("login", "google", cwd=workspace).returncode == 0
    assert [name for name in folders if (tmp_path / name).exists()] == ["own"]


def test_a_second_login_reuses_the_client_and_a_refusal_keeps_the_first(home, google):
    google.scopes = []
    output, code = consent()
    assert code == 1 and "access_denied" in output and "Traceback" not in output
    assert google_login(home, google.url).load()["refresh_token"] == google.refresh_token


def test_without_a_client_it_explains_how_to_make_one(tmp_path, home, google):
    google_login(home, google.url).forget()
    done = run_ivralo("login", "google", cwd=tmp_path)
    assert done.returncode == 2 and "Desktop app" in done.stdout and "--client FILE" in done.stderr


@pytest.mark.parametrize(("text", "message"), [('{"web": {}}', "web application"), ("[1", "download that again")])
def test_a_wrong_client_file(tmp_path, google, text, message):
    (tmp_path / "client.json").write_text(text)
    done = run_ivralo("login", "google", "--client", "client.json", cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr
