"""Twenty small tasks on any model: `python -m bench.live.suite --model local`."""

import argparse
import math
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import trio
from attrs import frozen

from bench.live.projects import build
from bench.live.task import Outcome, Task
from bench.live.tasks import TASKS
from bench.live.unseen import UNSEEN
from ivralo import open_session
from ivralo.actors import events as e
from ivralo.actors.settings import find_home, load_settings
from ivralo.runtime.models.providers import open_model

TEST_RUNNERS = (
    "pytest",
    *(f"{python} -m {name}" for python in ("python", "python3") for name in ("pytest", "unittest")),
)
FOR_FIXES = ["edit_file", *(f"run_command({runner}{rest})" for runner in TEST_RUNNERS for rest in ("", " *"))]


@frozen
class Attempt:
    task: Task
    outcome: Outcome
    verdict: str
    """`passed`, `failed` or `timed out`."""
    seconds: float

    def __str__(self):
        calls = sum(isinstance(event, e.CallEnded) for event in self.outcome.events)
        return f"{self.task.name:14} {self.task.kind:9} {self.verdict:10} {self.seconds:4.0f} s  {calls} calls"


async def attempt(task, model, folder, seconds=math.inf, watch=lambda event: None):
    """One unattended turn, with none of the user's settings. Reuse `folder`, so that the model's prefix cache hits."""
    workspace, events, answer = folder / "workspace", [], ""
    shutil.rmtree(workspace, ignore_errors=True)
    commits = build(workspace, task.project)
    began = trio.current_time()
    with patch.dict(os.environ, IVRALO_HOME=str(folder / "home")), trio.move_on_after(seconds) as limit:
        async with open_session(workspace, model=model, allow=FOR_FIXES if task.kind == "fix" else ()) as session:
            with session.listen(events.append), session.listen(watch):
                answer = (await session.turn(task.prompt, last=True)).answer
    took, outcome = trio.current_time() - began, Outcome(workspace, commits, answer, events)
    verdict = "timed out" if limit.cancelled_caught else "passed" if task.check(outcome) else "failed"
    return Attempt(task, outcome, verdict, took)


def trace(event):
    match event:
        case e.Replied():
            for line in filter(None, [event.message.text, *(f"{c.name} {c.arguments}" for c in event.message.calls)]):
                print(f"    {event.run} {line!r:.600}", flush=True)
        case e.CallEnded():
            print(f"    {event.run}   {event.status}: {event.summary!r}", flush=True)
        case e.Reported(reason=reason) if reason:
            print(f"    {event.run} {event.status}: {reason!r}", flush=True)


def tally(attempts):
    kinds = {one.task.kind: [] for one in attempts}
    for one in attempts:
        kinds[one.task.kind].append(one.verdict == "passed")
    counts = ", ".join(f"{kind} {sum(passes)} of {len(passes)}" for kind, passes in kinds.items())
    late = sum(one.verdict == "timed out" for one in attempts)
    return f"{counts}; {late} timed out; {sum(one.seconds for one in attempts):.0f} s"


async def run(options):
    home = find_home()
    endpoint = load_settings(home, options.model).endpoint(options.model)
    groups = {"Tuned on": TASKS, "Unseen": UNSEEN if options.unseen else []}
    watch = trace if options.trace else lambda event: None
    with tempfile.TemporaryDirectory(prefix="ivralo-") as folder:
        async with open_model(options.model, endpoint, home, lambda step: None) as model:
            for title, tasks in groups.items():
                attempts = []
                for task in tasks:
                    if not options.only or task.name in options.only:
                        attempts.append(await attempt(task, model, Path(folder).resolve(), options.seconds, watch))
                        print(attempts[-1], flush=True)
                if attempts:
                    print(f"{title}: {tally(attempts)}\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="PROVIDER:NAME, or local")
    parser.add_argument("--only", nargs="+", choices=[task.name for task in TASKS], metavar="TASK")
    parser.add_argument("--unseen", action="store_true", help="also run the five tasks that nothing is tuned on")
    parser.add_argument("--seconds", type=float, default=300, help="the time for one task")
    parser.add_argument("--trace", action="store_true", help="print each reply and result")
    trio.run(run, parser.parse_args())


if __name__ == "__main__":
    main()
