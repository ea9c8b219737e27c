"""The process of one task: clone, set up, run, and make the patch. It ends when its input closes."""

import gc
import os
import pickle
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import trio
from attrs import evolve

from ivralo.actors.batch.orders import BatchOrder, BatchResult, unrun
from ivralo.actors.batch.patching import Patcher, present_tree
from ivralo.actors.events import TurnEnded
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.wire import result_json
from ivralo.actors.session import open_session
from ivralo.actors.settings import find_home, load_settings
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import delete
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.cloning import clone, unbundle
from ivralo.runtime.models.descriptor import ADDRESS_VARIABLE
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.store.transfer import export_session
from ivralo.runtime.text import listed
from ivralo.runtime.tracebacks import explain

ABANDONED_SECONDS = 60


async def carry_out(order: BatchOrder, bundle: bytes | None) -> BatchResult:
    task, home = order.task, find_home()
    if order.base_url and not load_settings(home, order.flags.get("model")).base_url:
        os.environ[ADDRESS_VARIABLE] = order.base_url
    async with _scratch(home) as scratch:
        (folder := scratch / "files" / task.id).parent.mkdir()
        commit = await clone(task.repo if bundle is None else str(await unbundle(bundle, scratch)), task.ref, folder)
        if task.setup.strip():
            from ivralo.actors.batch.setup import set_up

            await set_up(task.setup, folder, home)
        patcher = Patcher(commit, await present_tree(checkout := Checkout(folder, folder, home)))
        ended = await _turn(order, folder)
        result = BatchResult(result_json(ended), dollars=ended.summary.cost.dollars)
        if order.travels:
            with closing(Archive(home)) as archive:
                result = evolve(result, session=export_session(archive.store, ended.run))
        try:
            present = await present_tree(checkout, ended.summary.changed)
            result = evolve(result, patch=await patcher.patch(checkout.git, patcher.prepared, present))
            kept = {Path(one).name: await _kept_patch(Path(one), patcher, home) for one in ended.summary.kept}
            fault = (
                patcher.mixed and task.setup and f"its patch holds lines of setup's, in {listed(sorted(patcher.mixed))}"
            )
        except (Problem, OSError) as error:
            kept, fault = {}, f"its patch could not be made: {explain(error)}"
        more = {"left_out": sorted(patcher.left_out)} if patcher.left_out else {}
        return evolve(
            result, kept=kept, fields=result.fields | more | ({"status": "failed", "reason": fault} if fault else {})
        )


async def _turn(order: BatchOrder, folder: Path) -> TurnEnded:
    async with open_session(folder, **order.flags | {"check": order.task.check.strip() or None}) as session:
        late = False

        async def watch_the_time(seconds: float) -> None:
            nonlocal late
            await trio.sleep(seconds)
            late = True
            session.interrupt("--timeout")

        async with open_nursery() as nursery:
            if order.seconds:
                nursery.start_soon(watch_the_time, order.seconds)
            ended = await session.turn(order.task.prompt, last=True, typed=order.task.prompt)
            nursery.cancel_scope.cancel()
    if late and ended.status == "stopped":
        return evolve(ended, status="limit", reason=f"it reached --timeout {order.seconds:g}")
    return ended


async def _kept_patch(folder: Path, patcher: Patcher, home: Path) -> bytes:
    from ivralo.runtime.git.patches import gather
    from ivralo.runtime.git.worktrees import find_worktree

    if (worktree := find_worktree(folder, home)) is None:
        raise Problem(f"the kept worktree {folder.name} cannot be read")
    # One that was cut from HEAD has nothing of the setup's.
    patcher = patcher if worktree.holds_users_files else Patcher(patcher.commit, patcher.commit)
    return await patcher.patch(worktree.git, worktree.base, (await gather(worktree)).tree)


@asynccontextmanager
async def _scratch(home: Path) -> AsyncIterator[Path]:
    """It goes afterwards, with the worktrees of its clone. So do those that killed tasks have left."""
    prefix = f"ivralo-task-{os.getuid()}-"
    for old in Path(tempfile.gettempdir()).resolve().glob(f"{prefix}*"):
        with suppress(OSError):
            about = old.lstat()
            if (
                about.st_uid == os.getuid()
                and time.time() - about.st_mtime > ABANDONED_SECONDS
                and not locks.is_held(old / "lock")
            ):
                await _remove(old, home)
    scratch = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    with locks.holding(scratch / "lock"):
        try:
            yield scratch
        finally:
            with trio.CancelScope(shield=True), suppress(OSError):
                await _remove(scratch, home)


async def _remove(scratch: Path, home: Path) -> None:
    for record in scratch.glob("files/*/.git/worktrees/*/gitdir"):
        place = Path(os.path.realpath(record.parent / os.fsdecode(record.read_bytes()).strip())).parent
        # The agent's commands may have written that record, so the worktree must point back.
        if place.parent.parent == home / "worktrees" and bytes(scratch) in (place / ".git").read_bytes():
            await delete(place.parent)
    await delete(scratch)


async def _hold(order: BatchOrder, bundle: bytes | None) -> BatchResult | None:
    async with open_nursery() as nursery:

        async def end_with_the_input() -> None:
            await trio.lowlevel.wait_readable(0)
            nursery.cancel_scope.cancel()

        nursery.start_soon(end_with_the_input)
        try:
            return await carry_out(order, bundle)
        except Exception as error:
            return unrun(explain(error))
        finally:
            nursery.cancel_scope.cancel()
    return None


if __name__ == "__main__":
    gc.freeze()
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if result := trio.run(_hold, *pickle.load(sys.stdin.buffer)):
        with output:
            pickle.dump(result, output)
