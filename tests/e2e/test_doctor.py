import os
import shutil

import pytest

from tests.support.loopback import Served, Site
from tests.support.repository import git
from tests.support.server import run_ivralo
from tests.support.terminal import closed_port


def doctor(folder, *arguments, **environment):
    done = run_ivralo("doctor", *arguments, cwd=folder, env={**os.environ, **environment})
    assert done.stderr == ""
    rows = [row.split(maxsplit=2) for row in done.stdout.splitlines() if not row.startswith(" ")]
    assert done.returncode == any(mark == "FIX" for mark, _, _ in rows)
    return {name: f"{mark} {text}" for mark, name, text in rows}


def test_all_is_well_and_nothing_is_paid_for(workspace, home):
    with Site({"/v1/models": {"data": [{"id": "qwen3"}]}}) as site:
        (home / "config.toml").write_text(f'model = "chat:qwen3"\nbase_url = "{site.url}/v1"\n')
        found = doctor(workspace)
    assert list(found) == ["settings", "model", "git", "store", "confinement"]
    assert all(text.startswith("ok") for text in found.values()), found
    assert [(one.method, one.target) for one in site.received] == [("GET", "/v1/models")]


@pytest.mark.parametrize(
    ("model", "pages", "expected"),
    [
        ("anthropic:a", {"/v1/models": Served({"error": {"message": "not sk-123"}}, 401)}, "FIX anthropic:a: the key"),
        ("ollama:a", {"/api/tags": {"models": []}}, "Run: ollama pull a"),
        ("chat:qwen", {"/models": {"data": [{"id": "qwen3"}]}}, "Use one such as: qwen3"),
        ("chat:a", {}, "lists no models"),
    ],
)
def test_what_a_server_says_of_the_model(workspace, model, pages, expected):
    with Site(pages) as site:
        found = doctor(workspace, "--model", model, IVRALO_BASE_URL=site.url, IVRALO_API_KEY="sk-123")
    assert expected in found["model"] and "sk-123" not in found["model"]


def test_every_fault_is_named_with_its_fix(workspace, home, tmp_path):
    (home / "config.toml").write_text('modle = "local"\n')
    (home / "store.sqlite3").write_bytes(b"not a database" * 100)
    found = doctor(workspace, PATH=str(tmp_path))
    assert found["settings"].startswith("FIX") and "modle" in found["settings"]
    assert found["model"] == "note not checked until the settings load"
    assert found["git"].startswith("FIX git is not on the PATH. Install")
    assert found["store"].startswith("FIX") and "move it away" in found["store"]


def test_no_model_no_repository_and_no_bubblewrap(tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    (folder := tmp_path / "folder").mkdir()
    found = doctor(folder, PATH=str(programs))
    assert found["model"].startswith("FIX no model is set") and "--model local" in found["model"]
    assert "git init" in found["git"]
    assert found["confinement"].startswith("FIX") == bool(shutil.which("bwrap"))


def test_a_server_that_is_off_a_bad_rule_and_no_commit(tmp_path, home):
    git(tmp_path, "init", "-q")
    (home / "config.toml").write_text('allow_tools = ["edit"]\nconfine = false\n')
    with closed_port() as address:
        found = doctor(tmp_path, "--model", "ollama:a", OLLAMA_HOST=address)
    assert found["model"].startswith(f"FIX cannot reach {address}")
    assert "no tool is called 'edit'" in found["settings"]
    assert "no commit" in found["git"] and "unconfined" in found["confinement"]


def test_the_local_model_is_not_downloaded(workspace, home):
    assert "downloads 2.5 GB" in doctor(workspace, "--model", "local")["model"]
    assert all(path.name.startswith("store") for path in home.rglob("*") if path.is_file())
