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
from ivralo.actors.events import TurnEnded
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.wire import result_json
from ivralo.actors.session import open_session
from ivralo.actors.settings import find_home, load_settings
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import delete
from ivralo.runtime.git.cloning import clone, patch_since, present_tree
from ivralo.runtime.git.git import Git
from ivralo.runtime.models.descriptor import ADDRESS_VARIABLE
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.store.transfer import export_session
from ivralo.runtime.tracebacks import explain

ABANDONED_SECONDS = 60


async def carry_out(order: BatchOrder, bundle: bytes | None) -> BatchResult:
    task, home = order.task, find_home()
    if order.base_url and not load_settings(home, order.flags.get("model")).base_url:
        os.environ[ADDRESS_VARIABLE] = order.base_url
    async with _scratch(home) as scratch:
        if bundle is not None:
            (scratch / "bundle").write_bytes(bundle)
        folder = scratch / "files" / task.id
        folder.parent.mkdir()
        commit = prepared = await clone(task.repo if bundle is None else str(scratch / "bundle"), task.ref, folder)
        if task.setup.strip():
            from ivralo.actors.batch.setup import set_up

            await set_up(task.setup, folder, home)
            prepared = await present_tree(Git(folder))
        ended = await _turn(order, folder)
        result = BatchResult(result_json(ended), dollars=ended.summary.cost.dollars)
        with closing(Archive(home)) as archive:
            result = evolve(result, session=export_session(archive.store, ended.run) if order.travels else None)
            try:
                result = evolve(result, patch=await patch_since(Git(folder), commit, prepared))
                return evolve(result, kept=await _kept_patches(archive, ended))
            except (Problem, OSError) as error:
                failure = {"status": "failed", "reason": f"its patch could not be made: {explain(error)}"}
                return evolve(result, fields=result.fields | failure)


async def _turn(order: BatchOrder, folder: Path) -> TurnEnded:
    async with open_session(folder, **order.flags | {"check": order.task.check.strip() or None}) as session:
        late = False

        async def watch_the_time(seconds: float) -> None:
            nonlocal late
            await trio.sleep(seconds)
            late = True
            session.interrupt()

        async with open_nursery() as nursery:
            if order.seconds:
                nursery.start_soon(watch_the_time, order.seconds)
            ended = await session.turn(order.task.prompt, last=True, typed=order.task.prompt)
            nursery.cancel_scope.cancel()
    if late and ended.status == "stopped":
        return evolve(ended, status="limit", reason=f"it reached --timeout {order.seconds:g}")
    return ended


async def _kept_patches(archive: Archive, ended: TurnEnded) -> dict[str, bytes]:
    if not ended.summary.kept:
        return {}
    from ivralo.actors.coding import kept

    return {Path(one).name: await kept.diff(archive.home, one, binary=True) for one in ended.summary.kept}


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
