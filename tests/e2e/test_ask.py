"""`ivralo ask`, as the installed command against a server on loopback."""

import json
import signal
import socket
import stat
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.support.repository import write_files
from tests.support.scripted import call, last_result, open_instance
from tests.support.server import IVRALO, run_ivralo, serve

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")
INVESTIGATION = {
    "Begin": [open_instance("Look"), last_result],
    "Look": [call("read_file", path="jobs/nightly.py"), "It is off by one."],
}


def test_the_answer_goes_to_stdout_and_progress_to_stderr(workspace):
    with serve(INVESTIGATION):
        done = run_ivralo("ask", "Begin", "-C", str(workspace), cwd="/")
    assert done.returncode == 0
    assert done.stdout.startswith("Incident Investigator instance 1 · run ")
    assert "Incident Investigator instance 1 › read_file jobs/nightly.py" in done.stderr
    assert "Ended: Incident Investigator instance 1: done, collected\n440 tokens" in done.stderr


def test_json_lines_end_with_the_result(workspace):
    script = INVESTIGATION | {"Begin": [[open_instance("Look"), FIX, call("run_command", command="ls")], "Mended."]}
    with serve(script):
        done = run_ivralo("ask", "Begin", "--json", "--allow", "edit_file", cwd=workspace)
    *events, result = map(json.loads, done.stdout.splitlines())
    assert {"run_started", "call_ended", "reported"} <= {event["type"] for event in events}
    (refused,) = result.pop("refused")
    assert "--allow run_command" in refused
    assert result == {
        "type": "result",
        "answer": "Mended.",
        "session": events[0]["run"],
        "status": "done",
        "reason": "",
        "cost": None,
        "tokens": 440,
        "instances": [{"handle": 1, "specialist": "incident-investigator", "status": "done"}],
        "changed": ["jobs/nightly.py"],
    }


def test_allow_tools_does_not_count_unattended(workspace):
    with serve({"Begin": [FIX, last_result]}, 'allow_tools = ["edit_file"]'):
        done = run_ivralo("ask", "Begin", cwd=workspace)
    assert "--allow edit_file" in done.stdout
    assert "len(rows)" in (workspace / "jobs/nightly.py").read_text()


def test_piped_input_and_the_repositorys_instructions_reach_the_model(workspace):
    write_files(workspace, {"AGENTS.md": "Always use tabs."})
    with serve({"Begin": ["Fine."]}) as server:
        run_ivralo("ask", "Begin", cwd=workspace, input="A stack trace")
    assert server.seen[0].said == "Begin\n\nA stack trace"
    assert "Always use tabs." in server.seen[0].request.system


def test_control_characters_are_shown(workspace):
    with serve({"Begin": [call("read_file", path="\x1b[2J"), "\x1b]0;title\x07"]}):
        done = run_ivralo("ask", "Begin", cwd=workspace)
    assert done.stdout == "\\x1b]0;title\\x07\n"
    assert "\x1b" not in done.stderr


def test_an_uncollected_instance_earns_a_reminder_and_then_ends(workspace):
    script = {"Begin": [open_instance("Look", wait=False), "Leaving."]}
    with serve(script) as server:
        script["Look"] = [server.hang]
        done = run_ivralo("ask", "Begin", cwd=workspace)
    assert (done.returncode, len(server.requests("Begin"))) == (0, 3)
    assert "instance 1: stopped, ended with the session" in done.stderr


def test_a_limit_exits_with_1(workspace):
    with serve({"Begin": [call("list_files")]}, "[limits]\nmax_tokens = 100"):
        done = run_ivralo("ask", "Begin", cwd=workspace)
    assert done.returncode == 1
    assert "limits.max_tokens = 100" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_tree_and_prints_what_ended(workspace, number):
    deepest = threading.Event()
    script = {"Begin": [open_instance("Outer")], "Outer": [open_instance("Inner")]}
    with serve(script) as server:
        script["Inner"] = [lambda seen: (deepest.set(), server.hang(seen))[1]]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([IVRALO, "ask", "Begin"], cwd=workspace, text=True, **pipes) as process:
            assert deepest.wait(60)
            process.send_signal(number)
            out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (130, "")
    assert all(f"Ended: Incident Investigator instance {handle}: stopped" in err for handle in (1, 2))


def test_signals_that_keep_coming_do_not_lose_the_result(workspace):
    asked = threading.Event()
    with serve(script := {}) as server:
        script["Begin"] = [lambda seen: (asked.set(), server.hang(seen))[1]]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([IVRALO, "ask", "Begin", "--json"], cwd=workspace, **pipes) as process:
            assert asked.wait(60)
            while process.poll() is None:
                process.send_signal(signal.SIGINT)
                time.sleep(0.002)
            result = json.loads(process.stdout.readlines()[-1])
    assert (result["type"], result["status"]) == ("result", "stopped")


def test_flags_beat_variables_which_beat_the_file(workspace, home, monkeypatch):
    with serve({"Begin": ["Fine."]}) as server:
        (home / "config.toml").write_text('model = "chat:file"\nbase_url = "not an address"')
        monkeypatch.setenv("IVRALO_BASE_URL", server.url)
        monkeypatch.setenv("IVRALO_MODEL", "chat:variable")
        runs = [run_ivralo("ask", "--json", "Begin", *flags, cwd=workspace) for flags in ([], ["--model", "chat:flag"])]
    assert ['"chat:variable"' in runs[0].stdout, '"chat:flag"' in runs[1].stdout] == [True, True]


def test_home_is_its_owners_alone(workspace, home):
    home.chmod(0o755)
    with serve({"Begin": ["Fine."]}):
        run_ivralo("ask", "Begin", cwd=workspace)
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


def only_line(done, code):
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (code, "")
    return line


@pytest.mark.parametrize(
    ("settings", "arguments", "expected"),
    [
        ("", ["Begin"], ["--model local"]),
        ("", [" "], ["the prompt is empty"]),
        ("", ["Begin", "--model", "gpt"], ["anthropic", "ollama"]),
        ("", ["Begin", "--model", "local", "--allow", "Edit"], ["--allow", "edit_file"]),
        ("model = local", ["Begin"], ["config.toml", "line 1", "quotes"]),
        ("[limits]\nmax_dept = 2", ["Begin"], ["config.toml", "max_dept", "max_depth"]),
        ("[limits]\nmax_depth = 33", ["Begin"], ["config.toml", "max_depth", "32"]),
        ('[limits]\nmax_streams = "many"', ["Begin"], ["config.toml", "limits.max_streams", "whole number"]),
    ],
)
def test_a_usage_error_is_one_line(workspace, home, settings, arguments, expected):
    (home / "config.toml").write_text(settings)
    line = only_line(run_ivralo("ask", *arguments, cwd=workspace), 2)
    assert [part for part in expected if part not in line] == []


def test_a_bad_key_is_one_line_and_is_not_retried(workspace):
    with serve({"Begin": [(401, {"error": {"message": "Incorrect API key"}})]}) as server:
        assert "IVRALO_API_KEY" in only_line(run_ivralo("ask", "Begin", cwd=workspace), 1)
    assert len(server.seen) == 1


def test_an_unreachable_server_is_named(workspace, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unused.getsockname())
        monkeypatch.setenv("IVRALO_BASE_URL", f"http://{address}/v1")
        done = run_ivralo("ask", "Begin", "--model", "chat:any", cwd=workspace)
    assert address in only_line(done, 1)


def test_a_shared_folder_is_not_made_private(workspace, home):
    home.chmod(0o1777)
    assert "IVRALO_HOME" in only_line(run_ivralo("ask", "Begin", cwd=workspace), 2)
    assert stat.S_IMODE(home.stat().st_mode) == 0o1777


def in_shell(line, workspace):
    command = ["bash", "-o", "pipefail", "-c", f'ulimit -n 256; "$0" {line}', IVRALO]
    return subprocess.run(command, cwd=workspace, input="", capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("ending", "out"), [("2>&-", "Fine.\n"), ("--json | true", "")])
def test_a_reader_that_is_gone_does_not_break_the_work(workspace, ending, out):
    with serve(INVESTIGATION | {"Begin": [open_instance("Look"), "Fine."]}) as server:
        done = in_shell(f"ask Begin {ending}", workspace)
    assert (done.returncode, done.stdout, len(server.seen), "Error" in done.stderr) == (0, out, 4, False)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no device that is always full")
def test_an_answer_that_cannot_be_written_is_a_failure_that_says_where_it_is(workspace):
    with serve({"Begin": ["Fine."]}):
        done = in_shell("ask Begin --json >/dev/full", workspace)
    assert (done.returncode, "No space left on device. `ivralo show " in done.stderr.splitlines()[-1]) == (1, True)


def test_a_wait_for_piped_input_is_explained(workspace):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        serve({"Begin": [lambda seen: seen.said]}),
        subprocess.Popen([IVRALO, "ask", "Begin"], cwd=workspace, text=True, **pipes) as process,
    ):
        assert "</dev/null" in process.stderr.readline()
        assert process.communicate("Late", timeout=60)[0] == "Begin\n\nLate\n"


def test_many_reads_at_once_do_not_run_out_of_file_descriptors(workspace):
    with serve({"Begin": [[call("list_files", glob=f"{{*,{n}}}") for n in range(100)], "Fine."]}):
        assert in_shell("ask Begin", workspace).stderr.count("} → 2 files") == 100
