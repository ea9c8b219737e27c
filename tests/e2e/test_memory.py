import json
import resource

import psutil
import pytest

from tests.support.repository import write_files
from tests.support.scripted import call, open_instance
from tests.support.server import run_ivralo, serve

LINE = "02:14 deploy 4812 broke the nightly job \x1b[2J"
SCRIPT = {
    "Begin": [open_instance("Read the log"), "Deploy 4812 broke the nightly job. The disk is full."],
    "Read the log": [call("read_log", source="jobs.log"), "It was deploy 4812."],
    "Again": [lambda seen: f"You said: {seen.said}"],
}


def test_sessions_show_why_and_continue(workspace, tmp_path):
    def ivralo(*arguments, code=0, cwd=workspace):
        done = run_ivralo(*arguments, cwd=cwd)
        assert (done.returncode, "Traceback" in done.stderr, "\x1b" in done.stdout) == (code, False, False), done
        return done.stdout if code < 2 else done.stderr

    write_files(workspace, {"jobs.log": f"{LINE}\n"})
    assert "no session in" in ivralo("why", "anything", code=2)
    with serve(SCRIPT):
        ivralo("ask", "Begin")
        assert ivralo("ask", "--continue", "Again") == "You said: Begin\nAgain\n"
    (session,) = json.loads(ivralo("sessions", "--json", "--here"))
    assert (session["title"], session["workspace"]) == ("Begin", str(workspace))
    assert ivralo("sessions", cwd=tmp_path).splitlines()[1].startswith(session["id"])

    assert "│ 02:14 deploy 4812 broke" in ivralo("why", "the nightly job failed because of deploy 4812")
    assert "no evidence" in ivralo("why", "The disk", "is full", code=1)
    chain = json.loads(ivralo("why", "deploy 4812", "--json", "--session", session["id"][:5], cwd=tmp_path))
    assert chain["links"][1]["evidence"] == [{"call": "read_log jobs.log → 1 line", "lines": [LINE]}]

    run = chain["links"][1]["run"]
    assert f"Opened: Incident Investigator instance 1 · run {run}" in ivralo("show", session["id"])
    shown = ivralo("show", run)
    assert all(part in shown for part in ("Brief:\n  Read the log", '{"source": "jobs.log"}', "│ 02:14 deploy 4812"))
    closed = json.loads(ivralo("show", run, "--json"))["events"][-1]
    assert closed.items() >= {"type": "closed", "run": run, "fate": "collected", "collected": True}.items()
    assert f"{session['id']}  Begin" in ivralo("show", "nonesuch", code=2)


@pytest.mark.parametrize("arguments", [["ask", "Begin"], ["sessions"]])
def test_a_damaged_store_is_reported_without_a_traceback(workspace, home, arguments):
    (home / "store.sqlite3").write_bytes(b"damage" * 1000)
    with serve(SCRIPT):
        done = run_ivralo(*arguments, cwd=workspace)
    assert (done.returncode, done.stderr.count("\n"), "is damaged" in done.stderr) == (1, 1, True)
    assert (home / "store.sqlite3").read_bytes() == b"damage" * 1000


def test_a_session_that_another_process_owns_is_refused(workspace):
    def resume_meanwhile(seen):
        refused.append(run_ivralo("ask", "--continue", "Again", cwd=workspace))
        return "Done."

    refused = []
    with serve({"Begin": [resume_meanwhile]}):
        assert run_ivralo("ask", "Begin", cwd=workspace).stdout == "Done.\n"
    assert (refused[0].returncode, "is in use" in refused[0].stderr) == (1, True)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs a limit on another process's files")
def test_a_store_that_cannot_grow_ends_the_turn_with_a_clear_message(workspace):
    def run_out_of_room(seen):
        (process,) = [child for child in psutil.Process().children() if "Fill" in child.cmdline()]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        return call("read_file", path="README.md")

    with serve({"Again": SCRIPT["Again"], "Fill": [run_out_of_room, "Never said."]}):
        done = run_ivralo("ask", "Fill", cwd=workspace)
        assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False)
        assert "free some space" in done.stderr
        assert run_ivralo("ask", "--continue", "Again", cwd=workspace).stdout == "You said: Fill\n\nAgain\n"
