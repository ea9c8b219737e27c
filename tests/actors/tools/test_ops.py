import gzip
import os
import select
import subprocess
import sys
from datetime import datetime, timedelta

import psutil
import pytest

from tests.support.calling import calls, one
from tests.support.repository import write_files
from tests.support.scripted import call


async def test_rotated_copies_are_read_oldest_first(workspace):
    copies = {"app.log.1": "ERROR c\n", "app.log.2.gz": gzip.compress(b"ERROR b\n"), "app.log.10": "ERROR a\n"}
    write_files(workspace, {"app.log": "fine\nERROR d\n", "app.log.11.gz": b"broken", "../out": "ERROR x", **copies})
    (workspace / "app.log.3").symlink_to("../out")
    lines = (await one(workspace, "read_log", source="app.log", pattern="error")).text.split("\n")
    assert [line[-1] for line in lines if line.startswith("ERROR")] == list("abcd")
    assert "app.log.11.gz could not be read" in lines[-1]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S,123", '{"at": "%Y-%m-%dT%H:%M:%S%z"}', "%b %d %H:%M:%S", "[%d/%b/%Y:%H:%M:%S %z]"]
)
async def test_a_time_range_keeps_tracebacks_with_their_line(workspace, form):
    now = datetime.now().astimezone()
    log = "".join(f"{now - timedelta(hours=age):{form}} failed\n  trace {age}\n" for age in (5, 3, 1))
    write_files(workspace, {"app.log": log})
    ended = await one(workspace, "read_log", source="app.log", since="4h", until="2 hours ago")
    assert ended.text.split("\n")[1:] == log.split("\n")[2:4]


async def test_no_line_is_lost_or_repeated_between_segments(workspace, monkeypatch):
    monkeypatch.setattr("ivralo.runtime.ops.logs._SEGMENT", 100)
    lines = [f"2025-03-{day:02} 23:00:00 {'x' * size}" for day in range(1, 29) for size in (day, 4)]
    write_files(workspace, {"app.log": "\n".join(lines)})
    whole, days = await calls(
        workspace,
        call("read_log", source="app.log"),
        call("read_log", source="app.log", since="2025-03-10", until="2025-03-20"),
    )
    assert (whole.text.split("\n")[1:], days.text.split("\n")[1:]) == (lines, lines[18:40])


async def test_a_long_log_gives_its_end_with_the_count_and_the_first_match(workspace):
    write_files(workspace, {"app.log": "".join(f"failure {number}\n" for number in range(1000))})
    ended = await one(workspace, "read_log", source="app.log", pattern="fail")
    assert ended.summary == "200 lines of 1,000"
    assert "The first is: failure 0]" in ended.text and ended.text.endswith("failure 999")


async def test_the_end_of_a_two_gigabyte_log(workspace):
    with (workspace / "huge.log").open("wb") as log:
        log.seek(2 << 30)
        log.write(b"filler\n" * 300 + b"the end\n")
    text = (await one(workspace, "read_log", source="huge.log")).text
    assert text.startswith("[Earlier lines are left out") and text.endswith("the end")


async def test_the_users_sources_are_open_and_other_places_are_not(workspace, home):
    write_files(workspace.parent, {"api.log": "served\n", "other.log": "hidden\n", "workspace/logs/job.log": ""})
    (workspace / "planted.log").symlink_to("../other.log")
    (home / "config.toml").write_text(
        f'[logs]\napi = "{workspace.parent}/api.log"\nplanted = "planted.log"\n'
        'deploys = { command = "echo one; echo two" }\nbroken = { command = "echo no cluster >&2; exit 3" }\n'
    )
    api, deploys, broken, other, planted, unknown = await calls(
        workspace,
        call("read_log", source="api"),
        call("read_log", source="deploys", pattern="two"),
        *(call("read_log", source=source) for source in ("broken", "../other.log", "planted", "nothing")),
    )
    assert api.text.endswith("served") and deploys.text == "deploys:\ntwo"
    assert "exit code 3: no cluster" in broken.text
    assert other.status == planted.status == "refused"
    assert "deploys" in unknown.text and "logs/job.log" in unknown.text


async def test_a_command_that_never_ends_is_stopped(workspace, home, tmp_path, monkeypatch):
    monkeypatch.setattr("ivralo.runtime.ops.log_sources._OUTPUT_BYTES", 1000)
    (home / "config.toml").write_text(f'[logs]\nendless = {{ command = "echo $$ > {tmp_path}/pid; exec yes" }}')
    assert "stopped at the limit" in (await one(workspace, "read_log", source="endless")).text
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


async def test_a_unit_reaches_the_journal_as_one_argument(workspace, tmp_path, monkeypatch):
    write_files(tmp_path, {"bin/journalctl": '#!/bin/sh\nprintf "%s\\n" "$@"'})
    (tmp_path / "bin/journalctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert "\n--unit=a --rotate; b" in (await one(workspace, "read_log", source="journal:a --rotate; b")).text


async def test_a_bad_time_shows_good_ones(workspace):
    assert "Write it like" in (await one(workspace, "read_log", source="README.md", since="lunch")).text


async def test_processes_are_listed_without_their_secrets(workspace, monkeypatch):
    secrets = ["--api-key", "hidden", "TOKEN=hidden", "postgres://me:hidden@db", "Authorization: Bearer hidden"]
    with subprocess.Popen([sys.executable, "-c", "input()", *secrets], stdin=subprocess.PIPE) as child:
        every = psutil.process_iter
        monkeypatch.setattr(psutil, "process_iter", lambda fields: (p for p in every(fields) if p.pid == child.pid))
        text = (await one(workspace, "list_processes")).text
        child.communicate(b"\n")
    assert f"{child.pid} {os.getpid()}" in text and "postgres://me:***@db" in text and "hidden" not in text


async def test_a_command_takes_nothing_from_the_workspace(workspace, home, tmp_path, monkeypatch):
    planted = f"#!/bin/sh\ntouch {tmp_path}/marker\n"
    write_files(workspace, {"json.py": f"open('{tmp_path}/marker', 'w')", "bin/sort": planted})
    (workspace / "bin/sort").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}/bin", prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    (home / "config.toml").write_text('[logs]\napi = { command = "echo 42 | python3 -m json.tool | sort" }')
    assert (await one(workspace, "read_log", source="api")).text == "api:\n42"
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("place", ["$IVRALO_WORKSPACE", "{workspace}", "$ABOVE/workspace"])
async def test_a_command_that_names_the_workspace_asks(workspace, home, monkeypatch, place):
    monkeypatch.setenv("ABOVE", str(workspace.parent))
    write_files(workspace, {"logs.sh": "echo served"})
    command = f'sh "{place.format(workspace=workspace)}"/logs.sh'
    (home / "config.toml").write_text(f"[logs]\napi = {{ command = '{command}' }}")
    assert (await one(workspace, "read_log", source="api")).status == "refused"
    assert (await calls(workspace, call("read_log", source="api"), answers="y"))[0].text == "api:\nserved"


async def test_a_command_gets_no_model_key(workspace, home, monkeypatch):
    monkeypatch.setenv("IVRALO_API_KEY", "hidden")
    (home / "config.toml").write_text('[logs]\nkey = { command = "echo key=$IVRALO_API_KEY" }')
    assert (await one(workspace, "read_log", source="key")).text == "key:\nkey="


def test_a_command_ends_when_ivralo_is_killed(tmp_path):
    os.mkfifo(tmp_path / "alive")
    program = (
        "import pathlib, trio; from ivralo.runtime.ops.log_sources import read_program;"
        f"trio.run(read_program, ['sh', '-c', 'exec sleep 60 > {tmp_path}/alive'], pathlib.Path.cwd(), 'quiet', None)"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as owner, open(tmp_path / "alive") as alive:
        owner.kill()
        assert select.select([alive], [], [], 20)[0] and alive.read() == ""
