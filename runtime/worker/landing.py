"""Landing what programs wrote in a layer. A write that may not or cannot land is saved, and named."""

import errno
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from itertools import count, filterfalse
from pathlib import Path

import trio
from attrs import Factory, define

from ivralo.runtime.copying import copy_to, is_being_written, is_same, move_to
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.databases import database_of, together_with, unit_of, with_journals
from ivralo.runtime.files.folders import allow, delete
from ivralo.runtime.files.tree import State, parent_of, parents_of, state_of, within
from ivralo.runtime.git.ignoring import matching_rules
from ivralo.runtime.git.leftovers import saved_in
from ivralo.runtime.git.plain import is_plain
from ivralo.runtime.git.rewriting import is_reachable
from ivralo.runtime.opening import open_folder
from ivralo.runtime.text import listed
from ivralo.runtime.worker.layer import Layer
from ivralo.runtime.worker.protection import guard, protected_in

LARGEST = 16 << 30
_OVERTAKEN = "someone else changed it while the command ran"
Writes = dict[str, State | None]
Recorder = Callable[[dict[Path, Path | None], set[Path]], AbstractAsyncContextManager[object]]
"""Entered before anything changes. It gets the file that will replace each, or None, and those that git ignores."""


@define(eq=False)
class Lander:
    layer: Layer
    root: Path | None = None
    """The workspace, if the writes land there. Without it they land in a worktree, where nothing is protected."""
    record: Recorder | None = None
    hooks: Sequence[str] = ()
    _held: defaultdict[str, dict[str, bool]] = Factory(lambda: defaultdict(dict))
    """The places that were held back, by the reason, and whether a file of each is saved."""
    _put_off: set[str] = Factory(set)
    """Deletions that wait with their clone. The layer tells of each only once."""
    _announced: set[str] = Factory(set)
    _overwritten: set[str] = Factory(set)
    _unlike: set[str] = Factory(set)
    """What stays in the view for as long as programs run, although it was held back."""
    _saved: Path | None = None
    _copies: dict[object, Path] = Factory(dict)
    """Where each line of versions of a held file is saved. Only a later version of the same line replaces one."""
    _judged: dict[str, State | None] = Factory(dict)
    """How each file was when its write was allowed."""

    def __attrs_post_init__(self) -> None:
        (self.layer.folder / ("workspace" if self.root else "worktree")).symlink_to(self.layer.target.top)

    async def land(self, is_running: bool) -> None:
        """After a failure the writes are still in the layer, and the next call tries again."""
        layer = self.layer
        async with layer.project.lock:
            writes = await trio.to_thread.run_sync(layer.writes, is_running)
            protected = await protected_in(layer.project, self.root, self.hooks) if writes and self.root else set()
        writes = dict.fromkeys(filter(layer.lacks, self._put_off)) | writes
        clones = await self._clones(writes)
        writes = self._without(clones, writes) if is_running else writes
        if writes:
            await delete(layer.folder / "stage")
            stage = await trio.to_thread.run_sync(layer.freeze, writes, is_running)
            allowed = await trio.to_thread.run_sync(self._sort_out, writes, stage, protected, clones)
            async with await self._recording(allowed, stage):
                await trio.to_thread.run_sync(self._apply, allowed, stage)
            layer.agree(writes if stage != layer.written else {})
        layer.agree_on_deletions()
        if not is_running:
            layer.outdated |= self._unlike
            self._unlike, self._copies, self._put_off = set(), {}, set()

    def take_notes(self) -> list[str]:
        """A sentence on each kind of write that was held back, or replaced another's, since the last call."""
        held, saved, self._held = self._held, self._saved, defaultdict(dict)
        self._saved = saved if self._unlike else None
        notes = [
            f"Not written, because {why}: {listed(sorted(places), 10)}."
            + (f" What the command wrote is in {saved}" if any(places.values()) else "")
            for why, places in held.items()
        ]
        if names := listed(sorted(self._overwritten), 10) if self._overwritten else "":
            notes.append(f"Overwritten or deleted after {_OVERTAKEN}: {names}. Their version is in {saved}")
        waiting = set(self.layer.waiting)
        for is_clone, when in (True, "no program runs in the sandbox"), (False, "its program has closed it"):
            if new := sorted(name for name in waiting - self._announced if name.endswith("/.git") == is_clone):
                notes.append(f"What was written or deleted in {listed(new, 10)} lands once {when}.")
        self._overwritten, self._announced = set(), waiting
        return notes

    def _without(self, clones: set[str], writes: Writes) -> Writes:
        """The writes that need not wait. A clone can be judged only when it is whole, and nothing can change it."""
        waiting = {name: clone for name in writes if (clone := within(name, clones))}
        around = {folder for clone in set(waiting.values()) for folder in parents_of(clone)}
        self._put_off = {name for name, state in writes.items() if not state and (name in waiting or name in around)}
        for name, clone in waiting.items():
            changed = state.changed if (state := writes[name]) else time.time_ns()
            self.layer.waiting[clone] = max(changed, self.layer.waiting.get(clone, 0))
        return {name: state for name, state in writes.items() if name not in waiting and name not in self._put_off}

    async def _clones(self, writes: Writes) -> set[str]:
        """The git directories of fetched dependencies: those in sight, and new ones in ignored folders."""
        top = self.layer.target.top
        made = (name for name, state in writes.items() if state and name.endswith("/.git") and self.root)
        folders = {f"{parent_of(name)}/" for name in made if not os.path.lexists(top / name)}
        new = {f"{folder}.git" for folder in await matching_rules(top, top, folders)} if folders else set[str]()
        return new | self.layer.project.fetched if self.root else set()

    def _sort_out(self, writes: Writes, stage: Path, protected: set[str], clones: set[str]) -> Writes:
        """Hold back the writes that may not land, and give the rest."""
        layer, top, allowed, unseen = self.layer, self.layer.target.top, Writes(), self.layer.unseen()
        clones = {name for name in clones if is_plain(stage / name)}
        place_of, self._judged, refused = guard(top, protected, writes), {}, set(layer.contested)
        # Someone else may have written another file of the same database or clone.
        parts = (name for name in with_journals(writes) if unit_of(name) != name)
        present_parts = ((name, one) for name in parts if (one := state_of(f"{top}/{name}")) or name in writes)
        overtaken = [name for name, one in present_parts if layer.is_overtaken(name, one, unseen)]
        overtaken += (name for name in layer.passed_in | layer.outdated if within(name, clones))
        theirs = together_with(overtaken, writes)
        for name, state in sorted(writes.items()):
            present = state_of(top / name) if is_reachable(top / name) else None
            is_folder = bool(one.is_folder if (one := state or present) else False)
            if state and present and is_folder and state.mode == present.mode:
                continue
            why, place = "", name
            if self.root and (found := place_of(name, is_folder)) and found not in clones:
                why, place = "git or ivralo would later run what is there as the user", found
            elif self.root and self.root not in (top / name).parents:
                why = "it is outside the workspace"
            elif name in layer.fixed:
                why = "the sandbox had a stand-in there"
            elif present and name in layer.project.hidden and self.root and layer.landed.get(name) != present:
                why = "a secrets file of that name is hidden from the sandbox"
            elif state and state.size > LARGEST:
                why = f"it is over {LARGEST >> 30} GiB"
            elif self.record and present and stat.S_ISREG(present.mode) and not os.access(top / name, os.R_OK):
                why = "it cannot be read, so no copy can be kept for undo"
            elif layer.is_overtaken(name, present, unseen) or name in theirs:
                why, place = _OVERTAKEN, within(name, clones) or name
                layer.outdated.add(name)
            elif present and not present.is_folder and is_being_written(top / name):
                why = "another program has it open for writing"
            elif not is_folder and (main := database_of(name)) and (main in refused or is_being_written(top / main)):
                why = "the file that it goes with is someone else's now"
            refused.update([name] if why else ())
            if not why:
                allowed[name], self._judged[name] = state, present
            elif not (state and present and state.mode == present.mode and is_same(stage / name, top / name)):
                self._hold(name, stage, why, place)
        return allowed

    async def _recording(self, writes: Writes, stage: Path) -> AbstractAsyncContextManager[object]:
        if not (self.record and writes):
            return nullcontext()
        top = self.layer.target.top
        files = {name: stage / name if state and state.has_content else None for name, state in writes.items()}
        ignored = await matching_rules(top, top, files)
        rules = [new for name, new in files.items() if os.path.basename(name) == ".gitignore" and writes[name]]
        if rules and all(rules):  # Git would wait for ever on a pipe of that name.
            ignored |= await matching_rules(top, stage, files)
        ignored -= self.layer.project.tracked
        return self.record({top / name: new for name, new in files.items()}, {top / name for name in ignored})

    def _apply(self, writes: Writes, stage: Path) -> None:
        layer, top = self.layer, self.layer.target.top
        folders = {name: state for name, state in writes.items() if state and state.is_folder}

        def attempt(name: str, change: Callable[[Path, State | None], None]) -> None:
            now, then = state_of(top / name) if is_reachable(top / name) else None, self._judged[name]
            try:
                # Saving a file for undo changes its `changed`.
                if not now or now.is_folder or (then and now[:4] == then[:4]):
                    change(top / name, writes[name])
                    if now and not now.is_folder:
                        layer.replaced[now[:4]] = time.time_ns()
                    return
                why = _OVERTAKEN
            except (OSError, Problem) as error:
                why = f"of an error ({getattr(error, 'strerror', None) or error})"
                if getattr(error, "errno", 0) == errno.ENOTEMPTY:
                    why = "it holds files that the command did not see"
            self._hold(name, stage, why, name)
            del writes[name]

        def keep_theirs(place: Path, present: State | None) -> None:
            is_theirs = (name := str(place.relative_to(top))) in layer.passed_in and present != layer.landed.get(name)
            if self.root and is_theirs and present and present.has_content:
                copy_to(place, self._free_place(name))
                self._overwritten.add(os.path.relpath(place, self.root))

        def clear(place: Path, state: State | None) -> None:
            present = state_of(place) if is_reachable(place) else None
            if present and not (state and state.is_folder == present.is_folder):
                keep_theirs(place, present)
                allow(place.parent, stat.S_IRWXU)
                with open_folder(place.parent) as folder:
                    (os.rmdir if present.is_folder else os.unlink)(place.name, dir_fd=folder)

        def write(place: Path, state: State | None) -> None:
            if state and state.is_folder:
                with open_folder(place, create=True):
                    allow(place, stat.S_IRWXU)
            elif state:
                source, present = stage / place.relative_to(top), state_of(place)
                if present and present.mode == state.mode and is_reachable(place) and is_same(source, place):
                    # Opening a file to write copies it up. It stays the same file for those who have it open.
                    if present.modified != state.modified:
                        os.utime(place, ns=(state.modified, state.modified), follow_symlinks=False)
                    return
                if stat.S_ISREG(state.mode):
                    source.chmod(state.mode & 0o777 | stat.S_IRUSR)
                    with suppress(OSError, AttributeError):
                        os.removexattr(source, "user.overlay.origin")
                keep_theirs(place, present)
                move_to(source, place)
                if present and present.owner != state.owner:
                    with suppress(OSError):
                        os.chown(place, *present.owner, follow_symlinks=False)

        for name in sorted(writes, reverse=True):
            attempt(name, clear)
        for name in sorted(writes):
            attempt(name, write)
        for name in sorted(folders.keys() & writes.keys(), reverse=True):
            with suppress(OSError):
                os.chmod(top / name, folders[name].mode & 0o3777)
        for name, state in writes.items():
            layer.landed[name] = state and state_of(top / name)
            if layer.worktree and not state:
                layer.removed.add(name)

    def _hold(self, name: str, stage: Path, why: str, place: str) -> None:
        """Save a write. One that a running program goes on with is named only the first time."""
        shown = os.path.relpath(self.layer.target.top / place, self.root or self.layer.target.top)
        is_saved = bool((state := state_of(stage / name)) and state.has_content and is_reachable(stage / name))
        if is_saved:
            # The view starts again from the target's file whenever that changes, unless a program has it open.
            line = name, why, is_being_written(self.layer.written / name) or state_of(self.layer.target.top / name)
            move_to(stage / name, self._copies.setdefault(line, self._free_place(name)))
        if not (name in self._unlike and (name in self.layer.contested or is_being_written(self.layer.written / name))):
            self._held[why][shown] = is_saved or self._held[why].get(shown, False)
        self._unlike.add(name)

    def _free_place(self, name: str) -> Path:
        self._saved = self._saved or new_saved(self.layer.project.home)
        places = (self._saved / (f"{name}.{number}" if number > 1 else name) for number in count(1))
        return next(filterfalse(os.path.lexists, places))


def new_saved(home: Path) -> Path:
    return saved_in(home) / f"command-{os.urandom(4).hex()}"
