"""A provider is one file: this adds the manual's example to a copy of ivralo, and uses it from the command line."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ivralo
from tests.e2e.test_schedules import table as table
from tests.support.dialects import delta, piece
from tests.support.loopback import Served, Site
from tests.support.server import run_ivralo

MANUAL = Path(__file__).parents[2] / "docs/models.md"
KEY = "open-sesame"


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(Path(ivralo.__file__).parent, folder / "ivralo")
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    (folder / "ivralo/runtime/models/providers/acme.py").write_text(example)
    return folder


@pytest.fixture
def acme(extended, monkeypatch):
    """Its server. The model lists the environment, and then answers with what it saw."""

    def complete(request):
        if (last := request.json["messages"][-1])["role"] == "tool":
            event = delta("stop", content=last["content"])
        else:
            event = piece('{"command": "env | grep ACME"}', "run_command", "tool_calls")
        return Served(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n", headers={"content-type": "text/event-stream"})

    with Site({"/models": {"data": [{"id": "large"}]}, "/chat/completions": complete}) as site:
        monkeypatch.setenv("PYTHONPATH", str(extended))
        monkeypatch.setenv("ACME_SERVER", site.url)
        monkeypatch.setenv("ACME_LICENCE", KEY)
        yield site


def test_its_key_goes_to_its_server_and_to_no_command(acme, workspace):
    done = run_ivralo("ask", "Go", "--model", "acme:large", "--allow", "run_command", cwd=workspace)
    assert done.returncode == 0, done.stderr
    assert f"ACME_SERVER={acme.url}" in done.stdout and "ACME_LICENCE" not in done.stdout
    assert {one.headers["authorization"] for one in acme.received} == {f"Bearer {KEY}"}
    assert acme.received[-1].json["model"] == "large"


def test_doctor_checks_it(acme, workspace):
    assert "acme:large is served by 127.0.0.1" in run_ivralo("doctor", "--model", "acme:large", cwd=workspace).stdout


def test_a_schedule_names_its_variables(acme, workspace):
    done = run_ivralo("schedule", "add", "0 2 * * *", "Go", "--model", "acme:large", cwd=workspace)
    assert "Cron will not pass on ACME_SERVER, ACME_LICENCE." in done.stderr


def test_its_model_is_offered_to_a_user_who_has_its_key(acme, workspace, home):
    program = (
        "import pathlib, sys, trio; from ivralo.actors.settings import Settings;"
        "from ivralo.ui.terminal.model_options import find_options;"
        "print(trio.run(find_options, pathlib.Path(sys.argv[1]), Settings(), None)[0].model)"
    )
    environment = os.environ | {"OLLAMA_HOST": acme.url}
    assert (
        subprocess.check_output([sys.executable, "-c", program, home], cwd=workspace, env=environment)
        == b"acme:large\n"
    )
