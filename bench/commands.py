"""What a command costs, and what a worker holds: `python -m bench.commands`."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
import trio

from ivralo.actors import events as e
from ivralo.runtime.programs import shell_program
from tests.support.commands import command
from tests.support.repository import make_repository, write_files
from tests.support.scripted import open_instance, scripted_session

TIMES = 41


def bare_seconds():
    began = time.perf_counter()
    subprocess.run(shell_program("true"), check=True)
    return time.perf_counter() - began


async def measure(workspace, steps, confined):
    """The seconds that each call took, the most that Trio was held up, and the megabytes held afterwards."""
    clock, held, pauses = [], [], []

    def weigh(seen):
        held.append(sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)) / 1e6)
        return "Done."

    def note(event):
        if isinstance(event, e.CallStarted | e.CallEnded) and event.tool == "run_command":
            assert getattr(event, "status", "ok") != "refused", event.text
            clock.append(time.perf_counter())

    async def watch():
        while True:
            began = time.perf_counter()
            await trio.sleep(0.005)
            if len(clock) % 2:
                pauses.append(time.perf_counter() - began - 0.005)

    first = [open_instance("Code", "code-engineer"), "Done."] if confined else [*steps, weigh]
    script = {"Begin": first, "Code": [*steps, weigh]}
    async with scripted_session(workspace, script, answers="y") as session, trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        with session.listen(note):
            await session.turn("Begin")
        nursery.cancel_scope.cancel()
    return [end - start for start, end in zip(clock[::2], clock[1::2], strict=True)], max(pauses, default=0), held[0]


async def main(folder):
    os.environ["IVRALO_HOME"] = str(folder / "home")
    os.environ |= {f"GIT_{role}_{part}": "bench" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    workspace = make_repository(folder / "workspace", {".gitignore": ".venv\nnode_modules\n"})
    write_files(workspace, {".venv/pyvenv.cfg": "", "node_modules/left/index.js": ""})
    bare = median(bare_seconds() for _ in range(TIMES))
    print(f"{'bash -c true, on its own':48} {bare * 1000:7.1f} ms")
    for label, confined in (("unconfined", False), ("confined", True)):
        seconds, _, megabytes = await measure(workspace, [command(f"true {n}") for n in range(TIMES)], confined)
        first = median([(await measure(workspace, [command("true")], confined))[0][0] for _ in range(5)])
        print(f"{label + ': a command adds':48} {(median(seconds) - bare) * 1000:7.1f} ms  target: under 60")
        print(f"{label + ': the first, which starts the worker':48} {(first - bare) * 1000:7.1f} ms")
        print(f"{label + ': held afterwards':48} {megabytes:7.1f} MB  target: under 15")
    (seconds,), pause, _ = await measure(workspace, [command("yes")], True)
    print(f"endless output: stopped in {seconds:.2f} s, longest pause {pause * 1000:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(main, Path(name).resolve())
