"""A real Ray cluster, in a network namespace that has only loopback.

Ray probes cloud metadata addresses and posts a report even with its statistics off, so it is never started outside one.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

UNSHARE = ["unshare", *["--map-root-user"] * (os.getuid() != 0), "-n", "-p", "-f", "--kill-child", "--mount-proc"]
ADDRESS = "127.0.0.1:6379"
RAY = str(Path(sys.executable).with_name("ray"))


def can_isolate():
    with suppress(OSError):
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    return False


def isolated(module, *arguments):
    """Run a module of the project in such a namespace. All that it starts ends with it."""
    # The shell is the namespace's first process, and so collects orphans.
    line = [*UNSHARE, "sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(line, cwd=Path(__file__).parents[2]).returncode


def bring_up_loopback():
    """It fails anywhere but in a fresh namespace, where no interface is up."""
    assert os.getppid() <= 1 and not any(one.isup for one in psutil.net_if_stats().values()), "this is no new namespace"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH14x", b"lo", 0x41))


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"never: {condition}"
        time.sleep(0.05)
    return found


class Cluster:
    def __init__(self, folder):
        self._folder, self.nodes = folder, {}

    def start(self, name, *options, **variables):
        """Each node has a home of its own."""
        (home := self._folder / name).mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = os.environ | {"HOME": str(home), "IVRALO_HOME": str(home / "ivralo"), "NODE": name, **variables}
        line = [RAY, "start", "--block", "--node-ip-address=127.0.0.1", "--object-store-memory=200000000", *options]
        with (home / "log").open("w") as log:
            self.nodes[name] = subprocess.Popen(
                line, env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=log, stderr=log
            )
        until(lambda: "Ray runtime started" in (home / "log").read_text() or self.nodes[name].poll() is not None)
        assert self.nodes[name].poll() is None, (home / "log").read_text()

    def add(self, name, cpus=2, **variables):
        self.start(name, f"--address={ADDRESS}", f"--num-cpus={cpus}", **variables)

    def kill(self, name):
        node = psutil.Process(self.nodes[name].pid)
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


@contextmanager
def open_cluster(folder):
    """A head that runs no task."""
    bring_up_loopback()
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=os.urandom(16).hex(),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:1/",
        RAY_TMPDIR=str(folder),
        RAY_health_check_period_ms="1000",
        RAY_health_check_failure_threshold="3",
    )
    (cluster := Cluster(folder)).start("head", "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
    yield cluster
