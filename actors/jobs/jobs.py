"""Jobs: unattended turns, each in a process of its own that outlives the terminal.

A job is running exactly as long as its lock is held. The starter takes the lock and hands it to the process.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, cast

from attrs import evolve, frozen

from ivralo.actors import events as e
from ivralo.actors.record.archive import Archive, id_prefix, not_one
from ivralo.actors.record.wire import dump
from ivralo.actors.settings import Flags
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Effort
from ivralo.runtime.store.database import new_id
from ivralo.runtime.text import one_line

KEY_FILE = "schedule.env"
"""In `<home>`: the variables for jobs that cron starts. The user writes it, and ivralo never does."""
MOST_NOTICES = 50
STOP_SECONDS = 10
"""What a job gets to end in order, before it is killed."""


@frozen
class Order:
    """What a job is to do. It holds no key: the job takes those from its environment."""

    prompt: str
    workspace: str
    model: str | None = None
    allow: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    """The names of the variables that said where its model is."""
    effort: Effort | None = None
    max_cost: float | None = None
    check: str | None = None
    add_dirs: tuple[str, ...] = ()
    plan: bool | None = None

    @property
    def flags(self) -> Flags:
        return cast(Flags, {name: getattr(self, name) for name in Flags.__annotations__})


@frozen
class Job:
    id: str
    order: Order
    started: float
    schedule: str | None = None
    session: str | None = None
    status: Literal["running", e.Status] = "running"
    reason: str = ""
    notices: tuple[str, ...] = ()
    """What a terminal would have shown the user, such as a worktree that could not be recovered."""


@frozen
class Work:
    """What a job has done so far."""

    answer: str = ""
    changed: tuple[str, ...] = ()
    would_have_changed: tuple[e.CallEnded, ...] = ()
    summary: e.Summary | None = None


def start_job(archive: Archive, order: Order, schedule: str | None = None) -> Job:
    job = Job(new_id(), order, time.time(), schedule)
    if (lock := locks.acquire(job_lock(archive, job.id))) is None:
        return start_job(archive, order, schedule)
    try:
        if not archive.store.add("jobs", job.id, dump(job)):
            return start_job(archive, order, schedule)
        # -P and another folder, so that no file of the workspace is imported in place of a module.
        command = [sys.executable, "-P", "-m", "ivralo.actors.jobs.process", job.id, str(lock)]
        subprocess.run(
            command,
            cwd=archive.home,
            env=os.environ | {"IVRALO_HOME": str(archive.home)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        raise Problem(f"the job's process could not start: `{' '.join(command[:4])}` gave {error.returncode}") from None
    finally:
        os.close(lock)
    return job


def list_jobs(archive: Archive, prefix: str = "") -> list[Job]:
    """The newest first."""
    return [_as_it_stands(archive, job) for job in _stored(archive, prefix)]


def find_job(archive: Archive, name: str) -> Job:
    if len(found := list_jobs(archive, id_prefix(name))) == 1:
        return found[0]
    listed = [f"{job.id}  {job.status}  {one_line(job.order.prompt)}" for job in found or list_jobs(archive)]
    raise not_one("job", name, len(found), listed)


def save_job(archive: Archive, job: Job) -> None:
    archive.store.replace("jobs", job.id, dump(job))


def stop_job(archive: Archive, job: Job) -> Job:
    """Returns once its process has ended, which takes all that it started along."""
    lock = job_lock(archive, job.id)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        deadline, sent = time.monotonic() + STOP_SECONDS, False
        while locks.is_held(lock) and time.monotonic() < deadline:
            with suppress(FileNotFoundError, ProcessLookupError):
                if not sent and (pid := lock.read_text()):
                    os.kill(int(pid), ending)
                    sent = True
            time.sleep(0.02)
    if locks.is_held(lock):
        raise Problem(f"job {job.id} has not ended, although process {lock.read_text()} was killed: try again")
    archive.store.recover(wait=True)
    (job,) = _stored(archive, job.id)
    if job.status == "running":
        save_job(archive, job := evolve(job, status="stopped", reason="stopped by the user"))
    lock.unlink(missing_ok=True)
    return job


def work_of(archive: Archive, job: Job) -> Work:
    if job.session is None:
        return Work()
    answer, changed, refused = "", dict[str, None](), list[e.CallEnded]()
    turns, kinds = 0, (e.TaskStarted, e.Replied, e.CallEnded, e.FilesChanged, e.TurnEnded)
    for event in archive.session_events(job.session, *kinds):
        match event:
            case e.TaskStarted(call=None) if (turns := turns + 1) > 1:
                break  # The user resumed its session.
            case e.Replied() if event.run == job.session:
                answer = event.message.text.strip() or answer
            case e.CallEnded() if event.would_change:
                refused.append(event)
            case e.FilesChanged(in_workspace=True):
                changed.update(dict.fromkeys(event.paths))
            case e.TurnEnded():
                return Work(event.answer, tuple(changed), tuple(refused), event.summary)
    return Work(answer, tuple(changed), tuple(refused))


def is_running(archive: Archive, id: str) -> bool:
    return locks.is_held(job_lock(archive, id))


def job_lock(archive: Archive, id: str) -> Path:
    """It holds the id of the job's process."""
    return archive.lock(f"job-{id}")


def _stored(archive: Archive, prefix: str) -> list[Job]:
    return [archive.load(body, Job) for body in archive.store.documents("jobs", prefix)]


def _as_it_stands(archive: Archive, job: Job) -> Job:
    if job.status != "running" or is_running(archive, job.id):
        return job
    (job,) = _stored(archive, job.id)  # It may have ended in order since it was read.
    return evolve(job, status="failed", reason="its process ended abruptly") if job.status == "running" else job
