"""Running a batch's tasks on a Ray cluster, which places them and retries those whose node is lost."""

import logging
import os
import pickle
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import trio
from attrs import Factory, define, evolve

from ivralo.actors.batch.orders import BatchOrder, BatchResult, unrun
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.git.cloning import bundle, is_address
from ivralo.runtime.text import one_line

RETRIES = 3
CONNECT_SECONDS = 5
GREETING_SECONDS = 60
MOST_BUNDLES = 8


@define(eq=False)
class RayRunner:
    _ray: ModuleType
    _jobs: int | None
    _task: Any
    _bundles: dict[str, Any] = Factory(dict)
    """Those of the latest repositories, in Ray's object store."""
    _bundling: trio.Lock = Factory(trio.Lock)
    _cpus: tuple[float, int] = (0.0, 0)

    @property
    def room(self) -> int:
        """A few more than the cluster can run, so that it never waits for the driver and its autoscaler sees a need."""
        if not self._jobs and trio.current_time() > self._cpus[0]:
            self._cpus = trio.current_time() + 10, int(self._ray.cluster_resources().get("CPU", 0))
        return self._jobs or self._cpus[1] + max(2, self._cpus[1] // 4)

    async def run(self, order: BatchOrder) -> BatchResult:
        ray, errors = self._ray, self._ray.exceptions
        try:
            source = None if is_address(order.task.repo) else await self._bundle(order.task.repo)
        except (Problem, OSError) as problem:
            return unrun(str(problem))
        reference = self._task.remote(version("ivralo"), pickle.dumps(evolve(order, travels=True)), source)
        done, token, future = trio.Event(), trio.lowlevel.current_trio_token(), reference.future()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        future.add_done_callback(wake)
        try:
            await done.wait()
            result: BatchResult | str = future.result()
        except trio.Cancelled:
            ray.cancel(reference, force=True)
            raise
        except errors.RayError as error:
            return unrun(
                f"the cluster lost it {RETRIES + 1} times: {one_line(str(getattr(error, 'cause', error)), 300)}"
            )
        if isinstance(result, str):
            raise Problem(result)
        return result

    async def _bundle(self, repository: str) -> Any:
        async with self._bundling:
            stored = self._bundles.pop(repository, None) or self._ray.put(await bundle(Path(repository)))
            self._bundles = dict(list(self._bundles.items())[1 - MOST_BUNDLES :]) | {repository: stored}
            return stored


@contextmanager
def open_cluster(address: str, jobs: int | None) -> Iterator[RayRunner]:
    """It never starts one. The current folder changes."""

    def on_node(wanted: str, order: bytes | None, source: bytes | None) -> object:
        """Ray sends this by value, so that it runs where ivralo is missing or different."""
        import importlib.metadata
        import pickle
        import socket

        found = next((one.version for one in importlib.metadata.distributions(name="ivralo")), None)
        if found != wanted:
            has = f"ivralo {found}" if found else "no ivralo"
            return (
                f"the node {socket.gethostname()} has {has}, and this is {wanted}: install that version on every node"
            )
        if order is None:
            return None
        from ivralo.actors.batch.orders import run_task

        return run_task(pickle.loads(order), source)

    ray = _connect(address)
    try:
        remote = ray.remote(on_node)
        _greet_nodes(ray, remote)
        yield RayRunner(
            ray, jobs, remote.options(num_cpus=1, max_retries=RETRIES, retry_exceptions=[ChildProcessError])
        )
    finally:
        ray.shutdown()


def _connect(address: str) -> ModuleType:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    try:
        import ray
    except ImportError:
        raise UsageProblem("--ray needs the extra ivralo[ray]: in its clone, run pip install '.[ray]'") from None
    if address != "auto":
        _require_reachable(address)
    os.chdir("/")  # Ray has its workers import from the driver's folder, which may be a stranger's repository.
    try:
        with _silence():
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:
        if "token" in str(error).lower() or "Authentication" in type(error).__name__:
            raise Problem(
                f"the Ray cluster at {address} did not take the token: set RAY_AUTH_TOKEN to the cluster's"
            ) from None
        raise Problem(f"cannot join the Ray cluster at {address}: {one_line(str(error), 300)}") from None
    return ray


def _require_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise UsageProblem(f"--ray takes HOST:PORT or auto, not {address!r:.60}") from None
    except OSError as error:
        raise Problem(
            f"no Ray cluster answers at {address} ({error.strerror or error}): start one, or correct --ray"
        ) from None


def _greet_nodes(ray: ModuleType, remote: Any) -> None:
    """A node that joins later, or is slow to answer, is checked with its first task."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    options = ({"num_cpus": 0, "scheduling_strategy": OnNode(node, soft=False)} for node in nodes)
    greetings = [remote.options(**one).remote(version("ivralo"), None, None) for one in options]
    for greeting in ray.wait(greetings, num_returns=len(greetings), timeout=GREETING_SECONDS)[0] if greetings else ():
        with suppress(ray.exceptions.RayError):
            if complaint := ray.get(greeting):
                raise Problem(complaint)


@contextmanager
def _silence() -> Iterator[None]:
    """Ray's native code writes its complaints straight to the error output."""
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
