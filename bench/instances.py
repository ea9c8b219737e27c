"""The agent tree at scale: `python -m bench.instances`.

The real `ivralo ask` runs against a server in this process. The main agent opens N instances at once; each reads three
files and answers. A reply is 50 chunks (100 for an answer), one every 4 ms, so the script alone takes 1.8 s.
"""

import asyncio
import gc
import json
import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import trio

import ivralo
from tests.support.repository import make_repository
from tests.support.scripted import ScriptedModel, call, open_instance
from tests.support.server import IVRALO

TICK = 0.004
NOTES = {f"note{number}.txt": "A line of a small file of notes.\n" * 30 for number in range(3)}


def chunk(delta, finish=None, **more):
    event = f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}], **more})}\n\n"
    event += "data: [DONE]\n\n" * bool(finish)
    return b"%x\r\n%s\r\n" % (len(event), event.encode())


class Server:
    def __init__(self, instances, endless):
        self.instances, self.endless = instances, endless
        self.first_at = self.first_bytes = None
        self.streaming = 0
        self.all_streaming = asyncio.Event()

    def calls(self, messages):
        step = sum(message["role"] == "assistant" for message in messages)
        if messages[1]["content"] != "Fan out":
            return [call("read_file", path=name) for name in list(NOTES)[step : step + 1]]
        opening = [open_instance("Read the notes", wait=False)] * self.instances
        collecting = [call("instance_report", handle=number + 1) for number in range(self.instances)]
        return [opening, collecting, []][step]

    async def serve(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                self.first_at, self.first_bytes = self.first_at or time.monotonic(), self.first_bytes or len(body)
                await self.stream(writer, json.loads(body)["messages"])
        writer.close()

    async def stream(self, writer, messages):
        calls, word, began = self.calls(messages), chunk({"content": "word "}), time.monotonic()
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        endless = self.endless and messages[1]["content"] != "Fan out"
        self.streaming += endless
        if self.streaming == self.instances:
            self.all_streaming.set()
        for index in range(10**9 if endless else 50 if calls else 100):
            await asyncio.sleep(began + index * TICK - time.monotonic())
            if writer.is_closing():
                return
            writer.write(word)
        encoded = [
            {"index": index, "id": f"c{len(messages)}_{index}", "function": {"name": c.name, "arguments": c.arguments}}
            for index, c in enumerate(calls)
        ]
        usage = {"prompt_tokens": 100, "completion_tokens": 100}
        writer.write(chunk({"tool_calls": encoded}, "stop", usage=usage) + b"0\r\n\r\n")


async def fan_out(workspace, instances, stop=False):
    script = Server(instances, stop)
    async with await asyncio.start_server(script.serve, "127.0.0.1", 0, backlog=4096) as server:
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
            Path(home, "config.toml").write_text(
                f'model = "chat:any"\nbase_url = "http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"\n'
                f"[limits]\nmax_instances = {instances}\nmax_streams = {instances + 1}\n"
            )
            environment = {"PATH": os.defpath, "HOME": home, "IVRALO_HOME": home}
            cpu, began = children_cpu(), time.monotonic()
            process = subprocess.Popen(
                [IVRALO, "ask", "Fan out"],
                cwd=workspace,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            exited, memory = asyncio.create_task(asyncio.to_thread(lambda: (process.wait(), time.monotonic()))), 0
            if stop:
                await script.all_streaming.wait()
                await asyncio.sleep(1)
                began = time.monotonic()
                process.send_signal(signal.SIGINT)
            while not exited.done():
                with suppress(psutil.Error):
                    memory = max(
                        memory, getattr(facts := psutil.Process(process.pid).memory_full_info(), "pss", facts.rss)
                    )
                await asyncio.wait([exited], timeout=0.1)
            log.seek(0)
            ending = "stopped" if stop else "done, collected"
            assert len(re.findall(f"(?m)^Ended: .*: {ending}", log.read())) == instances, (
                "some instances did not finish"
            )
    return {
        "wall s": exited.result()[1] - began,
        "CPU ms each": (children_cpu() - cpu) * 1000 / instances,
        "MiB": memory / 2**20,
        "first request s": script.first_at - began,
        "first request bytes": script.first_bytes,
    }


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def median_of_three(*arguments):
    runs = [asyncio.run(fan_out(*arguments)) for _ in range(3)]
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


async def long_session(workspace):
    """Each turn opens and collects an instance that reads a file. The window is 32,000 tokens."""
    script = {"Agent:": ["A summary."], "Turn": [open_instance("Read"), "Done."]}
    script["Read"] = [call("read_file", path="note0.txt"), "A finding. " * 100]
    model, sizes = UnmeteredModel(script, window=32_000), {}
    async with ivralo.open_session(workspace, model=model) as session:
        for turn in range(1, 501):
            assert (await session.turn("Turn")).status == "done"
            model.seen.clear()
            if turn % 100 == 0:
                gc.collect()
                sizes[turn] = psutil.Process().memory_info().rss / 2**20
    print("MiB after turn " + ", ".join(f"{turn}: {size:.1f}" for turn, size in sizes.items()))


class UnmeteredModel(ScriptedModel):
    """With no usage reported, ivralo measures the history itself, and compacts when it is really full."""

    async def complete(self, request, on_text, on_aside=None):
        reply = await super().complete(request, on_text)
        return type(reply)(reply.message, None)


def main():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            IVRALO_HOME=f"{folder}/home", GIT_AUTHOR_NAME="Test", GIT_COMMITTER_NAME="Test", EMAIL="t@example.com"
        )
        workspace, results = make_repository(Path(folder, "workspace"), NOTES), {}
        for instances in map(int, sys.argv[1:] or (1, 64, 128, 256, 1024)):
            results[instances] = row = median_of_three(workspace, instances)
            print(f"{instances:5} instances: " + ", ".join(f"{value:,.2f} {name}" for name, value in row.items()))
        if not sys.argv[1:]:
            ratio = results[1024]["CPU ms each"] / results[128]["CPU ms each"]
            print(f"CPU for each of 1,024 against each of 128: {ratio:.2f} (target: at most 1.5)")
            seconds = median_of_three(workspace, 256, True)["wall s"]
            print(f"From Ctrl+C to exit with 256 streaming: {seconds:.2f} s (target: at most 0.5)")
            trio.run(long_session, workspace)


if __name__ == "__main__":
    main()
