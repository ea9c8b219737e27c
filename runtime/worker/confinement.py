"""Opening a worker for a worktree or the workspace, confined by the operating system."""

import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import get_args

import trio
from attrs import evolve

from ivralo.runtime.environment import confined_environment, user_environment
from ivralo.runtime.errors import Refusal
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.watching import Before
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.programs import find_program, trusted_environment
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.mounts import ISOLATION, Copies, Mounts
from ivralo.runtime.sandbox.placeholders import placeholders
from ivralo.runtime.text import one_line
from ivralo.runtime.worker import bubblewrap, seatbelt
from ivralo.runtime.worker.dependencies import Dependencies, prepare_dependencies
from ivralo.runtime.worker.git_view import COPY_INDEX, GIT, git_view
from ivralo.runtime.worker.process import CannotStart, Launch, Worker, open_worker
from ivralo.runtime.worker.proxy import PROXY_PORT, Network, serve
from ivralo.runtime.worker.workspace_view import Layout, workspace_view

_WAY_OUT = "Inside a container that you trust, set confine = false in config.toml"
# Bytecode that the project does not ignore would end up in the patch.
_TIDY = {"PYTHONDONTWRITEBYTECODE": "1"}
# Package managers then use their caches, or fail at once.
_OFFLINE = {"UV_OFFLINE": "1", "npm_config_offline": "true", "CARGO_NET_OFFLINE": "true"}
# They wait while the user is asked about a host, and reach for none by themselves.
_ONLINE = {
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{PROXY_PORT}"),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
    **dict.fromkeys(("npm_config_update_notifier", "npm_config_audit", "npm_config_fund"), "false"),
    "npm_config_prefer_offline": "true",
    "npm_config_fetch_retries": "0",
    "NODE_USE_ENV_PROXY": "1",
    "PIP_RETRIES": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_TIMEOUT": "300",
    "UV_HTTP_TIMEOUT": "300",
}
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_STEPS = """AppArmor keeps user namespaces from bwrap. To allow them, run:
sudo tee /etc/apparmor.d/bwrap <<'END'
abi <abi/4.0>,
include <tunables/global>
profile bwrap {program} flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/bwrap
"""


async def check_confinement() -> str:
    """Empty if coders' commands can be confined here; otherwise the cause and the fix."""
    try:
        if sys.platform == "darwin":
            launch = Launch(Path("/"), confined_environment(), around_programs=(seatbelt.PROGRAM, "-p", seatbelt.BASE))
        else:
            launch = Launch(Path("/"), confined_environment(), (_bubblewrap(Path.cwd()), *ISOLATION))
        async with open_worker(launch) as worker:
            await _try_out(worker)
    except CannotStart as failure:
        return _explain(failure)
    except Refusal as refusal:
        return str(refusal)
    return ""


async def check_copies(home: Path) -> str:
    """Where confinement starts: empty if its copies of dependencies can be written, otherwise the cause and the fix."""
    if sys.platform != "linux":
        return ""
    with tempfile.TemporaryDirectory() as name:
        (sample := places.real(name) / "sample").mkdir()

        def mounts(copies: Copies) -> Mounts:
            (made := Mounts(sample, home, copies)).show_tools(os.environ, [], [])
            made.copy(sample, sample)
            return made

        async with AsyncExitStack() as stack:
            launch = Launch(Path("/"), confined_environment())
            worker = await start_sandbox(stack, _bubblewrap(Path.cwd()), launch, mounts, "dependencies and caches")
    fix = _apparmor_steps("") or "Install bubblewrap 0.11 or later, on Linux 5.11 or later"
    return "".join(f"{shortfall} {fix}" for shortfall in worker.launch.shortfalls)


@asynccontextmanager
async def open_confined(
    checkout: Checkout, worktree: Worktree, network: Network, scripts: Sequence[Path] = ()
) -> AsyncIterator[Worker]:
    """One sandbox serves all of a coder's programs, so they share its loopback and its throwaway files."""
    async with AsyncExitStack() as stack:
        try:
            if sys.platform == "darwin":
                worker = await _open_seatbelt(stack, checkout, worktree)
            else:
                worker = await _open_bubblewrap(stack, checkout, worktree, network, scripts)
        except CannotStart as failure:
            raise Refusal(_explain(failure)) from None
        async with _serving(worker, network):
            yield worker


@asynccontextmanager
async def open_in_workspace(
    checkout: Checkout, before: Before, layout: Layout, network: Network
) -> AsyncIterator[Worker]:
    """A sandbox in which the workspace itself is writable."""
    program = _bubblewrap(checkout.workspace)
    environment = _bubblewrap_environment([place for place, _ in layout.copied], network)
    async with AsyncExitStack() as stack:
        stack.enter_context(placeholders(checkout.root, checkout.home, layout.absent))
        folder = places.real(stack.enter_context(tempfile.TemporaryDirectory()))
        mounts = partial((await workspace_view(checkout, before, layout, folder)).mounts, environment)
        launch = Launch(checkout.root, environment, ports=_ports(network))
        try:
            worker = await start_sandbox(stack, program, launch, mounts, "ignored folders and package caches")
        except CannotStart as failure:
            raise Refusal(f"the sandbox cannot start ({failure}). Use outside=true") from None
        async with _serving(worker, network):
            yield worker


@asynccontextmanager
async def _serving(worker: Worker, network: Network) -> AsyncIterator[None]:
    async with open_nursery() as nursery:
        forwards = {host.port: host for host in network.forwards}
        for port, listener in worker.listeners.items():
            listening = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
            nursery.start_soon(serve, listening, network, forwards.get(port))
        yield
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_unconfined(
    checkout: Checkout, worktree: Worktree, why: str = "the settings say confine = false"
) -> AsyncIterator[Worker]:
    shortfalls = [
        f"Unconfined: the commands ran with the user's own rights, because {why}.",
        *await _unmapped(worktree),
    ]
    async with open_worker(Launch(checkout.root, user_environment() | _TIDY, shortfalls=shortfalls)) as worker:
        yield worker


async def _open_bubblewrap(
    stack: AsyncExitStack, checkout: Checkout, worktree: Worktree, network: Network, scripts: Sequence[Path]
) -> Worker:
    program, found = _bubblewrap(checkout.workspace), await prepare_dependencies(worktree)
    dependencies, environment = found.folders, _bubblewrap_environment(found.folders, network)
    inside, missing = worktree.top / checkout.root.relative_to(worktree.path), _not_rebuilt(worktree, found)
    if absent := [folder for folder in dependencies if not bubblewrap.can_mount(worktree, folder)]:
        missing.append(f"Not there: {_names(worktree, absent)}, because the worktree has no empty place for it.")
    launch = Launch(inside, environment, shortfalls=missing, ports=_ports(network))
    copied = f"{_names(worktree, dependencies)} and package caches" if dependencies else "package caches"
    # Once they are mounted, the stand-ins need no name.
    with tempfile.TemporaryDirectory() as folder:
        view = await git_view(worktree, Path(folder))
        mounts = partial(bubblewrap.coders_mounts, view, checkout, environment, dependencies, scripts)
        worker = await start_sandbox(stack, program, launch, mounts, copied, "--remount-ro", str(GIT))
    await _try_out(worker, COPY_INDEX)
    return worker


async def start_sandbox(
    stack: AsyncExitStack, program: str, launch: Launch, mounts: Callable[[Copies], Mounts], copied: str, *last: str
) -> Worker:
    """Start it with the best kind of throwaway copies that works here. `copied` names what those are of."""
    failure = CannotStart()
    for copies in get_args(Copies):
        why = f"throwaway copies cannot be mounted here ({one_line(str(failure))})"
        shortfalls = [f"Read-only: {copied}, because {why}."] * (copies == "read-only") + [*launch.shortfalls]
        with tempfile.TemporaryDirectory() as folder:
            view = await trio.to_thread.run_sync(mounts, copies)
            command = [*await trio.to_thread.run_sync(view.command, program, places.real(folder) / "layers"), *last]
            try:
                made = evolve(launch, around_worker=command, shortfalls=shortfalls, throwaway=view.throwaway())
                return await stack.enter_async_context(open_worker(made))
            except CannotStart as error:
                failure = error
    raise failure


def _ports(network: Network) -> list[int]:
    return list(dict.fromkeys([PROXY_PORT, *(host.port for host in network.forwards if host.port)]))


def _bubblewrap_environment(dependencies: list[Path], network: Network) -> dict[str, str]:
    environment = confined_environment() | _TIDY | _ONLINE | {"HOME": str(places.real("~")), "TMPDIR": "/tmp"}
    environment |= _OFFLINE if network.is_closed else {}
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "TMP", "TEMP"):
        environment.pop(name, None)
    if any(folder.name == ".venv" for folder in dependencies):
        # The worktree's files are newer, so `uv run` would reinstall the project, which may take the network.
        environment["UV_NO_SYNC"] = "1"
    return environment


async def _open_seatbelt(stack: AsyncExitStack, checkout: Checkout, worktree: Worktree) -> Worker:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    environment = confined_environment() | _TIDY | {"TMPDIR": str(folder), "GIT_CONFIG_GLOBAL": "/dev/null"}
    prefix = await trio.to_thread.run_sync(seatbelt.sandbox, worktree, checkout.home, environment, folder)
    shortfalls = [
        "No loopback: on macOS, confined commands cannot open any port.",
        *await _unmapped(worktree),
    ]
    worker = await stack.enter_async_context(open_worker(Launch(checkout.root, environment, (), prefix, shortfalls)))
    await _try_out(worker)
    return worker


async def _try_out(worker: Worker, program: Sequence[str] = ("true",)) -> None:
    job = worker.start(
        program, 60, extra={"PATH": f"{os.defpath}:{trusted_environment(os.environ, worker.launch.folder)['PATH']}"}
    )
    ending = await job.wait()
    worker.release(job)
    if ending.code:
        raise CannotStart(one_line(job.output.take(), 300))


def _bubblewrap(workspace: Path) -> str:
    if sys.platform == "linux" and (program := find_program("bwrap", workspace)):
        return program
    raise Refusal(
        "a coder's commands must be confined, and bubblewrap is not installed. Install the system's package, "
        f"as with `sudo apt install bubblewrap`. {_WAY_OUT}"
    )


def _explain(failure: CannotStart) -> str:
    fix = (
        "Start ivralo outside any other sandbox. " if sys.platform == "darwin" else "Let bwrap create user namespaces. "
    )
    fix = _apparmor_steps(str(failure)) or fix
    return f"a coder's commands must be confined, and that cannot start here ({failure}). {fix}{_WAY_OUT}"


def _apparmor_steps(complaint: str) -> str:
    """Empty unless AppArmor is in the way, as on Ubuntu 24.04."""
    restricted = bool(re.search(r"uid map: Permission denied|RTM_NEWADDR", complaint))
    with suppress(OSError):
        restricted |= _APPARMOR_SWITCH.read_text().strip() == "1"
    return _APPARMOR_STEPS.format(program=os.path.realpath(_bubblewrap(Path.cwd()))) if restricted else ""


async def _unmapped(worktree: Worktree) -> list[str]:
    found = await prepare_dependencies(worktree)
    missing = f"; the worktree lacks {_names(worktree, found.folders)}" if found.folders else ""
    return [
        f"Not mapped: in commands, {worktree.top} does not mean the worktree{missing}. "
        "A test that reaches the code through that path, as an editable install does, does not test the change.",
        *_not_rebuilt(worktree, found),
    ]


def _not_rebuilt(worktree: Worktree, found: Dependencies) -> list[str]:
    return [f"Copied from the workspace, not rebuilt: {_names(worktree, found.copied)}."] if found.copied else []


def _names(worktree: Worktree, folders: list[Path]) -> str:
    return one_line(", ".join(str(folder.relative_to(worktree.top)) for folder in folders), 300)
