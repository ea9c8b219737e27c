"""The main job on the embedded model. It samples, so this is five tries, of which most must pass. `-s` shows them."""

import subprocess
import sys
import time
from pathlib import Path

from bench.live.projects import build
from bench.live.suite import attempt, trace
from bench.live.tasks import INVESTIGATION, INVESTIGATOR
from ivralo.actors.events import CallEnded
from ivralo.runtime.models.local.process import open_model
from ivralo.runtime.models.messages import Endpoint


def really_looked(outcome):
    runs = {report.run for report in outcome.reports(INVESTIGATOR)}
    return any(isinstance(event, CallEnded) and event.run in runs and event.status == "ok" for event in outcome.events)


async def test_an_investigator_finds_the_commit(home, tmp_path):
    passes = 0
    async with open_model("", Endpoint(), home, lambda step: None) as model:
        for _ in range(5):
            made = await attempt(INVESTIGATION, model, tmp_path.resolve(), 600, trace)
            passes += made.verdict == "passed" and really_looked(made.outcome)
            print(made)
    print(f"{passes} of 5")
    assert passes >= 4


def test_the_command_prints_the_commit(tmp_path):
    commits = build(tmp_path / "jobs", INVESTIGATION.project)
    command = [Path(sys.executable).with_name("ivralo"), "ask", "--model", "local", INVESTIGATION.prompt]
    began = time.monotonic()
    ran = subprocess.run(
        command, cwd=tmp_path / "jobs", stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    print(f"{ran.stderr}{ran.stdout}{time.monotonic() - began:.0f} s")
    assert ran.returncode == 0
    assert "Incident Investigator instance 1 › " in ran.stderr
    assert commits["Simplify the indexing"][:7] in ran.stdout
