"""What goes to a task's process, what comes back, and the one function that runs it, here or on a node."""

import os
import pickle
import sys
import threading
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from attrs import Factory, frozen

from ivralo.actors.batch.tasks import BatchTask
from ivralo.actors.events import Summary, TurnEnded
from ivralo.actors.events.parts import Cost, Status
from ivralo.actors.record.wire import result_json
from ivralo.actors.settings import Flags, find_home
from ivralo.runtime.models.messages import Json
from ivralo.runtime.store.transfer import StoredSession


@frozen
class BatchOrder:
    """It holds no key."""

    task: BatchTask
    flags: Flags
    seconds: float | None = None
    base_url: str | None = None
    """For a node whose settings have none."""
    travels: bool = False
    """It runs on a node, so its session comes back with it."""


@frozen
class BatchResult:
    fields: Json
    """Those of `ask`."""
    patch: bytes = b""
    kept: dict[str, bytes] = Factory(dict)
    """The patch of each kept worktree, by its name."""
    saved: dict[str, tuple[int, bytes]] = Factory(dict)
    """The files that no patch carries, each with its mode and its content, or a link's target."""
    session: StoredSession | None = None
    dollars: float = 0.0
    """As far as they are known."""


def unrun(reason: str, status: Status = "failed") -> BatchResult:
    return BatchResult(result_json(TurnEnded("", status, reason, "", Summary(cost=Cost()))) | {"session": None})


def run_task(order: BatchOrder, bundle: bytes | None) -> BatchResult:
    """It blocks. The task has a process of its own, which ends all that it started once this one is gone.

    Raises `ChildProcessError` if that process was killed.
    """
    # Ray kills a worker's children outright. With a shell between them, ours lives to tidy up.
    command = ["/bin/sh", "-c", '"$@"; exit', "sh", sys.executable, "-P", "-m", "ivralo.actors.batch.process"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment["IVRALO_HOME"] = str(find_home())
    process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, cwd="/", env=environment, start_new_session=True)
    assert process.stdin and process.stdout
    try:
        with suppress(BrokenPipeError):
            pickle.dump((order, bundle), process.stdin)
            process.stdin.flush()
        result: BatchResult = pickle.load(process.stdout)
    except (EOFError, pickle.UnpicklingError):
        raise ChildProcessError(f"its process ended abruptly, with exit code {process.wait()}") from None
    finally:
        # It may still be sending traces, which no task should wait for.
        threading.Thread(target=process.communicate, daemon=True).start()
    return result
