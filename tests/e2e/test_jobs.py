import json
import os
import signal
import subprocess
import threading

import psutil
import pytest

from ivralo.actors import events as e
from ivralo.actors.jobs import jobs
from ivralo.actors.jobs.runner import take_order
from tests.support.jobs import archive as archive, ended, eventually
from tests.support.repository import write_files
from tests.support.scripted import call, open_instance
from tests.support.server import IVRALO, run_ivralo, serve

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")


def start(workspace, *arguments):
    done = run_ivralo("job", "start", *arguments, cwd=workspace)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def process_of(archive, id):
    return psutil.Process(int(jobs.job_lock(archive, id).read_text()))


def test_a_job_outlives_its_terminal_and_tells_what_it_would_have_changed(workspace, archive, monkeypatch):
    monkeypatch.setenv("IVRALO_API_KEY", "a-key-for-this-test")
    write_files(workspace, {"trio.py": "raise SystemExit('a file of the workspace was imported')"})
    closed = threading.Event()
    script = {
        "Begin": [
            lambda seen: closed.wait(60) and open_instance("Fix it", "code-engineer"),
            call("write_file", path="notes.md", content="Noted\n"),
            "It needs a fix.",
        ],
        "Fix it": [FIX, "I could not."],
    }
    with serve(script) as server:
        terminal, its_end = os.openpty()
        shell = ["sh", "-c", 'exec <>"$1" >&0 2>&0; "$0" job start Begin --allow edit_file; cat', IVRALO]
        with subprocess.Popen([*shell, os.ttyname(its_end)], cwd=workspace, start_new_session=True) as login:
            id = os.read(terminal, 100).decode().strip()
            eventually(lambda: server.seen)
            os.killpg(login.pid, signal.SIGHUP)
            os.close(terminal), os.close(its_end)
        assert run_ivralo("job", "list", cwd=workspace).stdout.splitlines()[1].split()[:2] == [id, "running"]
        closed.set()
        assert ended(archive, id).status == "done"
    shown = run_ivralo("job", "show", id[:4], cwd=workspace).stdout
    for part in ("· done ·", "> It needs a fix.", "Would have changed:", "+    return rows[-1]", "Changed: notes.md"):
        assert part in shown
    facts = json.loads(run_ivralo("job", "show", id, "--json", cwd=workspace).stdout)
    assert (facts["changed"], facts["would_have_changed"][0]["subject"]) == (["notes.md"], "jobs/nightly.py")
    assert "len(rows)" in (workspace / "jobs/nightly.py").read_text()
    assert not any(b"a-key-for-this-test" in file.read_bytes() for file in archive.home.glob("store*"))


def start_a_tree(workspace, archive, server):
    daemons = call("run_command", command="(sleep 600 &); touch started; sleep 601")
    server.script |= {
        "Begin": [[open_instance("Outer", wait=False), daemons]],
        "Outer": [open_instance("Inner")],
        "Inner": [server.hang],
    }
    id = start(workspace, "Begin", "--allow", "run_command")
    eventually(lambda: server.requests("Inner") and (workspace / "started").exists())
    process = process_of(archive, id)
    eventually(lambda: sum(child.name() == "sleep" for child in process.children(recursive=True)) == 2)
    return id, [process, *process.children(recursive=True)]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_stop_ends_the_whole_tree(workspace, archive):
    with serve({}) as server:
        id, (process, *below) = start_a_tree(workspace, archive, server)
        assert run_ivralo("job", "stop", id, cwd=workspace).stdout == f"Job {id}: stopped.\n"
        assert all(map(is_gone, below))
        eventually(lambda: is_gone(process))
    reports = archive.session_events(jobs.find_job(archive, id).session, e.Reported)
    assert [report.status for report in reports] == ["stopped"] * 3
    assert "already ended" in run_ivralo("job", "stop", id, cwd=workspace).stderr


def test_a_job_that_does_not_answer_is_killed_with_its_tree(workspace, archive, monkeypatch):
    with serve({}) as server:
        id, processes = start_a_tree(workspace, archive, server)
        processes[0].suspend()
        monkeypatch.setattr(jobs, "STOP_SECONDS", 1)
        assert jobs.stop_job(archive, jobs.find_job(archive, id)).status == "stopped"
        eventually(lambda: all(map(is_gone, processes)))


def test_a_job_that_was_killed_or_refused_by_its_model_has_failed(workspace, archive):
    with serve({"Refused": [(401, {"error": {"message": "wrong key"}})]}) as server:
        killed, refused = (jobs.start_job(archive, jobs.Order(text, str(workspace))).id for text in ("Hang", "Refused"))
        server.script["Hang"] = [server.hang]
        process_of(archive, killed).kill()
        assert (ended(archive, killed).status, ended(archive, refused).status) == ("failed", "failed")
    assert "abruptly" in jobs.find_job(archive, killed).reason
    assert "wrong key" in run_ivralo("job", "show", refused, cwd=workspace).stdout
    unknown = run_ivralo("job", "show", "nonesuch", cwd=workspace)
    assert (unknown.returncode, killed in unknown.stderr, refused in unknown.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([" "], "empty"), (["Go"], "no model is set"), (["Go", "--model", "local", "--allow", "nonesuch"], "no tool")],
)
def test_a_job_that_could_not_run_is_refused_at_once(workspace, archive, arguments, words):
    done = run_ivralo("job", "start", *arguments, cwd=workspace)
    assert (done.returncode, words in done.stderr, jobs.list_jobs(archive)) == (2, True, [])


@pytest.mark.parametrize("flag", ["local:small.gguf", None])
def test_a_model_file_is_found_from_the_folder_where_the_job_was_ordered(workspace, home, tmp_path, monkeypatch, flag):
    if not flag:
        (home / "config.toml").write_text('model = "local:small.gguf"')
    (tmp_path / "small.gguf").touch()
    monkeypatch.chdir(tmp_path)
    assert take_order("Go", workspace, {"model": flag}).model == f"local:{tmp_path.resolve()}/small.gguf"
