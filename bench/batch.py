"""ivralo's own cost for each task of a batch, and the driver's memory, against a scripted model.

python -m bench.batch [COUNT ...]         on this machine
python -m bench.batch --ray [COUNT ...]   on a head and two nodes, in a network namespace with only loopback
"""

import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil

from bench.picture import scratch_home
from tests.cluster.namespace import ADDRESS, can_isolate, isolated, open_cluster
from tests.support.batches import results_in, write_tasks
from tests.support.repository import make_repository
from tests.support.scripted import call
from tests.support.server import IVRALO, serve

SCRIPT = {"Edit": [call("edit_file", path="f0.py", old="x = 0", new="x = 1"), "Done."]}
JOBS = 2


def measure(folder, count, options):
    file = write_tasks(folder / "tasks", *({"id": f"t{n}", "repo": "source", "prompt": "Edit"} for n in range(count)))
    line = [IVRALO, "batch", file, "--out", folder / str(count), "--allow", "edit_file", *options]
    began, peak, cpu = time.monotonic(), 0, 0
    driver = psutil.Popen(line, stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.Error):
            peak, cpu = max(peak, driver.memory_info().rss), sum(driver.cpu_times()[:2])
        time.sleep(0.1)
    seconds = time.monotonic() - began
    assert driver.returncode == 0 and len(results_in(folder / str(count))) == count
    print(f"{count:,} tasks, {JOBS} at a time: {seconds * JOBS / count:.2f} s each", end="; ")
    print(f"the driver takes {cpu / count * 1000:.1f} ms of CPU for each, and {peak / 2**20:.0f} MiB", flush=True)


def main(counts, on_ray):
    with scratch_home() as folder, ExitStack() as stack:
        make_repository(folder / "source", {f"f{n}.py": f"x = {n}\n" for n in range(100)})
        if on_ray:
            cluster = stack.enter_context(open_cluster(folder))
            for name in "first", "second":
                cluster.add(name, cpus=1)
        stack.enter_context(serve(SCRIPT, "context_window = 100000"))
        for count in counts or (100, 1000):
            measure(folder, count, ["--ray", ADDRESS] if on_ray else ["--jobs", str(JOBS)])


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word.isdigit()]
    if "--ray" not in sys.argv:
        main(numbers, "--inside" in sys.argv)
    elif can_isolate():
        sys.exit(isolated("bench.batch", "--inside", *numbers))
    else:
        sys.exit("No network namespace can be made here, and Ray is never started outside one.")
