"""One measured run. It is the first process of new namespaces, so every other process there is the agent's."""

import asyncio
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from bench.race.agents import AGENTS, PORT
from bench.race.model import ANSWER, PROMPT, Model
from tests.cluster.namespace import bring_up_loopback

STOPPED_READERS = 8
STREAMING_READERS = 256
SECONDS = 400


def of_each_process(name):
    found = {}
    for place in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found[int(place.name)] = (place / name).read_text(errors="replace")
    return {pid: text for pid, text in found.items() if pid != 1}


def memory():
    return sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", "".join(of_each_process("smaps_rollup").values())))) / 1024


def sleepers():
    return list(of_each_process("cmdline").values()).count("sleep\x00300\x00")


async def watch_memory(model, ended):
    peak = 0
    while not (ended.done() or model.error):
        began, sample = time.monotonic(), await asyncio.to_thread(memory)
        if sample > 1.1 * peak:  # A child that has yet to call exec shares its parent's memory, and counts it again.
            sample = min(sample, await asyncio.to_thread(memory))
        peak = max(peak, sample)
        await asyncio.wait([ended], timeout=min(0.25, max(0.025, 10 * (time.monotonic() - began))))
    return peak


async def stop_commands(model, process, ended, how):
    deadline = time.monotonic() + 30
    while sleepers() < 2 * model.count and time.monotonic() < deadline and not ended.done():
        await asyncio.sleep(0.1)
    if ended.done() or not (before := sleepers()):
        return {"failed": model.error or "no command started"}
    process.send_signal(how)
    await asyncio.sleep(2)
    return {"commands left": sleepers(), "commands": before}


async def stop_streams(model, process, ended):
    while len(model.started) < model.count:
        await asyncio.sleep(0.1)
    await asyncio.sleep(1)
    began = time.monotonic()
    process.send_signal(signal.SIGINT)
    return {"Ctrl+C to exit s": await ended - began}


async def trial(name, case, installed):
    agent, log = AGENTS[name], Path("../log")
    count = int(case) if case.isdigit() else STREAMING_READERS if case == "streams" else STOPPED_READERS
    model = Model(agent, count, Path.cwd(), case.startswith("SIG"), case == "streams")
    await asyncio.start_server(model.serve, "127.0.0.1", PORT, backlog=4096)
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | agent.variables
    with log.open("w") as output:
        streams, began = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}, time.monotonic()
        process = subprocess.Popen(
            [*agent.command(installed), PROMPT], env=environment, start_new_session=True, **streams
        )
    ended = asyncio.get_running_loop().run_in_executor(None, lambda: (process.wait(), time.monotonic())[1])
    if case == "streams":
        return await stop_streams(model, process, ended)
    if case.startswith("SIG"):
        return await stop_commands(model, process, ended, signal.Signals[case])
    peak = await watch_memory(model, ended)
    if (
        model.error
        or process.returncode
        or len(model.finished) < count
        or not model.collected
        or ANSWER not in log.read_text()
    ):
        return {"failed": model.error or f"{len(model.finished)} of {count} readers finished: {log.read_text()[-300:]}"}
    return {
        "wall s": ended.result() - began,
        "CPU s": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
        "MiB": peak,
        "first request s": model.first_at - began,
        "first request KB": model.first_bytes / 1000,
        "most open": model.most_open,
    }


async def main(name, case, installed):
    try:
        result = await asyncio.wait_for(trial(name, case, Path(installed)), SECONDS)
    except TimeoutError:
        result = {"failed": f"it took over {SECONDS} s"}
    print(json.dumps(result), flush=True)
    os._exit(0)  # That ends every process in the namespace.


if __name__ == "__main__":
    bring_up_loopback()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The agent would inherit an ignored one.
    asyncio.run(main(*sys.argv[1:]))
