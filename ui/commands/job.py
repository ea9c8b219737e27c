"""`ivralo job`: unattended turns that outlive the terminal."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import click

from ivralo.actors.events import Summary, TurnEnded
from ivralo.actors.jobs import jobs
from ivralo.actors.jobs.jobs import Job, Work
from ivralo.actors.record.archive import Archive
from ivralo.actors.settings import Flags
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import one_line
from ivralo.ui.listing import iso_time, local_time, open_archive, print_table
from ivralo.ui.options import session_options
from ivralo.ui.text import summary_lines, visible

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("job")
def command() -> None:
    """Run unattended turns in the background."""


@command.command()
@click.argument("prompt")
@session_options
def start(prompt: str, folder: Path, **flags: Unpack[Flags]) -> None:
    """Start a job, and print its id."""
    from ivralo.actors.jobs.runner import take_order
    from ivralo.ui.plain import ProgressLines

    order = take_order(prompt, folder, flags, ProgressLines())
    with open_archive() as archive:
        print(jobs.start_job(archive, order).id)


@command.command("list")
@json_option
def list_all(as_json: bool) -> None:
    """List the jobs, the newest first."""
    with open_archive() as archive:
        found = [(job, _checked(archive, job)) for job in jobs.list_jobs(archive)]
    if as_json:
        print(json.dumps([_facts(job) | checked for job, checked in found]))
        return
    rows = [
        (job.id, _status(job, checked), local_time(job.started), job.schedule or "-", one_line(job.order.prompt))
        for job, checked in found
    ]
    print_table(("id", "status", "started", "schedule", "prompt"), rows, "There is no job yet.")


@command.command()
@click.argument("id")
@json_option
def show(id: str, as_json: bool) -> None:
    """Print a job's status, its answer and what it would have changed."""
    with open_archive() as archive:
        job = jobs.find_job(archive, id)
        work, checked = jobs.work_of(archive, job), _checked(archive, job)
    if as_json:
        refused = [
            {"run": call.run, "tool": call.tool, "subject": call.subject, "change": call.would_change}
            for call in work.would_have_changed
        ]
        cost = work.summary.cost.total if work.summary else None
        done = {"answer": work.answer, "changed": work.changed, "would_have_changed": refused, "cost": cost}
        print(json.dumps(_facts(job) | done | checked))
    else:
        print(visible("\n".join(_lines(job, work, _status(job, checked)))))


@command.command()
@click.argument("id")
def stop(id: str) -> None:
    """Stop a job and all that it started."""
    with open_archive() as archive:
        if (job := jobs.find_job(archive, id)).status != "running":
            print(f"Job {job.id} had already ended: {job.status}.", file=sys.stderr)
        else:
            print(f"Job {job.id}: {jobs.stop_job(archive, job).status}.")


def _checked(archive: Archive, job: Job) -> Json:
    if not job.order.check or job.status == "running":
        return {}
    ended = archive.events(job.session, TurnEnded)[:1] if job.session else []
    summary = ended[0].summary if ended else Summary()
    caveats = {"caveats": summary.caveats} if summary.caveats else {}
    return {"check": summary.check or "failed", "proof": summary.proof, **caveats}


def _facts(job: Job) -> Json:
    return {
        "id": job.id,
        "status": job.status,
        "reason": job.reason,
        "prompt": job.order.prompt,
        "workspace": job.order.workspace,
        "started": iso_time(job.started),
        "schedule": job.schedule,
        "session": job.session,
        "notices": job.notices,
    }


def _status(job: Job, checked: Json) -> str:
    return job.status + ", check failed" * (job.status == "done" and checked.get("check") == "failed")


def _lines(job: Job, work: Work, status: str) -> Iterator[str]:
    yield f"Job {job.id} · {status} · started {local_time(job.started)}"
    facts = {
        "Prompt": one_line(job.order.prompt, 1000),
        "Workspace": job.order.workspace,
        "Schedule": job.schedule,
        "Session": job.session,
        "Reason": job.reason,
    }
    yield from (f"{title}: {fact}" for title, fact in facts.items() if fact)
    yield from (f"Notice: {text}" for text in job.notices)
    yield from (f"> {line}".rstrip() for line in work.answer.splitlines())
    if work.would_have_changed:
        yield "Would have changed:"
    for call in work.would_have_changed:
        yield f"  {call.tool} {call.subject}".rstrip()
        yield from (f"    {line}" for line in call.would_change.splitlines() if line != call.subject)
    if work.summary:
        yield from summary_lines(work.summary)
        yield from (f"Caveat: {text}" for text in work.summary.caveats)
    elif work.changed:
        yield f"Changed: {', '.join(work.changed)}"
