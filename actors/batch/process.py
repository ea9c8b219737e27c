"""The process of one task: clone, set up, run, and make the patch. It ends when its input closes."""

import gc
import os
import pickle
import re
import stat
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
from ivralo.actors.events import Remarked, TurnEnded, WorktreeCut
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.wire import result_json
from ivralo.actors.session import open_session
from ivralo.actors.settings import find_home, load_settings
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import allow, delete
from ivralo.runtime.git import leftovers
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.cloning import clone, unbundle
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.leftovers import Leftover, files_in, ignored_files, saved_in
from ivralo.runtime.git.patches import gather
from ivralo.runtime.git.worktrees import RECORD, find_worktree
from ivralo.runtime.models.descriptor import ADDRESS_VARIABLE
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.store.transfer import export_session
from ivralo.runtime.text import encodable, listed
from ivralo.runtime.tracebacks import explain

ABANDONED_SECONDS = 60
_BEGUN = "begun"
"""A file in the scratch folder, from the end of the setup until the result holds all the work."""


async def carry_out(order: BatchOrder, bundle: bytes | None) -> BatchResult:
    task, home = order.task, find_home()
    if order.base_url and not load_settings(home, order.flags.get("model")).base_url:
        os.environ[ADDRESS_VARIABLE] = order.base_url
    async with _scratch(home) as scratch:
        (folder := scratch / "files" / task.id).parent.mkdir()
        commit = await clone(task.repo if bundle is None else str(await unbundle(bundle, scratch)), task.ref, folder)
        held_back: list[str] = []
        if task.setup.strip():
            from ivralo.actors.batch.setup import set_up

            held_back = await set_up(task.setup, folder, home)
        patcher = Patcher(commit, await present_tree(checkout := Checkout(folder, folder, home)))
        (scratch / _BEGUN).touch()
        ended = await _turn(order, folder)
        notes = {"setup_notes": list(map(encodable, held_back))} if held_back else {}
        result = BatchResult(result_json(ended) | notes, dollars=ended.summary.cost.dollars)
        with closing(Archive(home)) as archive:
            if order.travels:
                result = evolve(result, session=export_session(archive.store, ended.run))
            try:
                result = await _with_work(result, ended, checkout, patcher, archive, _time_of(scratch / _BEGUN))
                if result.fields.get("check") == "passed" and _may_differ(result, bool(task.setup.strip())):
                    result = await _checked_alone(result, order, folder, commit, home)
                mixed = listed(sorted(patcher.mixed))
                fault = mixed and task.setup and f"its patch holds lines of setup's, in {mixed}"
            except (Problem, OSError) as error:
                fault = ". ".join([f"its patch could not be made: {explain(error)}", *await _rescue(scratch, home)])
        (scratch / _BEGUN).unlink()
        return evolve(result, fields=result.fields | ({"status": "failed", "reason": fault} if fault else {}))


def _may_differ(result: BatchResult, has_setup: bool) -> bool:
    """Whether the check may have passed on something that the patch and the setup would not bring about."""
    from ivralo.runtime.sandbox.credentials import is_in_package

    if has_setup:
        return bool(result.patch or result.saved or "too_large" in result.fields)
    # With no setup, the packages that the agent installed are the only ones.
    return any(not (is_in_package(name) or re.search(r"(^|/)\.[^/]+/", name)) for name in result.saved)


async def _checked_alone(result: BatchResult, order: BatchOrder, first: Path, commit: str, home: Path) -> BatchResult:
    """Do as the user would: apply the patch to a new clone, set that up, and run the check."""
    from ivralo.actors.batch.setup import set_up

    await clone(str(first), commit, folder := first.parent.with_name("again"))
    try:
        await Git(folder, filters=False).run("apply", "--allow-empty", stdin=result.patch)
        if order.task.setup.strip():
            await set_up(order.task.setup, folder, home)
        await set_up(order.task.check, folder, home, is_check=True)
    except Problem as failure:
        reason = encodable(f"in a new clone with the patch alone, {failure}")
        return evolve(result, fields=result.fields | {"check": "failed", "proof": None, "reason": reason})
    return result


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


async def _with_work(
    result: BatchResult, ended: TurnEnded, checkout: Checkout, patcher: Patcher, archive: Archive, since_ns: int
) -> BatchResult:
    """Add the patches, and the files that none of them carries. A coder's go under the name of its worktree."""
    patch = await patcher.patch(checkout.git, patcher.prepared, await present_tree(checkout, ended.summary.changed))
    files, kept = await ignored_files(checkout.git, checkout.root / ".git", since_ns), {}
    events = [event for run in archive.runs(ended.run) for event in archive.events(run, WorktreeCut, Remarked)]
    for folder in (Path(event.path) for event in events if isinstance(event, WorktreeCut)):
        if folder.exists():
            kept[folder.name], found = await _kept_work(folder, patcher, archive.home)
        else:
            found = await files_in(saved) if (saved := saved_in(archive.home) / folder.name).is_dir() else []
        files += [one._replace(name=f"{folder.name}/{one.name}", group=f"{folder}/{one.group}") for one in found]
    files += await files_in(checkout.root, [one for one in patcher.left_out if os.path.lexists(checkout.root / one)])
    fitting, rest = leftovers.by_size(files, set(ended.summary.changed))
    # What had no room when a coder's worktree was removed is known only from its report.
    gone = (event.text.partition(leftovers.TOO_LARGE)[2] for event in events if isinstance(event, Remarked))
    named = {
        "left_out": sorted(patcher.left_out),
        "saved": leftovers.names_of(fitting),
        "too_large": [*leftovers.names_of(rest), *(name for names in gone if names for name in names.split(", "))],
    }
    fields = result.fields | {key: list(map(encodable, names)) for key, names in named.items() if names}
    packed = await trio.to_thread.run_sync(lambda: {file.name: _packed(file.place) for file in fitting})
    return evolve(result, fields=fields, patch=patch, kept=kept, saved=packed)


async def _kept_work(folder: Path, patcher: Patcher, home: Path) -> tuple[bytes, list[Leftover]]:
    if (worktree := find_worktree(folder, home)) is None:
        raise Problem(f"the kept worktree {folder.name} cannot be read")
    # One that was cut from HEAD has nothing of the setup's.
    patcher = patcher if worktree.holds_users_files else Patcher(patcher.commit, patcher.commit)
    if (patch := await gather(worktree)).uncarried:
        files = await files_in(folder, since_ns=_time_of(worktree.record))
    else:
        files = await ignored_files(worktree.git, worktree.git_dir)
    return await patcher.patch(worktree.git, worktree.base, patch.tree), files


def _packed(place: str) -> tuple[int, bytes]:
    allow(place, stat.S_IRUSR)
    mode = os.lstat(place).st_mode
    return mode, os.readlink(os.fsencode(place)) if stat.S_ISLNK(mode) else Path(place).read_bytes()


def _time_of(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0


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
    await _rescue(scratch, home)
    for place in _worktrees_of(scratch, home):
        await delete(place.parent)
    await delete(scratch)


async def _rescue(scratch: Path, home: Path) -> list[str]:
    """Save what a task wrote, if no result holds it. It does without git, which may be what failed."""
    told: list[str] = []
    if begun := _time_of(scratch / _BEGUN):
        for folder, since in (dict.fromkeys(scratch.glob("files/*"), begun) | _worktrees_of(scratch, home)).items():
            told += await leftovers.save(await files_in(folder, since_ns=since), saved_in(home) / folder.name)
    return told


def _worktrees_of(scratch: Path, home: Path) -> dict[Path, int]:
    """Each with the time when it was cut."""
    found = {}
    for record in scratch.glob("files/*/.git/worktrees/*/gitdir"):
        place = Path(os.path.realpath(record.parent / os.fsdecode(record.read_bytes()).strip())).parent
        # The agent's commands may have written that record, so the worktree must point back.
        if place.parent.parent == home / "worktrees" and bytes(scratch) in (place / ".git").read_bytes():
            found[place] = _time_of(record.with_name(RECORD))
    return found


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
