import json
import os
import subprocess
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from ivralo.actors.jobs import jobs, schedules
from ivralo.actors.jobs.jobs import Job, Order
from ivralo.runtime import crontab
from ivralo.runtime.errors import Problem, UsageProblem
from tests.support.jobs import archive as archive, ended
from tests.support.server import IVRALO, run_ivralo, serve

ZONE = "America/New_York"
MINUTE, HOUR, DAY = 60, 3600, 86400


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """The file behind a stand-in `crontab`."""
    table, program = tmp_path / "table", tmp_path / "bin" / "crontab"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\nif [ "$1" = - ]; then cat >{table}; elif [ -e {table} ]; then cat {table};\n'
        'else echo "no crontab for you" >&2; exit 1; fi\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return table


@pytest.fixture
def starts(archive, monkeypatch):
    """When a schedule added at the first moment starts jobs, if cron calls at each of the others."""
    monkeypatch.setenv("TZ", ZONE)
    monkeypatch.setattr(schedules, "start_job", lambda archive, order, schedule: Job("0", order, 0))

    def starts(cron, added, *moments):
        schedules.add_schedule(archive, cron, Order("Go", "/"), added)
        due = [moment for moment in moments for _ in schedules.run_due(archive, moment + 1)]
        return [f"{datetime.fromtimestamp(moment, ZoneInfo(ZONE)):%d %H:%M %Z}" for moment in due]

    return starts


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(ZONE)).timestamp())


def minutes(start, length):
    return range(start, start + length, MINUTE)


@pytest.mark.parametrize(
    ("cron", "added", "expected"),
    [
        ("0 * * * *", "2025-06-01 00:00", ["01 01:00 EDT", "01 02:00 EDT", "01 03:00 EDT"]),
        ("30 2 * * *", "2025-03-09 00:00", ["09 03:00 EDT"]),
        ("30 1 * * *", "2025-11-02 00:00", ["02 01:30 EDT"]),
        ("@hourly", "2025-11-02 00:00", ["02 01:00 EDT", "02 01:00 EST", "02 02:00 EST"]),
    ],
    ids=["first due after it is added", "a skipped hour", "a repeated hour", "hourly through a repeated hour"],
)
def test_each_due_time_in_local_time_starts_one_job(starts, cron, added, expected):
    assert starts(cron, at(added), *minutes(at(added), 4 * HOUR)) == expected


@pytest.mark.parametrize("zone", ["EST5EDT,M3.2.0,M11.1.0", f":{ZONE}"])
def test_the_zone_may_be_given_in_any_form_of_tz(starts, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    midnight = at("2025-06-01 00:00")
    assert starts("0 9 * * *", midnight, *range(midnight, midnight + DAY, HOUR)) == ["01 09:00 EDT"]


def test_a_night_asleep_starts_one_job(starts):
    evening, morning = at("2025-06-01 22:01"), at("2025-06-02 07:02")
    assert starts("*/5 * * * *", evening, *minutes(morning, 4 * MINUTE)) == ["02 07:02 EDT", "02 07:05 EDT"]


def test_a_clock_that_is_set_back_repeats_nothing(starts):
    noon = at("2025-06-01 12:00")
    assert starts("0 * * * *", noon - 1, noon, *minutes(noon - 2 * HOUR, 4 * HOUR)) == ["01 12:00 EDT", "01 13:00 EDT"]


def test_a_clock_that_was_a_year_ahead_does_not_silence_it(starts):
    noon = at("2025-06-01 12:00")
    assert starts("0 * * * *", noon, noon + 367 * DAY, *minutes(noon, 2 * HOUR)) == ["03 12:00 EDT", "01 13:00 EDT"]


def test_several_run_due_at_once_start_one_job_and_it_never_overlaps_itself(workspace, archive):
    with serve({}) as server:
        server.script["Go"] = [server.hang]
        schedules.add_schedule(archive, "0 0 1 1 *", Order("Go", str(workspace)), time.time() - 400 * DAY)
        callers = [subprocess.Popen([IVRALO, "schedule", "run-due"], stdout=subprocess.PIPE) for _ in range(3)]
        printed = b"".join(caller.communicate()[0] for caller in callers).decode().split()
        (job,) = jobs.list_jobs(archive)
        assert (printed, [caller.returncode for caller in callers]) == ([job.id], [0] * 3)
        assert schedules.run_due(archive, time.time() + 400 * DAY) == []
        jobs.stop_job(archive, job)
        assert schedules.run_due(archive, time.time() + 400 * DAY) == []
        (next_one,) = schedules.run_due(archive, time.time() + 800 * DAY)
        jobs.stop_job(archive, next_one)


def test_the_installed_line_runs_a_schedule_in_a_bare_environment(workspace, home, archive, table, monkeypatch):
    def cron_calls():
        (schedule,) = schedules.list_schedules(archive)
        schedules.remove_schedule(archive, schedule.id)
        schedules.add_schedule(archive, schedule.cron, schedule.order, time.time() - 2 * DAY)
        line = table.read_text().split(maxsplit=5)[5]
        subprocess.run(["/bin/sh", "-c", line], env={"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin"}, check=True)
        return ended(archive, jobs.list_jobs(archive)[0].id)

    with serve({"Go": ["Done."]}) as server:
        (home / "config.toml").unlink()
        monkeypatch.setenv("IVRALO_BASE_URL", server.url)
        monkeypatch.setenv("IVRALO_API_KEY", "a-key-for-this-test")
        added = run_ivralo("--model", "chat:x", "schedule", "add", "30 2 * * *", "Go", "-C", workspace, cwd=home)
        assert all(part in added.stderr for part in ("At 02:30 every day", "IVRALO_API_KEY", "schedule install"))
        (listed,) = json.loads(run_ivralo("schedule", "list", "--json", cwd=home).stdout)
        assert (listed["id"], listed["workspace"]) == (added.stdout.strip(), str(workspace))
        assert run_ivralo("schedule", "install", cwd=home).returncode == 0
        assert "IVRALO_BASE_URL is not set" in cron_calls().reason
        (home / "schedule.env").write_text(f"IVRALO_BASE_URL={server.url}\n")
        assert jobs.work_of(archive, cron_calls()).answer == "Done."
    assert not any(b"a-key-for-this-test" in file.read_bytes() for file in [table, *home.glob("store*")])
    (schedule,) = schedules.list_schedules(archive)
    assert schedule.id in run_ivralo("schedule", "remove", "nonesuch", cwd=home).stderr
    assert run_ivralo("schedule", "remove", schedule.id, cwd=home).returncode == 0
    assert schedules.list_schedules(archive) == []


def test_install_leaves_the_rest_of_the_crontab_alone(table):
    theirs = b"# caf\xe9\r\nMAILTO=me\n\n#* * * * * old # mark\n0 1 * * * backup # other-mark"
    table.write_bytes(theirs)
    for command in ("first", "second", "second"):
        crontab.install(command, "mark")
        assert table.read_bytes() == theirs + f"\n* * * * * {command} # mark\n".encode()
    assert (crontab.is_installed("mark"), crontab.is_installed("another")) == (True, False)


def test_a_crontab_that_cannot_be_read_is_not_replaced(table, monkeypatch):
    table.mkdir()
    with pytest.raises(Problem, match="cannot read your crontab"):
        crontab.install("command", "mark")
    monkeypatch.setenv("PATH", str(table))
    with pytest.raises(Problem, match="install cron"):
        crontab.install("command", "mark")


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("61 * * * *", "bad minute"),
        ("0 0 * * funday", "bad day-of-week"),
        ("0 0 31 2 *", "bad day-of-month"),
        ("* * * * * *", "it has 6 fields"),
        ("every day", "it has 2 fields"),
        ("@reboot", "it has 1 field"),
        ("0 0 */30 2 mon#2", "never due"),
    ],
)
def test_a_bad_cron_line_is_explained(cron, cause):
    with pytest.raises(UsageProblem, match=f"{cause}.*five fields"):
        schedules.parse_cron(cron)
