"""`ivralo schedule`: jobs at the times of a cron expression."""

import hashlib
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Unpack

import click

from ivralo.actors.jobs import schedules
from ivralo.actors.jobs.jobs import KEY_FILE
from ivralo.actors.jobs.schedules import Schedule
from ivralo.actors.settings import Flags, find_home
from ivralo.runtime import crontab
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import one_line
from ivralo.ui.listing import iso_time, local_time, open_archive, print_table
from ivralo.ui.options import session_options
from ivralo.ui.text import visible


@click.group("schedule")
def command() -> None:
    """Start jobs at set times, through the system's cron."""


@command.command()
@click.argument("cron")
@click.argument("prompt")
@session_options
def add(cron: str, prompt: str, folder: Path, **flags: Unpack[Flags]) -> None:
    """Add a schedule, and print its id. CRON is in local time, such as "30 2 * * mon-fri"."""
    from ivralo.actors.jobs.runner import take_order, variables_used
    from ivralo.ui.plain import ProgressLines

    cron = schedules.parse_cron(cron)
    order = take_order(prompt, folder, flags, ProgressLines())
    home = find_home()
    with open_archive() as archive:
        schedule = schedules.add_schedule(archive, cron, order)
    print(schedule.id, flush=True)
    _say(f"{schedule.in_words()}. First due at {_due(schedule)}.")
    if names := variables_used(order):
        _say(f"Cron will not pass on {', '.join(names)}. Put a line NAME=value for each in {home / KEY_FILE}.")
    if not crontab.is_installed(_mark(home)):
        _say("Nothing starts it yet: run `ivralo schedule install` once.")


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_all(as_json: bool) -> None:
    """List the schedules."""
    with open_archive() as archive:
        found = schedules.list_schedules(archive)
    if as_json:
        print(json.dumps([_facts(one) for one in found]))
        return
    rows = [
        (one.id, one.cron, _due(one), one.job or "-", one.order.workspace, one_line(one.order.prompt)) for one in found
    ]
    print_table(("id", "cron", "next due", "last job", "workspace", "prompt"), rows, "There is no schedule yet.")


@command.command()
@click.argument("id")
def remove(id: str) -> None:
    """Remove a schedule. A job that it started goes on."""
    with open_archive() as archive:
        print(f"Removed schedule {schedules.remove_schedule(archive, id).id}.")


@command.command("run-due")
def run_due() -> None:
    """Start the jobs that are due, and print their ids. Cron calls this."""
    with open_archive() as archive:
        for job in schedules.run_due(archive):
            print(job.id)


@command.command()
def install() -> None:
    """Add one line to your crontab, which calls run-due every minute."""
    home = find_home()
    keys, python = shlex.quote(str(home / KEY_FILE)), shlex.quote(sys.executable)
    call = f"IVRALO_HOME={shlex.quote(str(home))} {python} -P -m ivralo.ui schedule run-due >/dev/null"
    line = crontab.install(f"set -a; [ -f {keys} ] && . {keys}; {call}", _mark(home))
    print(visible(f"Your crontab has this line:\n{line}"), flush=True)
    _say(f"Cron passes on none of your variables. Put keys, and PATH if jobs run commands, in {home / KEY_FILE}.")


def _mark(home: Path) -> str:
    # Each home has its own schedules, and so its own line.
    return f"ivralo-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"


def _due(schedule: Schedule) -> str:
    return local_time(due) if (due := schedule.next_due()) else "never"


def _facts(schedule: Schedule) -> Json:
    order, due = schedule.order, schedule.next_due()
    return {
        "id": schedule.id,
        "cron": schedule.cron,
        "next_due": due and iso_time(due),
        "last_job": schedule.job,
        "prompt": order.prompt,
        "workspace": order.workspace,
        "model": order.model,
        "allow": order.allow,
    }


def _say(text: str) -> None:
    print(visible(text), file=sys.stderr)
