"""What a session says while it opens reaches the user, whichever way it was started."""

import json

import pytest

from ivralo.actors.jobs import jobs
from tests.support.jobs import archive as archive, ended
from tests.support.server import run_ivralo, serve
from tests.support.terminal import open_terminal

NAME = "odd-one"


@pytest.fixture(autouse=True)
def unreadable_claim(home):
    """Recovery names it, and goes on."""
    (home / "pending").mkdir()
    (home / "pending" / f"{NAME}.worktree").write_text("not JSON")
    with serve({"Begin": ["Done."]}):
        yield


def test_in_the_terminal(workspace):
    with open_terminal(workspace, size=(200, 24)) as terminal:
        terminal.saw(NAME)
        terminal.turn("Begin", "Done.")


def test_in_ask(workspace):
    done = run_ivralo("ask", "Begin", "--json", cwd=workspace)
    assert sum(NAME in line for line in done.stderr.splitlines()) == 1
    assert sum(NAME in json.loads(line).get("text", "") for line in done.stdout.splitlines()) == 1


@pytest.mark.parametrize("command", [("job", "start"), ("schedule", "add", "@daily")])
def test_when_a_job_is_ordered(workspace, archive, command):
    assert NAME in run_ivralo(*command, "Begin", cwd=workspace).stderr


def test_in_a_job_that_nobody_watched_start(workspace, archive):
    job = ended(archive, jobs.start_job(archive, jobs.Order("Begin", str(workspace))).id)
    (notice,) = json.loads(run_ivralo("job", "show", job.id, "--json", cwd=workspace).stdout)["notices"]
    assert (job.status, NAME in notice) == ("done", True)
    assert f"Notice: {notice}" in run_ivralo("job", "show", job.id, cwd=workspace).stdout
