"""A batch on a head and two nodes, with a node and then the driver killed. It runs inside the namespace."""

import os
import signal
import subprocess
import sys
import threading

import psutil

from bench.picture import scratch_home
from tests.cluster.namespace import ADDRESS, open_cluster, until
from tests.support.batches import results_in, write_tasks
from tests.support.commands import command
from tests.support.repository import commit, git
from tests.support.server import IVRALO, run_ivralo, serve


def start_batch(folder, name, count, prompt, address=ADDRESS, **variables):
    tasks = ({"id": f"t{n}", "repo": "source", "prompt": prompt} for n in range(count))
    line = [IVRALO, "batch", write_tasks(folder / f"{name}.jsonl", *tasks), "--out", folder / name, "--ray", address]
    return subprocess.Popen(
        [*line, "--allow", "run_command"], env=os.environ | variables, stderr=subprocess.PIPE, text=True
    )


def task_processes():
    found = (one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"])
    return [
        one
        for one in found
        if {"ivralo.actors.batch.process", "999"} & set(one.info["cmdline"]) or "-I" in one.info["cmdline"]
    ]


def check_refusal(driver, cause):
    said = driver.communicate()[1]
    assert driver.returncode == 1 and cause in said and said.count("\n") == 1, said


def wait_for(held, count, driver):
    for _ in range(count):
        until(lambda: held.acquire(blocking=False) or driver.poll() is not None)
        assert driver.poll() is None, driver.communicate()[1]


def main(count):
    hold, held = threading.Event(), threading.Semaphore(0)

    def answer(seen):
        if hold.is_set() and "first" in seen.results[0]:
            held.release()
            server.hang(seen)
        return f"It ran on {seen.results[0].split()[0]}."

    script = {"work": [command("echo $NODE | tee where"), answer]}
    with scratch_home() as folder, open_cluster(folder) as cluster, serve(script) as server:
        script["hang"] = [command("setsid sleep 999 &"), lambda seen: held.release() or server.hang(seen)]
        git(folder, "init", "-q", "source")
        commit(folder / "source", {"a": "a"})
        for name in "first", "second":
            cluster.add(name, IVRALO_API_KEY=f"key-of-{name}")

        for how in signal.SIGINT, signal.SIGKILL:
            driver = start_batch(folder, how.name, 8, "hang")
            wait_for(held, 4, driver)
            assert task_processes()
            driver.send_signal(how)
            until(lambda: not task_processes(), 5)
            driver.communicate()

        driver = start_batch(folder, "work", count, "work", IVRALO_API_KEY="key-of-driver")
        until(lambda: len(results_in(folder / "work")) >= count // 4)
        hold.set()
        wait_for(held, 1, driver)
        cluster.kill("first")
        said = driver.communicate()[1]
        results = results_in(folder / "work")
        assert driver.returncode == 0 and len(results) == count, said
        assert {one["answer"] for one in results.values()} <= {"It ran on first.", "It ran on second."}
        assert server.keys == {"Bearer key-of-first", "Bearer key-of-second"}
        git(folder / "source", "apply", "--check", folder / "work/t0.patch")
        assert results["t0"]["answer"] in run_ivralo("show", results["t0"]["session"], cwd=folder).stdout

        check_refusal(start_batch(folder, "bad", 1, "work", RAY_AUTH_TOKEN="wrong"), "token")
        check_refusal(start_batch(folder, "bad", 1, "work", "127.0.0.1:1"), "no Ray cluster answers")
        (other := folder / "other/ivralo-0.0.1.dist-info").mkdir(parents=True)
        (other / "METADATA").write_text("Metadata-Version: 2.1\nName: ivralo\nVersion: 0.0.1\n")
        check_refusal(start_batch(folder, "bad", 1, "work", PYTHONPATH=str(other.parent)), "this is 0.0.1")
    print(f"{count} tasks gave {len(results)} results.")


if __name__ == "__main__":
    main(int(sys.argv[1]))
