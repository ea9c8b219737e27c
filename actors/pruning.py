"""Deleting sessions with all that they stored. Only the user's commands do this."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

import trio
from attrs import Factory, define

from ivralo.actors.coding import versions
from ivralo.actors.events import FilesChanged, TaskStarted, WorktreeCut
from ivralo.actors.jobs.jobs import is_running, list_jobs
from ivralo.actors.record.archive import Archive, id_prefix, not_one
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.claims import pending
from ivralo.runtime.git.worktrees import delete_orphans
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.store import deletion
from ivralo.runtime.text import count
from ivralo.runtime.tracebacks import explain

_WORKTREE_NEEDS = (WorktreeCut, TaskStarted, FilesChanged)
"""The events of its run with which a kept worktree is listed, applied and rebuilt."""


@define
class Pruned:
    deleted: list[str] = Factory(list)
    in_use: list[str] = Factory(list)
    worktrees: list[str] = Factory(list)
    """The kept worktrees of the deleted sessions, by name."""


def delete_session(archive: Archive, name: str) -> Pruned:
    """Delete the session whose id starts with `name`. Raises `Problem` if it is in use."""
    listed = archive.sessions()
    if len(found := [one for one in listed if one.id.startswith(id_prefix(name))]) != 1:
        raise not_one("session", name, len(found), [f"{one.id}  {one.title}" for one in found or listed])
    if (pruned := _delete(archive, [found[0].id], math.inf)).in_use:
        raise Problem(f"session {found[0].id} is in use, so it was not deleted: end that ivralo, or stop its job")
    return _free_space(archive, pruned)


def prune(archive: Archive, before: float) -> Pruned:
    """Delete the sessions that were last used before that time, except those in use."""
    old = [session for session, used in deletion.last_used(archive.store).items() if used < before]
    return _free_space(archive, _delete(archive, old, before))


def _delete(archive: Archive, sessions: Iterable[str], before: float) -> Pruned:
    pruned, jobs = Pruned(), list_jobs(archive)
    for session in sessions:
        own_jobs = [job.id for job in jobs if job.session == session]
        with locks.holding(archive.lock(session)) as held:
            if held is None or any(is_running(archive, job) for job in own_jobs):
                pruned.in_use.append(session)
            elif (
                deletion.last_used(archive.store, session).get(session, math.inf) < before
            ):  # It may have been resumed.
                runs = archive.runs(session)
                kept = {run: names for run in runs if (names := _worktrees_of(archive, run))}
                spared = [number for run in kept for number, _ in archive.numbered(run, *_WORKTREE_NEEDS)]
                Snapshots(archive.home).adopt(versions.named_by(archive, runs))
                archive.remember_edits(session)
                deletion.delete_session(archive.store, session, spared, own_jobs)
                pruned.deleted.append(session)
                pruned.worktrees += [name for names in kept.values() for name in names]
    return pruned


def _free_space(archive: Archive, pruned: Pruned) -> Pruned:
    """It also finishes the work of a command that was killed, and drops what a worktree that is gone had needed."""
    home = archive.home
    try:
        for run in deletion.remnants(archive.store):
            if not _worktrees_of(archive, run):
                deletion.delete_events(archive.store, run)
        trio.run(delete_orphans, home)
        Snapshots(home).collect(lambda: versions.needed(home))
        if pruned.deleted or archive.store.query("PRAGMA freelist_count")[0][0]:
            deletion.shrink(archive.store)
    except (Problem, OSError) as error:
        raise Problem(
            f"deleted {count(len(pruned.deleted), 'session')}, but could not free all the space: {explain(error)}. "
            "The next `ivralo prune` frees the rest"
        ) from None
    return pruned


def _worktrees_of(archive: Archive, run: str) -> list[str]:
    """Those that are still there or await recovery, even if their repository or `<home>` has been moved."""
    home, paths = archive.home, [Path(event.path) for event in archive.events(run, WorktreeCut)]
    return [
        path.name
        for path in paths
        if os.path.lexists(home / "worktrees" / path.parent.name / path.name)
        or os.path.lexists(pending(home) / f"{path.name}.worktree")
    ]
