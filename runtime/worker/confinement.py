"""Opening a worker for a worktree, confined by the operating system."""

import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio

from ivralo.runtime.environment import confined_environment, user_environment
from ivralo.runtime.errors import Refusal
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.stashes import stashed_secrets
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.programs import find_program
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.mounts import ISOLATION
from ivralo.runtime.text import one_line
from ivralo.runtime.worker import bubblewrap, seatbelt
from ivralo.runtime.worker.dependencies import Dependencies, prepare_dependencies
from ivralo.runtime.worker.process import CannotStart, Launch, Worker, open_worker

_WAY_OUT = "Inside a container that you trust, set confine = false in config.toml"
# Bytecode that the project does not ignore would end up in the patch.
_TIDY = {"PYTHONDONTWRITEBYTECODE": "1"}
# Package managers then use their caches, or fail at once.
_OFFLINE = {"UV_OFFLINE": "1", "npm_config_offline": "true", "CARGO_NET_OFFLINE": "true", "PIP_RETRIES": "0"}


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


@asynccontextmanager
async def open_confined(checkout: Checkout, worktree: Worktree) -> AsyncIterator[Worker]:
    """One sandbox serves all of a coder's programs, so they share its loopback and its throwaway files."""
    async with AsyncExitStack() as stack:
        try:
            worker = await (_open_seatbelt if sys.platform == "darwin" else _open_bubblewrap)(stack, checkout, worktree)
        except CannotStart as failure:
            raise Refusal(_explain(failure)) from None
        yield worker


@asynccontextmanager
async def open_unconfined(checkout: Checkout, worktree: Worktree) -> AsyncIterator[Worker]:
    shortfalls = [
        "Unconfined: the commands ran with the user's own rights, because the settings say confine = false.",
        *await _unmapped(worktree),
    ]
    async with open_worker(Launch(checkout.root, user_environment() | _TIDY, shortfalls=shortfalls)) as worker:
        yield worker


async def _open_bubblewrap(stack: AsyncExitStack, checkout: Checkout, worktree: Worktree) -> Worker:
    program, found = _bubblewrap(checkout.workspace), await prepare_dependencies(worktree)
    dependencies, environment = found.folders, _bubblewrap_environment(found.folders)
    inside, missing = worktree.top / checkout.root.relative_to(worktree.path), _not_rebuilt(worktree, found)
    if absent := [folder for folder in dependencies if not bubblewrap.has_room(worktree, folder)]:
        missing.append(f"Not there: {_names(worktree, absent)}, because the worktree has no empty place for it.")

    stashed = await stashed_secrets(worktree.plain_git, worktree.head or worktree.base)

    async def start(overlays: bool, *shortfalls: str) -> Worker:
        # Once they are mounted, the stand-ins need no name.
        with tempfile.TemporaryDirectory() as folder:
            needed = await bubblewrap.git_files(worktree, Path(folder))
            command, throwaway = await trio.to_thread.run_sync(
                bubblewrap.sandbox,
                program,
                worktree,
                checkout.home,
                environment,
                dependencies,
                Path(folder),
                needed,
                stashed,
                overlays,
            )
            launch = Launch(inside, environment, command, (), [*shortfalls, *missing], throwaway)
            return await stack.enter_async_context(open_worker(launch))

    try:
        return await start(True)
    except CannotStart as failure:
        what = f"{_names(worktree, dependencies)} and package caches" if dependencies else "package caches"
        why = f"throwaway copies need bubblewrap 0.11 and Linux 5.11 ({one_line(str(failure))})"
        return await start(False, f"Read-only: {what}, because {why}.")


def _bubblewrap_environment(dependencies: list[Path]) -> dict[str, str]:
    environment = confined_environment() | _TIDY | _OFFLINE | {"HOME": str(places.real("~")), "TMPDIR": "/tmp"}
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


async def _try_out(worker: Worker) -> None:
    job = worker.start(["true"], 10)
    if (await job.wait()).code:
        raise CannotStart(one_line(job.output.take(1000, ""), 300))


def _bubblewrap(workspace: Path) -> str:
    if sys.platform == "linux" and (program := find_program("bwrap", workspace)):
        return program
    raise Refusal(
        "a coder's commands must be confined, and bubblewrap is not installed. Install the system's package, "
        f"as with `sudo apt install bubblewrap`. {_WAY_OUT}"
    )


def _explain(failure: CannotStart) -> str:
    fix = (
        "Start ivralo outside any other sandbox"
        if sys.platform == "darwin"
        else "Let bwrap create user namespaces (on Ubuntu, with the AppArmor profile bwrap-userns-restrict)"
    )
    return f"a coder's commands must be confined, and that cannot start here ({failure}). {fix}. {_WAY_OUT}"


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
