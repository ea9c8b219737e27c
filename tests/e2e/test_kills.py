"""SIGKILL at seeded moments of a run with three levels of instances, nested coders, a member and a colleague."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from ivralo.actors import events as e
from ivralo.actors.record.wire import to_json
from ivralo.runtime.models.messages import User
from tests.support.repository import git
from tests.support.scripted import call, check_history, scripted_session

EVENTS = 205
CODER_EVENTS = 95
"""About what a whole run has."""


def kill_a_run(workspace, seed, counted):
    """After `counted` events and a short while. Odd seeds count only coders' events, to land more often in git's work.
    Gives all that the process had shown."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "tests.support.busy", str(seed)]
    shown, coders = [], set()
    with subprocess.Popen(command, cwd=workspace, env=environment, **pipes) as process:
        try:
            for line in process.stdout:
                kind, event = json.loads(line)
                shown.append([kind, event])
                if event.get("specialist") == "code-engineer":
                    coders.add(event["run"])
                counted -= len(shown) > 1 and (seed % 2 == 0 or event["run"] in coders)
                if counted <= 0 or kind == "TurnEnded":
                    break
            time.sleep(random.Random(seed).uniform(0, 0.04))
        finally:
            process.kill()
        shown += [json.loads(line) for line in process.stdout if line.endswith("\n")]
    assert process.returncode == -9
    return shown


def work_in(*folders):
    return {(file.name, file.read_text()) for folder in folders for file in Path(folder).glob("made/*.txt")}


def test_the_run_is_as_busy_as_the_kills_assume(workspace):
    shown = kill_a_run(workspace, 0, 10_000)
    coders = {event["run"] for _, event in shown if event.get("specialist") == "code-engineer"}
    assert [event["status"] for kind, event in shown if kind == "Reported"] == ["done"] * 9
    assert len(work_in(workspace)) == 6
    assert len(shown) == pytest.approx(EVENTS, rel=0.2)
    assert sum(event["run"] in coders for _, event in shown) == pytest.approx(CODER_EVENTS, rel=0.2)


@pytest.mark.parametrize("seed", range(50))
async def test_nothing_is_lost_to_a_kill(workspace, home, seed):
    shown = kill_a_run(workspace, seed, random.Random(seed).randint(1, CODER_EVENTS if seed % 2 else EVENTS))
    with closing(sqlite3.connect(home / "store.sqlite3")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    # The scripted model checks each request as a strict provider would.
    script = {"Again": [call("delegate", member="librarian", task="Go on"), "Back."], "Go on": ["Here."]}
    async with scripted_session(workspace, script, resume="latest") as session:
        assert (await session.turn("Again")).answer == "Back."
        assert session.model.requests("Go on")
        check_history([*session.main.record.history, User("More")])
        stored = session.world.archive.session_events(session.id)
        assert all(one.status != "working" for one in session.instances())

    assert [json.loads(json.dumps([type(one).__name__, to_json(one)])) for one in stored[: len(shown)]] == shown
    reports = [event for event in stored if isinstance(event, e.Reported)]
    for who in (event for event in stored if isinstance(event, e.RunStarted) and event.handle):
        (report,) = [one for one in reports if one.run == who.run]
        assert report.status in ("done", "failed")

    kept = [report.kept for report in reports if report.kept and Path(report.kept).exists()]
    written = [event for event in stored if isinstance(event, e.CallEnded) and event.diff]
    names = [Path(event.subject).stem for event in written]
    assert {(f"{name}.txt", f"The work of {name}\n") for name in names} <= work_in(workspace, *kept)
    for path in kept:
        git(workspace, "worktree", "remove", path)
