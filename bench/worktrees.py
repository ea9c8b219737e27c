"""How soon a coder is ready in a repository of 10,000 files, and how sixteen at once treat the event loop."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import trio

from ivralo.actors import events as e
from tests.support.coding import coder, write
from tests.support.repository import git, make_repository
from tests.support.scripted import all_results, scripted_session

FILES, ROUNDS, AT_ONCE = 10_000, 5, 16


def plain_git(workspace):
    began = time.perf_counter()
    git(workspace, "worktree", "add", "-q", "--detach", "../plain")
    took = time.perf_counter() - began
    git(workspace, "worktree", "remove", "../plain")
    return took


async def one_coder(workspace):
    """From the reply that opens it to its first model request."""
    times = []

    def timed(step):
        return lambda _: (times.append(time.perf_counter()), step)[1]

    script = {"Begin": [timed(coder()), "Done."], "Code": [timed("Nothing to do.")]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    return times[1] - times[0]


async def many_coders(workspace):
    script = {f"Job {number}.": [write(f"job{number}", "done"), "Done."] for number in range(AT_ONCE)}
    script["Begin"] = [[coder(brief) for brief in script], all_results]
    stalls = []

    async def watch():
        while True:
            began = time.perf_counter()
            await trio.sleep(0.005)
            stalls.append(time.perf_counter() - began - 0.005)

    async with scripted_session(workspace, script, answers="y") as session, trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        ended = await session.turn("Begin")
        nursery.cancel_scope.cancel()
    landed = sum(bool(settled.landed) and not settled.kept for settled in session.all(e.WorktreeSettled))
    return landed, ended.summary.seconds, max(stalls)


async def main(folder):
    os.environ.update(HOME=str(folder), IVRALO_HOME=str(folder / "home"))
    (folder / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n")
    (folder / "home").mkdir()
    (folder / "home/config.toml").write_text(f"[limits]\nmax_instances = {AT_ONCE}\n")
    files = {f"package{number % 100}/module{number}.py": f"value = {number}\n" * 100 for number in range(FILES)}
    workspace = make_repository(folder / "workspace", files)
    git(workspace, "gc", "-q")
    git(workspace, "status")
    pairs = [(plain_git(workspace), await one_coder(workspace)) for _ in range(ROUNDS)]
    plain, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"git worktree add, {FILES:,} files: {plain:.3f} s (median of {ROUNDS})")
    print(f"a coder is ready: {ours:.3f} s, {ours / plain:.2f} times that (target: at most 1.3)")
    os.sync()  # Neither side is to pay for writing back the other's files.
    began = time.perf_counter()
    for number in range(AT_ONCE):
        git(workspace, "worktree", "add", "-q", "--detach", f"../plain{number}")
    bare = time.perf_counter() - began
    os.sync()
    landed, seconds, stall = await many_coders(workspace)
    print(f"{AT_ONCE} coders at once: {landed} landed their patches (target: {AT_ONCE}) in {seconds:.1f} s")
    print(f"that is {seconds / bare:.2f} times {AT_ONCE} of git worktree add, {bare:.1f} s (target: at most 3)")
    print(f"longest stall of the event loop: {stall * 1000:.0f} ms (target: under 100)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch).resolve())
