"""Time the file tools on large inputs: `python -m bench.file_tools [LOG_MEGABYTES]`."""

import os
import resource
import sys
import sysconfig
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import trio

from ivralo.actors import events as e
from tests.support.repository import make_repository
from tests.support.scripted import call, scripted_session


def write_log(path, megabytes):
    with path.open("w") as log:
        for minute in range(megabytes):
            line = f"{datetime(2025, 3, 1) + timedelta(minutes=minute)} INFO served a request".ljust(127, ".")
            log.write(f"{line}\n" * 8192)


async def measure(workspace, label, step, times=1):
    async with scripted_session(workspace, {"Begin": [*[step] * times, "Done."]}, allow=["edit_file"]) as session:
        seconds = []

        def clock(event):
            if isinstance(event, e.CallStarted | e.CallEnded):
                seconds.append(time.perf_counter())

        with session.listen(clock):
            await session.turn("Begin")
    median = sorted(end - start for start, end in zip(seconds[::2], seconds[1::2], strict=True))[times // 2]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(f"{label:32} {median * 1000:9.1f} ms  peak {peak:4} MB  {session.all(e.CallEnded)[-1].summary[:70]}")


async def main(folder, megabytes):
    os.environ["IVRALO_HOME"] = str(folder / "home")
    os.environ |= {f"GIT_{role}_{part}": "bench" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    workspace = make_repository(folder / "workspace", {"small.py": "x = 1\n" * 50})
    write_log(workspace / "app.log", megabytes)
    (workspace / "big.py").write_text("".join(f"value_{number} = {number}\n" for number in range(100_000)))
    packages = Path(sysconfig.get_path("purelib"))
    await measure(workspace, "read a small file", call("read_file", path="small.py"), 101)
    await measure(packages, "list installed packages", call("list_files"))
    await measure(packages, "search installed packages", call("search_files", pattern="no such te[x]t"))
    await measure(workspace, "end of the log", call("read_log", source="app.log"))
    await measure(workspace, "its first minute", call("read_log", source="app.log", until="2025-03-01 00:00"))
    await measure(workspace, "a word that it lacks", call("read_log", source="app.log", pattern="error"))
    await measure(workspace, "its last line by number", call("read_file", path="app.log", offset=megabytes * 8192))
    await measure(workspace, "loose edit, 100,000 lines", call("edit_file", path="big.py", old="value_7=7", new="y"))
    await measure(workspace, "failed edit, 100,000 lines", call("edit_file", path="big.py", old="value_8=9", new="y"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(main, Path(name).resolve(), int(sys.argv[1]) if sys.argv[1:] else 2048)
