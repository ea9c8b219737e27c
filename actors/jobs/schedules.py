"""Schedules: orders that become jobs at the times of a cron expression. The system's cron calls `run_due`."""

import io
import os
import struct
import time
from contextlib import suppress
from datetime import datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from attrs import evolve, frozen
from cronsim import CronSim, CronSimError

from ivralo.actors.jobs.jobs import Job, Order, is_running, start_job
from ivralo.actors.record.archive import Archive, id_prefix, not_one
from ivralo.actors.record.wire import dump
from ivralo.runtime import locks
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.store.database import new_id
from ivralo.runtime.text import one_line

_WRONG_CLOCK = 24 * 3600
"""A clock that goes back further than this was wrong before, and its times are not waited out."""
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = (
    "Give five fields, in quotes: minute (0-59), hour (0-23), day of month (1-31), month (1-12), day of week "
    '(0-7 or mon-sun). "30 2 * * mon-fri" is 02:30 on weekdays'
)


@frozen
class Schedule:
    id: str
    cron: str
    order: Order
    zone: str
    """The `TZ` under which it was added, which cron would not pass on. Empty for the system's zone."""
    served: float
    """Every due time up to this one is dealt with."""
    job: str | None = None
    """Its latest."""

    def next_due(self) -> float | None:
        times = (one.timestamp() for one in CronSim(self.cron, datetime.fromtimestamp(self.served, _zone(self.zone))))
        # In an hour that summer time repeats, the first time found may be one of the first pass.
        return next((one for one in times if one > self.served), None)

    def in_words(self) -> str:
        return CronSim(self.cron, datetime.now()).explain()


def parse_cron(cron: str) -> str:
    fields = _NICKNAMES.get(cron.strip().lower(), cron).split()
    try:
        if len(fields) != 5 or len(cron) > 1000:
            raise CronSimError(f"it has {len(fields)} field{'' if len(fields) == 1 else 's'}")
        if next(CronSim(" ".join(fields), datetime.now()), None) is None:
            raise CronSimError("it is never due")
    except CronSimError as error:
        raise UsageProblem(f"{cron!r:.80} is no cron expression: {str(error).lower()}. {_FORM}") from None
    return " ".join(fields)


def add_schedule(archive: Archive, cron: str, order: Order, now: float | None = None) -> Schedule:
    while True:
        schedule = Schedule(new_id(), parse_cron(cron), order, os.environ.get("TZ", ""), now or time.time())
        if archive.store.add("schedules", schedule.id, dump(schedule)):
            return schedule


def list_schedules(archive: Archive, prefix: str = "") -> list[Schedule]:
    return [archive.load(body, Schedule) for body in archive.store.documents("schedules", prefix)]


def remove_schedule(archive: Archive, name: str) -> Schedule:
    if len(found := list_schedules(archive, id_prefix(name))) != 1:
        listed = [f"{one.id}  {one.cron}  {one_line(one.order.prompt)}" for one in found or list_schedules(archive)]
        raise not_one("schedule", name, len(found), listed)
    archive.store.remove("schedules", found[0].id)
    return found[0]


def run_due(archive: Archive, now: float | None = None) -> list[Job]:
    """One job for each schedule that is due, however many times it missed, unless its last job is still running."""
    started: list[Job] = []
    with locks.holding(archive.lock("run-due")) as held:
        now = now or time.time()
        for schedule in list_schedules(archive) if held is not None else ():
            due = (schedule.next_due() or float("inf")) <= now
            # Marked first: a crash here costs one run, where the other order could repeat it every minute.
            if due or schedule.served > now + _WRONG_CLOCK:
                due &= _save(archive, schedule := evolve(schedule, served=now))
            if due and not (schedule.job and is_running(archive, schedule.job)):
                started.append(job := start_job(archive, schedule.order, schedule.id))
                _save(archive, evolve(schedule, job=job.id))
    return started


def _save(archive: Archive, schedule: Schedule) -> bool:
    return archive.store.replace("schedules", schedule.id, dump(schedule))


def _zone(name: str) -> tzinfo | None:
    """The zone that this `TZ` means: a file, a name or a rule. None leaves local time to the C library."""
    name = name.removeprefix(":") or "/etc/localtime"
    with suppress(OSError, KeyError, ValueError):
        return ZoneInfo.from_file(io.BytesIO(Path(name).read_bytes())) if name.startswith("/") else ZoneInfo(name)
    with suppress(ValueError):
        # Python reads a rule, such as JST-9, only as the last line of a zone file.
        empty = struct.pack(">5s15x6l7x", b"TZif2", 0, 0, 0, 0, 1, 1)
        return ZoneInfo.from_file(io.BytesIO(empty * 2 + f"\n{name}\n".encode()))
    return None
