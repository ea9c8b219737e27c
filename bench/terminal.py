"""How quickly the real command answers keys: `python -m bench.terminal [INSTANCES]`."""

import os
import select
import statistics
import sys
import time

import psutil

from bench.picture import scratch_home
from tests.support.repository import make_repository
from tests.support.scripted import call, open_instance
from tests.support.server import IVRALO, serve
from tests.support.terminal import CTRL_U, ESC, IDLE, Terminal, open_terminal

INSTANCES = int(sys.argv[1]) if sys.argv[1:] else 32
PIECES_A_SECOND, KEYS, SIZE = 50, 200, (140, 40)
PATIENCE = 30
SETTINGS = f"[limits]\nmax_instances = {INSTANCES}\nmax_streams = {INSTANCES + 1}\n"
PARAGRAPH = "Some **bold** text, some `code` and a few more words to fill the line. " * 4 + "\n\n- one\n- two\n\n"


def wait_for(terminal, expected, began):
    """Seconds until the bytes come. pyte is fed afterwards, so that its own time does not count."""
    start = len(terminal.raw)
    while terminal.raw.find(expected.encode(), start) < 0:
        is_ready = select.select([terminal.master], [], [], PATIENCE)[0]
        assert is_ready and time.perf_counter() - began < PATIENCE, f"never saw {expected}"
        terminal.raw += os.read(terminal.master, 1 << 16)
    return time.perf_counter() - began


def respond(terminal, key, expected):
    while terminal.read():
        pass
    began = time.perf_counter()
    os.write(terminal.master, key.encode())
    return wait_for(terminal, expected, began)


def pause(terminal, seconds):
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        terminal.read(left)


def report(name, value, unit, target):
    print(f"{name:<58} {value:8.1f} {unit:<3} target: {target}")


def launch(folder):
    """From the start of the process, through the little program that gives it the terminal."""
    began = time.perf_counter()
    terminal = Terminal([IVRALO], folder, SIZE, {})
    try:
        wait_for(terminal, "Ask for", began)
        os.write(terminal.master, "Ω".encode())
        typing = wait_for(terminal, "Ω", began)
        return typing, typing if b"window" in terminal.raw else wait_for(terminal, "window", began)
    finally:
        terminal.close()


def under_load(folder):
    def stream(seen):
        while not server.closing.wait(1 / PIECES_A_SECOND):
            yield "some words "

    def answer(seen):
        while True:
            for word in PARAGRAPH.split(" "):
                if server.closing.wait(1 / PIECES_A_SECOND):
                    return
                yield f"{word} "

    script = {
        "begin": [[open_instance("dig", wait=False)] * INSTANCES, answer],
        "dig": [call("read_file", path="README.md"), stream],
    }
    with serve(script, SETTINGS) as server, open_terminal(folder, size=SIZE) as terminal:
        terminal.send("begin")
        terminal.until(lambda: len(server.requests("dig")) == 2 * INSTANCES and "bold" in terminal.shown)
        echoes = []
        for index in range(KEYS):
            key = chr(0x430 + index % 32)
            echoes.append(respond(terminal, key, key))
            terminal.press(CTRL_U * (index % 32 == 31))
            pause(terminal, 0.037)
        terminal.press(CTRL_U)
        questions = []
        for _ in range(10):
            pause(terminal, 0.3)
            questions.append(respond(terminal, ESC, "collect"))
            terminal.see("still running")
            terminal.press("k")
            terminal.see("instances at work")
        load = f"{INSTANCES} instances streaming"
        report(f"key echo, {load}: median", statistics.median(echoes) * 1000, "ms", "")
        report(f"key echo, {load}: 95th percentile", statistics.quantiles(echoes, n=20)[-1] * 1000, "ms", "50")
        report(f"Esc to its question, {load}: worst of 10", max(questions) * 1000, "ms", "150")
        report("times that the whole screen was cleared", terminal.raw.count(b"\x1b[2J"), "", "0")


def idle_and_long_answers(folder):
    script = {f"size {size}!": [PARAGRAPH * (size * 1000 // len(PARAGRAPH)) + "Ω"] for size in (1, 100, 400)}
    with serve(script), open_terminal(folder, size=SIZE) as terminal:
        terminal.turn("size 1!", "Ω")
        pause(terminal, 1)
        process = psutil.Process(terminal.process.pid)
        before, written = sum(process.cpu_times()[:2]), len(terminal.raw)
        pause(terminal, 5)
        report("CPU time in 5 idle seconds", (sum(process.cpu_times()[:2]) - before) * 1000, "ms", "0")
        report("bytes written in 5 idle seconds", len(terminal.raw) - written, "", "0")
        for size in (100, 400):
            seconds = respond(terminal, f"size {size}!\r", "Ω")
            report(f"a {size} KB answer, for each KB", seconds / size * 1000, "ms", "the same for both")
            pause(terminal, 0.5)
            terminal.see(IDLE)


def main():
    with scratch_home() as home:
        folder = make_repository(home / "project", {"README.md": "# Project\n"})
        with serve({}):
            typing, opened = zip(*(launch(folder) for _ in range(7)), strict=True)
        report("launch to a typed key on the screen: median of 7", statistics.median(typing) * 1000, "ms", "600")
        report("launch to an open session: median of 7", statistics.median(opened) * 1000, "ms", "")
        under_load(folder)
        idle_and_long_answers(folder)


if __name__ == "__main__":
    main()
