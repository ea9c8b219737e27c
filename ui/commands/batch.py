"""`ivralo batch`: many unattended tasks."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
import trio

from ivralo.actors.batch.orders import BatchOrder
from ivralo.actors.batch.results import RESULTS, Results, open_results, succeeded
from ivralo.actors.batch.running import Batch, LocalRunner, Runner
from ivralo.actors.batch.tasks import check_tasks, read_tasks
from ivralo.actors.events import Cost
from ivralo.actors.jobs.runner import take_order
from ivralo.actors.settings import Flags, find_home, load_settings, provider_of
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.messages import Effort, Json
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.text import one_line
from ivralo.ui.options import allow_option, effort_option, model_option
from ivralo.ui.plain import show
from ivralo.ui.signals import until_signalled
from ivralo.ui.text import visible

USUAL_JOBS = 4


@click.command("batch")
@click.argument("file", metavar="TASKS.jsonl", type=click.Path(path_type=Path))
@click.option("--out", metavar="DIR", required=True, type=click.Path(path_type=Path), help="For patches and results.")
@click.option("--jobs", metavar="N", type=click.IntRange(1, 10_000), help="Tasks at a time.")
@click.option("--ray", "address", metavar="ADDRESS", help="Run them on this Ray cluster.")
@click.option("--max-cost", metavar="DOLLARS", type=float, help="The most that the whole batch may cost.")
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0, min_open=True), help="For each task's turn.")
@model_option
@allow_option
@effort_option
def command(
    file: Path,
    out: Path,
    jobs: int | None,
    address: str | None,
    max_cost: float | None,
    timeout: float | None,
    model: str | None,
    allow: tuple[str, ...],
    effort: Effort | None,
) -> int:
    """Run each task of a file, unattended, in a fresh clone. Run it again to do what is unfinished."""
    with ExitStack() as stack:
        if (file := file.absolute()).exists() and not file.is_file():
            raise UsageProblem(f"{file} is no regular file, and it is read twice: save the tasks in one")
        ids = check_tasks(file)
        flags: Flags = {"model": model, "allow": allow, "effort": effort}
        with tempfile.TemporaryDirectory() as empty:
            checked = take_order("Check the flags.", Path(empty), flags | {"max_cost": max_cost})
        settings = load_settings(find_home(), checked.model)
        flags["model"] = settings.model
        results = stack.enter_context(open_results(out.absolute(), ids))
        # An address with a password or a query may hold a key.
        base_url = settings.base_url if address and not set("@?") & set(settings.base_url or "") else None
        here = Path.cwd()
        tasks = (task for task in read_tasks(file, here) if task.id not in results.finished)
        left, runner = len(ids) - len(results.finished), _local_runner(jobs, settings.model or "")
        if address is not None and left:
            from ivralo.actors.batch.cluster import open_cluster

            runner = stack.enter_context(open_cluster(address, jobs))
        progress = Progress(results, len(ids))
        batch = Batch(results, runner, left, max_cost, settings.limits.max_cost, progress.show_result)
        orders = (BatchOrder(task, flags, timeout, base_url) for task in tasks)
        whole = bool(trio.run(until_signalled, partial(_run, batch, orders, progress)))
    progress.finish(whole)
    return 130 if not whole else int(results.done != len(ids))


def _local_runner(jobs: int | None, model: str) -> Runner:
    """The embedded model takes the whole machine."""
    return LocalRunner(jobs or (1 if provider_of(model) == "local" else USUAL_JOBS))


async def _run(batch: Batch, orders: Iterable[BatchOrder], progress: "Progress") -> bool:
    async with open_nursery() as nursery:
        nursery.start_soon(progress.keep_drawing)
        await batch.run(orders)
        nursery.cancel_scope.cancel()
    return True


class Progress:
    """A line for each task. In a terminal, the totals stay below them."""

    def __init__(self, results: Results, total: int) -> None:
        self._results, self._total = results, total
        self._began, self._earlier = time.monotonic(), len(results.finished)
        self._is_live = bool(sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb")

    def show_result(self, line: Json) -> None:
        how = "done" if succeeded(line) else f"{line['status']}: {line['reason']}" if line["reason"] else "check failed"
        self._write(
            visible(f"{line['id']}: {one_line(how, 300)}") + f"  [{self._totals()}]" * (not self._is_live) + "\n"
        )

    async def keep_drawing(self) -> None:
        while self._is_live:
            self._write("")
            await trio.sleep(1)

    def finish(self, whole: bool) -> None:
        advice = f"The results are in {self._results.folder / RESULTS}" if whole else "Run it again to do the rest."
        show(sys.stderr, "\r\x1b[K" * self._is_live + f"{self._totals(False)}\n{visible(advice)}\n")

    def _write(self, text: str) -> None:
        totals = self._totals()[: shutil.get_terminal_size().columns - 1]
        show(sys.stderr, f"\r\x1b[K{text}{totals}" if self._is_live else text)

    def _totals(self, with_time: bool = True) -> str:
        results = self._results
        ended, parts = (
            results.done + results.failed,
            [f"{results.done} of {self._total} done", f"{results.failed} failed"],
        )
        parts.append(str(Cost(results.dollars, results.unpriced)))
        if with_time and self._earlier < ended < self._total:
            seconds = (time.monotonic() - self._began) / (ended - self._earlier) * (self._total - ended)
            parts.append(f"about {seconds:.0f} s left" if seconds < 100 else f"about {seconds / 60:.0f} min left")
        return " · ".join(parts)
