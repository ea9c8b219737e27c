"""A layer: a copy-on-write view of a project's files, whose writes are kept on disk until they are landed.

It is an overlay where one can be mounted, and otherwise a copy. Methods that are not async block, so use a thread.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import trio
from attrs import Factory, define, field

from ivralo.runtime.copying import copy_to, has_bytes, is_being_written, write_over
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.databases import database_of
from ivralo.runtime.files.folders import allow, delete
from ivralo.runtime.files.tree import State, Tree, parent_of, parents_of, state_of, within
from ivralo.runtime.git.rewriting import is_reachable
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.opening import open_folder
from ivralo.runtime.sandbox.credentials import is_in_package
from ivralo.runtime.worker.likeness import Likeness
from ivralo.runtime.worker.overlays import WHITEOUT, is_dead, is_opaque, part_from_original, white_out
from ivralo.runtime.worker.project import Project
from ivralo.runtime.worker.watches import Watches

_OVERWRITTEN = State(stat.S_IFREG, 0, 0, 0, 0, (0, 0))
"""Stands for a copy that a program changed before it could be looked at."""
_UNSTEADY = (FileNotFoundError, NotADirectoryError, PermissionError, IsADirectoryError, Problem)
"""What is raised about a file that changes at that moment. The next look finds it."""
_LARGEST_LIVE = 256 << 20
"""A larger file is not copied while it may still be growing, nor if the view shows it already."""


@define(eq=False)
class Layer:
    """It shows the project, or else a coder's worktree with the project's ignored files."""

    folder: Path
    project: Project
    worktree: Worktree | None = None
    fixed: dict[str, Path | None] = Factory(dict)
    """What is shown in place of some names. Writes to these never land."""
    is_copy: bool = False
    since: int = 0
    """When the view was last brought up to date."""
    landed: dict[str, State | None] = Factory(dict)
    """How each file was left when this layer last landed it."""
    replaced: dict[tuple[int, ...], int] = Factory(dict)
    """When it landed on each old file. That moves the `changed` of the file's other hard links."""
    removed: set[str] = Factory(set)
    """The user's ignored files that a coder has deleted."""
    outdated: set[str] = Factory(set)
    """The names under which the view is known to differ from what it should show."""
    contested: set[str] = Factory(set)
    """What changed outside while a program had it open for writing. The view keeps the program's version."""
    passed_in: set[str] = Factory(set)
    """What changed outside while programs ran. A program may have read it before the view had that."""
    waiting: dict[str, int] = Factory(dict)
    """What a program has written, and when. It lands only once the program has closed it."""
    dead: set[str] = Factory(set)
    """Folders that were replaced beneath an overlay while a program stood in them. It can list them no more."""
    ignored: set[str] = Factory(set)
    target: Tree = field(init=False)
    """Where writes land."""
    _own: Tree = field(init=False)
    _known: dict[str, State] = Factory(dict)
    """What `written` held when it last agreed with the target."""
    _around: set[str] = Factory(set)
    """The folders that hold ignored files."""
    _open: set[str] = Factory(set)
    """What a program had open for writing when it landed. Writes to mapped memory need not change its time."""
    _whiteouts: dict[str, State | None] = Factory(dict)
    _masked: set[str] | None = None
    _read: dict[Tree, int] = Factory(dict)
    _touched: set[str] = Factory(set)
    """What has a new time in the view alone. The worktree's file gets one when that view has gone."""
    _watches: Watches = Factory(Watches)
    _reset_at: int = 0
    _settled: set[State] = Factory(set)
    _arrived: int = 0
    _arrived_in_project: int = 0
    _renewed: set[str] = Factory(set)
    """What was replaced outside, and not written in place. A program that watches or follows a file can tell."""

    def __attrs_post_init__(self) -> None:
        self.target = Tree(self.worktree.path) if self.worktree else self.project.tree
        self._own = Tree(self.written)

    @property
    def written(self) -> Path:
        """The overlay's upper folder, or the whole copy."""
        return self.folder / "files" / (self.project.top.name or "files")

    @property
    def lowers(self) -> list[Path]:
        return [*([self.worktree.path] if self.worktree else []), self.folder / "mask", self.project.top]

    def become_copy(self) -> None:
        """Do without an overlay from now on. `reset` then makes the copy."""
        self.is_copy, self._known = True, {}

    def source(self, name: str) -> Path | None:
        """The file that the view should show under this name."""
        if (fixed := within(name, self.fixed)) is not None:
            return self.fixed[name] if fixed == name else None
        if self.worktree and self.target.get(name):
            return self.worktree.path / name
        if not (state := self.project.tree.get(name)) or name in self.removed or self._is_anothers(name):
            return None
        if within(name, self.project.hidden) and self.landed.get(name) != state:
            return None
        if self.worktree:
            covered = any(not one.is_folder for folder in parents_of(name) if (one := self.target.get(folder)))
            if covered or (name not in self._around and not within(name, self.ignored)):
                return None
        return self.project.top / name

    async def look(self, is_mounted: bool) -> None:
        """Find what has changed outside. A fresh overlay shows edits by itself, so it needs only a quick look."""

        def deep(folder: str) -> bool:
            has_copies = self.is_copy or (is_mounted and folder in self._known)
            return has_copies or (bool(is_mounted or self.worktree) and not is_in_package(folder))

        began, is_first = time.time_ns(), not self._read
        await self.project.refresh(deep)
        self.outdated |= (changed := self._changed_in(self.project.tree))
        if self.worktree:
            while self._touched and not is_mounted:
                with suppress(OSError):
                    if is_reachable(place := self.worktree.path / self._touched.pop()):
                        os.utime(place, follow_symlinks=False)
            await trio.to_thread.run_sync(self.target.scan)
            if changed:
                self.ignored = await self.project.ignored()
                self._around = {folder for name in self.ignored for folder in parents_of(name)}
                likeness = Likeness(self.project, self.worktree, self.target, self.ignored)
                await likeness.ignore_alike(
                    filter(lambda name: _is_folder(self.source(name)), self.ignored), self.folder
                )
                # An edit that is yet to be passed in brings its own time.
                edited = self.target.log[self._read.get(self.target, 0) :]
                coming = self.outdated.union(name for name in edited if self.target.get(name) != self.landed.get(name))
                await likeness.give_times(
                    changed, is_first, lambda name: is_mounted and name not in coming and self._touch(name)
                )
                began = time.time_ns()
                await trio.to_thread.run_sync(self.target.scan)
            self.outdated |= self._changed_in(self.target)
        theirs = self.project.tree.arrivals[self._arrived_in_project :] if self.worktree else []
        self._renewed = self.outdated & {*self._renewed, *self.unseen(), *theirs} if is_mounted else set()
        self._arrived_in_project = len(self.project.tree.arrivals)
        self.since, self._arrived = began, len(self.target.arrivals)

    async def reset(self) -> None:
        """Make the view whole, while nothing is mounted or running, and once its writes have landed."""
        if not (self.is_copy and self._known):
            await delete(self.written)
            self._own, self._known = Tree(self.written), {}
            self.outdated = {*self.target.below(""), *self.project.tree.below("")} if self.is_copy else set()
        if (masked := None if self.is_copy else self._to_mask()) != self._masked:
            await delete(self.folder / "mask")
            self._masked = None
            if masked is not None:
                await trio.to_thread.run_sync(self._mask, masked)
        self.written.mkdir(parents=True, exist_ok=True)
        self.replaced.clear()
        # A secrets file that a command made is shown as a copy, or the user's own key would show through at once.
        self.outdated |= {
            *self.fixed,
            *(name for name in self.project.hidden & self.landed.keys() if self.source(name)),
        }
        with open_folder(self.written) as view:
            await trio.to_thread.run_sync(self.update, view, False)
        (self.folder / "since").touch()
        (self.folder / "settled").unlink(missing_ok=True)
        self._reset_at, self._settled = (self.folder / "since").stat().st_ctime_ns, set()

    def update(self, view: int, is_mounted: bool, remount: Callable[[], None] = lambda: None) -> None:
        """Write what has changed outside through `view`. That also tells programs which watch files."""
        self.contested = {name for name in self.outdated if is_mounted and self._is_open(name)}
        names = sorted(name for name in self.outdated - self.contested if self._is_unchanged(name))
        folders = {folder for name in names for folder in (name, *parents_of(name))}
        own = {name for name in folders if not (is_mounted and self._own_state(name))}.union(names)
        wanted = {name: self.source(name) for name in names}
        try:
            self._write(wanted, view, is_mounted, remount)
            if not is_mounted:
                self._like_the_originals(self.written, folders)
            self.outdated.difference_update(wanted)
            self.passed_in = self.passed_in.union(wanted) if is_mounted else set()
        finally:
            self.dead = {name for name in folders | self.dead if is_mounted and is_dead(name, view)}
            for name in own:  # Or after a stop, what it has made would pass for a program's writes.
                state = self._own_state(name)
                if not is_mounted or (state.is_folder if state else self._known.get(name) == WHITEOUT):
                    self.agree({name: state})

    def _write(self, wanted: dict[str, Path | None], view: int, is_mounted: bool, remount: Callable[[], None]) -> None:
        """Programs go on meanwhile. A name that one of them writes first is taken out of `wanted`, and stays its."""
        copied = set[str]()

        def check(name: str) -> None:
            if is_mounted and (self._is_open(name) or not self._is_unchanged(name)):
                del wanted[name]
                raise Problem(f"a program has written {name}")

        def copy(name: str, source: Path) -> None:
            if is_mounted and name not in self._renewed and (data := write_over(source, name, view, check)) is not None:
                state = self._own_state(name)
                is_mine = state and has_bytes(self.written / name, data) and state == self._own_state(name)
                self._known[name] = state if state and is_mine else _OVERWRITTEN
                return copied.add(name)
            modified = copy_to(source, Path(name), view, lambda: check(name))
            self._renewed.discard(name)
            state = self._own_state(name)
            self._known[name] = state if state and state.modified == modified else _OVERWRITTEN
            copied.add(name)

        def clear() -> None:
            """Remove what should be absent, or of another kind."""
            for name in reversed([name for name in wanted if name not in copied]):
                with suppress(OSError, Problem), open_folder(Path(parent_of(name)), base=view) as folder:
                    present, source = state_of(last := os.path.basename(name), folder), wanted[name]
                    if present and not (source and present.is_folder == _is_folder(source)):
                        check(name)
                        (os.rmdir if present.is_folder else os.unlink)(last, dir_fd=folder)
                        self.agree({name: WHITEOUT if self._own_state(name) == WHITEOUT else None})

        clear()
        # A program that watches a single file hears only of a change that is made before the remount.
        for name, source in list(wanted.items()) if is_mounted and not self.is_copy else ():
            if source and (seen := state_of(name, view)) and stat.S_ISREG(seen.mode) and seen.size <= _LARGEST_LIVE:
                with suppress(OSError, Problem):
                    copy(name, source)
        if is_mounted and not self.is_copy:
            # An overlay can neither list nor remove a folder that has been replaced beneath it.
            stale = {*(wanted.keys() - copied), *self._renewed, *self.contested}
            listings = (*self.project.tree.folders.values(), *self.target.folders.values(), self._known)
            with self._watches.kept(listings, stale, view):
                remount()
        clear()
        for name, source in [one for one in wanted.items() if one[0] not in copied]:
            trio.from_thread.check_cancelled()
            if not (source or self.is_copy or is_mounted):
                with suppress(NotADirectoryError):
                    white_out(self.written, name)
            elif source and (state := state_of(source)):
                with suppress(*_UNSTEADY):
                    if state.is_folder:
                        part_from_original(self.written, name, view)
                        with open_folder(Path(name), create=True, base=view) as folder:
                            os.chmod(".", state.mode & 0o7777 | stat.S_IRWXU, dir_fd=folder)
                    elif state.size <= _LARGEST_LIVE or (state_of(name, view) or WHITEOUT)[2:4] != state[2:4]:
                        copy(name, source)

    def writes(self, is_running: bool) -> dict[str, State | None]:
        """What programs have written since the view last agreed with the target. None stands for a deletion."""

        def open_up(name: str) -> bool:
            if not is_running:  # Programs leave folders that their owner may not read or empty.
                allow(f"{self.written}/{name}", stat.S_IRWXU)
            return True

        self._own.enters = open_up
        self._own.scan()
        present = {name: _plain(state) for listing in self._own.folders.values() for name, state in listing.items()}
        writes: dict[str, State | None] = {}
        gone, unseen = self._known.keys() - present.keys(), self.unseen()
        closed, self._whiteouts = {name for name in self._open if not self._is_open(name)}, {}
        self._open, self.waiting = self._open - closed, {}
        # A database and its journal are whole only together, and only once their program has closed them.
        pairs = ((main, name) for name in present if is_running and (main := database_of(name)) in present)
        in_use = {name for pair in pairs if all(map(self._is_open, pair)) for name in pair}
        for name, state in present.items():
            if (state == self._known.get(name) and name not in closed) or stat.S_ISSOCK(state.mode):
                continue
            if not self.is_copy and (not state.is_folder or is_opaque(self.written / name)):
                below = {name, *self.target.below(name), *(self.project.tree.below(name) if self.worktree else ())}
                shown = (one for one in below if one == name or one not in unseen)
                gone.update(one for one in shown if present.get(one, WHITEOUT) == WHITEOUT)
            if state == WHITEOUT:
                self._whiteouts[name] = state
            elif state.is_folder and (known := self._known.get(name)) and known[:2] == state[:2]:
                continue  # Only what it holds has changed, and the user may have removed it since.
            elif not (is_running and (state.size > _LARGEST_LIVE or name in in_use) and self._is_open(name)):
                writes[name] = state
            elif name not in in_use or (state.size and database_of(name) and not name.endswith("-shm")):
                self.waiting[database_of(name) or name] = state.modified
        for name in gone:
            if self.source(name) or self.landed.get(name):
                writes[name] = None
            elif name not in present:
                self._known.pop(name, None)
        return writes

    def freeze(self, writes: dict[str, State | None], is_running: bool) -> Path:
        """A folder from which the written files can be moved. Those that a program is at are taken out of `writes`."""
        files = [name for name, state in writes.items() if state and not state.is_folder]
        for name in () if is_running else files:
            allow(self.written / name, stat.S_IRUSR)
        if not (is_running or self.is_copy):
            self.agree(dict.fromkeys(files))
            return self.written
        (stage := self.folder / "stage").mkdir()
        self._open.update(name for name in files if is_running and self._is_open(name))
        for name in files:
            try:
                copy_to(self.written / name, stage / name)
            except _UNSTEADY:
                del writes[name]
        return stage

    def agree(self, states: dict[str, State | None]) -> None:
        """Count these entries of `written` as dealt with."""
        for name, state in states.items():
            if state and name:
                self._known[name] = state
            elif self._known.get(name) != WHITEOUT or not self._own_state(name):
                self._known.pop(name, None)

    def agree_on_deletions(self) -> None:
        """Only once they have landed, so that after a failure `writes` finds them again."""
        self.agree(self._whiteouts)

    def note_settled(self) -> None:
        """Put on disk which of the view's files have landed or came from outside, so that no salvage takes them."""
        known = (one for name, one in self._known.items() if one.changed >= self._reset_at and name not in self._open)
        if new := set(known) - self._settled:
            with (self.folder / "settled").open("a") as file:
                file.writelines(f"{mark_of(one)}\n" for one in new)
            self._settled |= new

    def still_open(self) -> list[Path]:
        """The files that have landed while a program goes on writing them."""
        return [self.target.top / name for name in list(self._open) if self._is_open(name)]

    def lacks(self, name: str) -> bool:
        """Whether the view has no copy of its own under this name."""
        return self._own_state(name) in (None, WHITEOUT)

    def unseen(self) -> set[str]:
        """What has come since this layer's look, and is in the shared tree only through another's."""
        return set(self.target.arrivals[self._arrived :])

    def is_overtaken(self, name: str, present: State | None, unseen: set[str]) -> bool:
        """Whether someone else has written the target's file since the view got it."""
        if name in self.contested:
            return True
        if not present:
            was = None if self.worktree or self.landed.get(name, True) is None else self.target.get(name)
            return bool(was and not was.is_folder and self._own_state(name) not in (None, WHITEOUT))
        if present.is_folder or present == self.landed.get(name):
            return False
        # A file that came with its folder has kept its times.
        is_listed = all(map(self.target.enters, filter(None, parents_of(name))))
        is_other = is_listed and present.inode != getattr(self.target.get(name), "inode", None)
        is_newer = present.changed > self.since and not self._is_only_unlinked(present)
        return is_newer or name in self.outdated or name in unseen or is_other

    def _changed_in(self, tree: Tree) -> set[str]:
        names, self._read[tree] = set(tree.log[self._read.get(tree, 0) :]), len(tree.log)
        if tree is not self.target:
            return names
        names = {name for name in names if name not in self.landed or not _agree(self.landed[name], tree.get(name))}
        if self.replaced:
            names -= {name for name in names - self.unseen() if self._is_only_unlinked(tree.get(name))}
        for name in names & self.landed.keys():
            # Someone else can bring that state about again, even a file's, by moving its folder back.
            if not (state := self.landed[name]) or state.is_folder or not tree.get(name):
                del self.landed[name]
        return names

    def _is_only_unlinked(self, state: State | None) -> bool:
        return bool(state and state.changed <= self.replaced.get(state[:4], -1))

    def _touch(self, name: str) -> bool:
        """Give the view's own copy the present time, which is no program's write. False if there is none."""
        self._touched.update([name] * (name in self._known))
        if name in self._known and self._is_unchanged(name) and not self._is_open(name):
            os.utime(self.written / name, ns=(now := time.time_ns(), now), follow_symlinks=False)
            if (state := self._own_state(name)) and state.modified == now:
                self._known[name] = state
        return name in self._known

    def _is_anothers(self, name: str) -> bool:
        """Whether it is the user's journal of a database of which the coder has its own."""
        return bool(self.worktree and (main := database_of(name)) and self.target.get(main))

    def _is_open(self, name: str) -> bool:
        return is_being_written(self.written / name)

    def _own_state(self, name: str) -> State | None:
        return _plain(state) if (state := state_of(f"{self.written}/{name}")) else None

    def _is_unchanged(self, name: str) -> bool:
        state = self._own_state(name)
        return state == self._known.get(name) or bool(
            state and (state.is_folder or not is_reachable(self.written / name))
        )

    def _to_mask(self) -> set[str]:
        names = set(filter(self.project.tree.get, self.project.hidden))
        if self.worktree:
            beside = (name for folder in {"", *self._around} for name in self.project.tree.folders.get(folder, ()))
            names |= {name for name in beside if name not in self._around and name not in self.ignored} | self.removed
            names.update(filter(self._is_anothers, self.project.journals))
        return {name for name in names if not within(parent_of(name), names)}

    def _mask(self, names: set[str]) -> None:
        (mask := self.folder / "mask").mkdir()
        first = ""
        for name in sorted(names):
            try:
                os.link(f"{mask}/{first}", f"{mask}/{name}")  # Many times quicker than a new inode.
            except OSError:
                white_out(mask, first := name)
        self._like_the_originals(mask, {folder for name in names for folder in parents_of(name)})
        self._masked = names

    def _like_the_originals(self, top: Path, names: Iterable[str]) -> None:
        """Give these folders the modes and times of those that they cover. A build may go by a folder's time."""
        for name in names:
            state = state_of(f"{self.target.top}/{name}") or state_of(f"{self.project.top}/{name}")
            if state and state.is_folder and _is_folder(place := f"{top}/{name}"):
                os.chmod(place, state.mode & 0o7777 | stat.S_IRWXU)
                os.utime(place, ns=(state.modified, state.modified))


def mark_of(state: State) -> str:
    """How a settled file is noted on disk."""
    return f"{state.inode}:{state.changed}"


def _plain(state: State) -> State:
    # Whiteouts share one inode, whose times change with each new one.
    return WHITEOUT if stat.S_ISCHR(state.mode) else state


def _agree(one: State | None, other: State | None) -> bool:
    return one == other or bool(one and other and one.is_folder and one.mode == other.mode)


def _is_folder(place: str | Path | None) -> bool:
    return bool(place and (state := state_of(place)) and state.is_folder)
