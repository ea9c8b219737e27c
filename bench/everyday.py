"""What every turn does, each as a ratio within one run: `python -m bench.everyday [SCALE] [search|patch|turn ...]`.

It needs `rg`. With a scale of 10, each job is ten times its size.
"""

import itertools
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
import trio

from bench.picture import scratch_home
from ivralo.actors import events as e
from tests.support.commands import command
from tests.support.repository import git, make_repository
from tests.support.scripted import call, open_instance, scripted_session
from tests.support.server import IVRALO, serve

RUNS = 5
SEARCHES = {"a rare word": "needle_in_here", "no match": "absent_everywhere", "an expression": r"def \w+_in_here\("}


def sources(count):
    """Files of about 4 KB, 50 to a folder."""
    chance = random.Random(1)
    rows = [f"    value_{chance.getrandbits(24):x} = compute({chance.random()}, other)\n" for _ in range(5000)]
    files = {f"d{n // 50}/f{n}.py": f"def f{n}():\n" + "".join(chance.sample(rows, 70)) for n in range(count)}
    return files | {f"d{count // 60}/z.py": "def needle_in_here(): pass\n"}


def timed(*line, cwd):
    began = time.perf_counter()
    subprocess.run(line, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    return time.perf_counter() - began


def show(title, ours, theirs, other):
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print(f"{title}: {ours * 1000:,.1f} ms, {ours / theirs:.2f} times {other} ({theirs * 1000:,.1f} ms)", flush=True)


async def search(folder, scale):
    workspace = make_repository(folder / "search", sources(20_000 * scale))
    for title, pattern in SEARCHES.items():
        ours, theirs = [], []
        async with scripted_session(workspace, {"Go": [call("search_files", pattern=pattern), "Done."]}) as session:
            for _ in range(RUNS):
                await session.turn("Go")
                (started, ended) = session.all(e.CallStarted)[-1], session.all(e.CallEnded)[-1]
                assert ("z.py:1" in ended.text) == (title != "no match"), ended.text
                ours.append(ended.time - started.time)
                theirs.append(timed("rg", "--smart-case", "-n", pattern, cwd=workspace))
        show(f"search_files for {title} in {20_000 * scale:,} files", ours, theirs, "rg")


async def patch(folder, scale):
    count, ours, theirs = 2000 * scale, [], []
    workspace = make_repository(folder / "patch", sources(count - 1))
    script = {"Begin": [open_instance("Rename", "code-engineer"), "Done."]}
    script["Rename"] = [command("git ls-files -z | xargs -0 sed -i '1s/def /def new_/'", timeout=600), "Renamed."]
    for _ in range(3 if scale == 1 else 1):
        await trio.sleep(1.1)  # Git reads again each file that is as young as its index.
        git(workspace, "status")
        async with scripted_session(workspace, script, answers="y") as session:
            assert len((await session.turn("Begin")).summary.changed) == count
        answer = next(one for one in session.all(e.Replied) if one.message.text == "Renamed.")
        ours.append(session.report(1).time - answer.time)
        git(workspace, "diff", f"--output={folder}/diff")
        git(workspace, "reset", "-q", "--hard")
        await trio.sleep(1.1)
        git(workspace, "status")
        theirs.append(timed("git", "apply", "--index", folder / "diff", cwd=workspace))
        assert git(workspace, "diff", "--cached", "--name-only").count(".py") == count
        git(workspace, "commit", "-qm", "Rename")
    show(f"From a coder's last answer to its report, for {count:,} files", ours, theirs, "git apply --index")


def unread(handler, replies):
    """A handler that gives the replies in turn. Parsing each request would take far longer than the turn itself."""

    class Handler(handler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            self._stream(next(replies))

    return Handler


async def turn(folder, scale):
    """The real command over HTTP, with no compaction. The server reads the command's CPU time at each request."""
    calls, used = 450 * scale, {}
    workspace = make_repository(folder / "turn", {f"f{n}.py": f"x = {n}\n" * 60 for n in range(calls + 1)})
    settings = "context_window = 100000000\n[limits]\nmax_steps = 100000\nmax_tokens = 1000000000"

    def step(number):
        if number in (10, 60, calls - 50, calls):
            (process,) = psutil.Process().children()
            used[number] = (
                sum(int(one.read_text().split()[0]) for one in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
                / 1e9
            )
        return call("read_file", path=f"f{number}.py") if number < calls else "Done."

    early, late = [], []
    for _ in range(3 if scale == 1 else 1):
        with serve({}, settings) as server:
            server.RequestHandlerClass = unread(server.RequestHandlerClass, map(step, itertools.count()))
            subprocess.run(
                [IVRALO, "ask", "Go"], cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
        early.append(used[60] - used[10])
        late.append(used[calls] - used[calls - 50])
    show(f"CPU for calls {calls - 50} to {calls} of a turn", late, early, "calls 10 to 60")


if __name__ == "__main__":
    size = next((int(word) for word in sys.argv[1:] if word.isdigit()), 1)
    for job in [one for one in (search, patch, turn) if one.__name__ in sys.argv] or (search, patch, turn):
        with scratch_home() as scratch:
            trio.run(job, scratch, size)
