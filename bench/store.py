"""The commands on a store of 1,000 sessions and 200,000 calls. Run: python -m bench.store"""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from itertools import accumulate
from pathlib import Path

from ivralo.actors import events as e
from ivralo.actors.record.archive import Archive
from ivralo.actors.why.trace import trace
from ivralo.runtime.models.messages import Assistant, Call
from tests.support.server import IVRALO, serve

SESSIONS, CALLS, LONG_CALLS, ROUNDS = 1000, 200, 1000, 7
CLAIM = "deploy 4812 broke the nightly export"
UNTRUE = "deploy 7777 broke the nightly export"
FOUND = "2025-03-01 02:14:07 ERROR nightly export failed after deploy 4812"


def make_results():
    """Pages of 30 lines, about 2 KB, from a vocabulary in which the claim's words are common."""
    dice = random.Random(1)
    words = [f"word{number}" for number in range(5000)]
    words[20:24] = "deploy", "nightly", "export", "failed"
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lines = (" ".join(dice.choices(words, cum_weights=weights, k=8)) for _ in iter(int, 1))
    return ["\n".join(f"{number}\t{next(lines)}" for number in range(1, 31)) for _ in range(1009)]


def add_session(archive, workspace, calls, results):
    archive.touch(run := archive.new_run(), workspace, "What broke the nightly export?")
    events = [e.RunStarted(run, "main", "main", "main agent"), e.TaskStarted(run, "Go"), e.Heard(run, "Go", "user")]
    for number in range(calls):
        id, path = f"call_{number}", f"logs/{number}.log"
        text = FOUND if number == calls // 2 else random.choice(results)
        events += [
            e.Replied(run, Assistant("", (Call(id, "read_file", json.dumps({"path": path})),))),
            e.CallStarted(run, id, "read_file", path),
            e.CallEnded(run, id, "read_file", path, "ok", "30 lines", text),
        ]
    events += [e.Replied(run, Assistant(CLAIM)), e.Reported(run, "done", "", CLAIM, CLAIM, calls, 0, 0, 1.0)]
    with archive.store.transaction():
        for event in events:
            archive.append(event)
    return run


def seconds(home, folder, *arguments, code=0):
    began, environment = time.perf_counter(), os.environ | {"IVRALO_HOME": str(home)}
    command = [IVRALO, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == code, done
    return time.perf_counter() - began


def show(what, times, target):
    print(f"{what:58} {statistics.median(times):6.3f} s   target: {target}", flush=True)


def measure(folder):
    full, empty, long = (folder / name for name in ("full", "empty", "long"))
    for one in (full, empty, long):
        one.mkdir()
    random.seed(1)
    results = make_results()
    with closing(Archive(full)) as archive:
        sessions = [add_session(archive, folder, CALLS, results) for _ in range(SESSIONS)]
        add_session(archive, long, LONG_CALLS, results)
        for session in sessions[:20]:
            assert trace(archive, session, CLAIM).supported
    print(f"A store of {(full / 'store.sqlite3').stat().st_size >> 20} MB. Whole commands, median of {ROUNDS}:")
    show("sessions", [seconds(full, folder, "sessions") for _ in range(ROUNDS)], "0.5 s")
    for when in ("first in its session", "again"):
        times = [seconds(full, folder, "why", CLAIM, "--session", session) for session in sessions[-ROUNDS:]]
        show(f"why, {when}", times, "0.5 s")
    times = [seconds(full, folder, "why", UNTRUE, "--session", sessions[-1], code=1) for _ in range(ROUNDS)]
    show("why, no evidence, with its words in nearly every result", times, "0.5 s")
    os.environ["IVRALO_HOME"] = str(full)
    with serve({"Hello": ["Done."]}):
        (empty / "config.toml").write_text((full / "config.toml").read_text())
        pairs = [[seconds(home, folder, "ask", "Hello") for home in (empty, full)] for _ in range(ROUNDS)]
        show("ask, empty store", [pair[0] for pair in pairs], "-")
        show("ask, full store", [pair[1] for pair in pairs], "no slower")
        times = [seconds(full, long, "ask", "--continue", "Hello") for _ in range(ROUNDS)]
        show("ask --continue on 2,000 messages, to its answer", times, "1 s")


if __name__ == "__main__":
    for name in set(os.environ) - {"PATH", "HOME", "TMPDIR"}:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch).resolve())
