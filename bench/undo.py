"""What recording a command's changes for undo adds to it, on 10,000 files: `python -m bench.undo`."""

import statistics
import time
import timeit
from contextlib import closing

import trio

from bench.picture import scratch_home
from ivralo.actors.settings import find_home
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.watching import Watch
from ivralo.runtime.objects.snapshots import Snapshots
from tests.support.repository import git, make_repository, write_files

FILES, RUNS = 10_000, 30


async def measure(watch, snapshots, title, command):
    seconds = []
    for number in range(RUNS):
        began = time.perf_counter()
        before = await watch.look()
        looked = time.perf_counter() - began
        command(number)
        began = time.perf_counter()
        await watch.changes(before, snapshots)
        seconds.append(looked + time.perf_counter() - began)
    print(f"{title}: {statistics.median(seconds) * 1000:.0f} ms")


async def main(folder):
    workspace = make_repository(folder / "big", {f"d{n // 50}/f{n}.py": f"x = {n}\n" * 40 for n in range(FILES)})
    await trio.sleep(1.1)  # Git reads again each file that is as young as its index.
    git(workspace, "status")
    seconds = timeit.repeat(lambda: git(workspace, "status"), number=1, repeat=RUNS)
    print(f"git status alone: {statistics.median(seconds) * 1000:.0f} ms")
    home = find_home()
    with (
        closing(Watch(Checkout(workspace, workspace, home))) as watch,
        closing(Snapshots(home)) as snapshots,
    ):
        await measure(watch, snapshots, "A command that changes nothing", lambda _: None)
        write_files(workspace, {f"d0/f{n}.py": "edited\n" for n in range(20)})
        await measure(watch, snapshots, "The same, beside 20 uncommitted files", lambda _: None)
        await measure(
            watch,
            snapshots,
            "One that changes a committed file",
            lambda n: write_files(workspace, {f"d1/f{50 + n}.py": ""}),
        )


if __name__ == "__main__":
    with scratch_home() as scratch:
        trio.run(main, scratch)
