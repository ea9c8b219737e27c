"""Finding what a command did to the files that git does not ignore, with each file as it was before.

Git already holds every file that is as in HEAD. The rest are copied before the command, into one file that has no name.
"""

import io
import os
import re
import stat
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import trio
from attrs import Factory, define, evolve, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.rewriting import Change, is_reachable
from ivralo.runtime.git.status import Status, is_stray, read_status, work_tree_of
from ivralo.runtime.git.trees import LARGEST_UNTRACKED, joined, scratch_folder
from ivralo.runtime.git.worktrees import linked_git_dir
from ivralo.runtime.objects.snapshots import Snapshots, version_of
from ivralo.runtime.opening import open_file
from ivralo.runtime.resources import open_nursery

MOST_FILES = 20_000
MOST_BYTES = 1 << 30
_TICK_NS = 20_000_000


class TooMany(Problem):
    pass


@frozen
class _Copy:
    state: tuple[int, ...] | None
    """None if the file was so fresh that its times could miss a change."""
    mode: int
    start: int
    size: int


@frozen
class Before:
    top: Path
    status: Status
    copies: dict[str, _Copy | None]
    """None for a file that was not there."""
    left_out: set[str]
    spool: io.BufferedRandom
    private: dict[str, int]
    """The modes of the tracked files that not everyone may read. Git would bring them back readable."""


@frozen
class _Tracked:
    """What `git status` does not tell of the tracked files. It is read anew when the index has changed."""

    index: tuple[int, ...] | None = None
    unseen: list[str] = Factory(list)
    """Those whose changes git was told not to see, with `--skip-worktree` or `--assume-unchanged`."""
    private: dict[str, int] = Factory(dict)


@define
class Watch:
    """One for a workspace. A file that has not changed is copied only once."""

    _checkout: Checkout
    _copies: dict[str, _Copy] = Factory(dict)
    _spool: io.BufferedRandom | None = None
    _copying: trio.Lock = Factory(trio.Lock)
    _tracked: _Tracked = Factory(_Tracked)

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    async def look(self) -> Before:
        """Note the state before a command, and copy the files that git could not bring back."""
        with work_tree_of(self._checkout) as git:
            status = await read_status(git, self._checkout)
            tracked = await self._read_tracked(git)
        if len(status.changed) + len(status.untracked) > MOST_FILES:
            raise TooMany(f"over {MOST_FILES:,} files are uncommitted and not ignored")
        async with self._copying:
            if self._spool is None or self._spool.tell() > 2 * MOST_BYTES:
                self._spool, self._copies = tempfile.TemporaryFile(dir=self._checkout.home), {}  # noqa: SIM115
            before = Before(git.folder, status, {}, set(), self._spool, tracked.private)
            if status.changed or status.untracked or status.ignored or tracked.unseen:
                await trio.to_thread.run_sync(self._copy_all, before, tracked.unseen)
        return before

    async def changes(self, before: Before, snapshots: Snapshots) -> tuple[list[Change] | None, Status]:
        """The changes since `before`, with their versions stored, and the present status.

        They are None if HEAD has moved: taking files back would then undo a commit's work.
        """
        with work_tree_of(self._checkout) as git:
            now = await read_status(git, self._checkout)
            if now.head != before.status.head:
                return None, now
            ignored = set(before.status.ignored)
            names = {
                name
                for name in (*before.copies, *now.changed, *now.untracked)
                if name not in before.left_out
                and not name.endswith("/")
                and not _is_same(before.top / name, before.copies.get(name))
                and (name in before.copies or not _is_within(name, ignored))
            }
            if not names:
                return [], now
            async with scratch_folder() as scratch:
                committed = (names - before.copies.keys()).intersection(now.changed)
                sizes = await _check_out(git, now, committed, scratch) if committed else {}
                arguments = before, sorted(names), {*now.untracked, *now.ignored}, scratch / "files", sizes, snapshots
                return await trio.to_thread.run_sync(_changes, *arguments), now

    async def _read_tracked(self, git: Git) -> _Tracked:
        index = None
        with suppress(OSError):
            index = _state(os.stat((linked_git_dir(git.folder) or git.folder / ".git") / "index"))
        if index is None or index != self._tracked.index:
            entries = (await git.run("ls-files", "-v", "-z")).names
            self._tracked = await trio.to_thread.run_sync(_survey, git.folder, index, entries)
        return self._tracked

    def _copy_all(self, before: Before, unseen: list[str]) -> None:
        total, untracked = 0, set(before.status.untracked)
        # The sandbox has no throwaway copy of a link.
        links = (name for name in before.status.ignored if os.path.islink(f"{before.top}/{name}"))
        for name in (*before.status.changed, *before.status.untracked, *unseen, *links):
            trio.from_thread.check_cancelled()
            place, copy = before.top / name, self._copies.get(name)
            if not _is_same(place, copy):
                try:
                    copy = _copy(place, name in untracked, before.spool)
                except (OSError, Problem):
                    before.left_out.add(name)
                    continue
            if (total := total + (copy.size if copy else 0)) > MOST_BYTES:
                raise TooMany(f"over {MOST_BYTES >> 30} GiB of files are uncommitted and not ignored")
            before.copies[name] = copy
        before.spool.flush()
        self._copies = {name: copy for name, copy in before.copies.items() if copy}


def _state(about: os.stat_result) -> tuple[int, ...]:
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def _survey(top: Path, index: tuple[int, ...] | None, entries: list[str]) -> _Tracked:
    """Look at the files that `ls-files -v` has listed."""
    tracked, base = _Tracked(index), f"{top}/"
    for entry in entries:
        try:
            mode = os.lstat(base + entry[2:]).st_mode
        except OSError:
            continue
        if entry[0] not in "HM" and not is_stray(entry[2:]):
            tracked.unseen.append(entry[2:])
        if not mode & stat.S_IROTH and stat.S_ISREG(mode):
            tracked.private[entry[2:]] = mode
    return tracked


def _is_same(place: Path, copy: _Copy | None) -> bool:
    with suppress(OSError):
        return copy is not None and copy.state == _state(os.lstat(place))
    return False


def _is_within(name: str, ignored: Collection[str]) -> bool:
    return name in ignored or any(name[: slash.end()] in ignored for slash in re.finditer("/", name))


def _covered(place: Path, untracked: bool) -> os.stat_result | None:
    """The file's status, or None if there is no file. Raises `Problem` for one that undo leaves out."""
    try:
        about = os.lstat(place) if is_reachable(place) else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    if about and (about.st_size > LARGEST_UNTRACKED or (untracked and not place.is_symlink() and looks_secret(place))):
        raise Problem("it is too large, or a secret")
    return None if about and stat.S_ISDIR(about.st_mode) else about


def _copy(place: Path, untracked: bool, spool: io.BufferedRandom) -> _Copy | None:
    if (about := _covered(place, untracked)) is None:
        return None
    settled = about.st_ctime_ns < time.time_ns() - _TICK_NS
    mode, data = _read(place)
    copy = _Copy(_state(about) if settled else None, mode, spool.tell(), len(data))
    spool.write(data)
    return copy


def _read(place: Path) -> tuple[int, bytes]:
    if place.is_symlink():
        return stat.S_IFLNK, os.fsencode(os.readlink(place))
    with open_file(place) as file:
        return os.fstat(file.fileno()).st_mode, file.read()


async def _check_out(git: Git, status: Status, names: Collection[str], scratch: Path) -> dict[str, int]:
    """Write these files as they are in HEAD. Gives the size that each file had on disk, as far as git knows."""

    async def write() -> None:
        source = evolve(git, filters=True, reading=True)
        if status.staged.intersection(names):
            await (source := evolve(source, index=scratch / "index")).run(
                "read-tree", "--no-sparse-checkout", status.head
            )
        await source.run(
            "checkout-index", f"--prefix={scratch}/files/", "-z", "--stdin", stdin=joined(names), check=False
        )

    if not status.head.isalnum():
        return {}
    async with open_nursery() as nursery:
        nursery.start_soon(write)
        listed = os.fsdecode(
            (await git.run("ls-files", "-z", "--debug", "--", *(names if len(names) < 500 else ()))).data
        )
    return {name: int(size) for name, size in re.findall(r"([^\0]*)\0(?:  .*\n){4}  size: (\d+).*\n", listed)}


def _changes(
    before: Before, names: list[str], untracked: set[str], committed: Path, sizes: dict[str, int], snapshots: Snapshots
) -> list[Change]:
    changes = []
    for name in names:
        with suppress(OSError, Problem):
            about, old = _covered(place := before.top / name, name in untracked), None
            if copy := before.copies.get(name):
                old = copy.mode, os.pread(before.spool.fileno(), copy.size, copy.start)
            elif name not in before.copies and _covered(committed / name, False):
                old = _as_it_was(*_read(committed / name), sizes.get(name), about, before.private.get(name))
            was = snapshots.store(io.BytesIO(old[1]), old[0]) if old else None
            if was != (version_of(place) if about else None):
                changes.append(Change(place, was, snapshots.take(place) if about else None))
    return changes


def _as_it_was(
    mode: int, data: bytes, size: int | None, present: os.stat_result | None, private: int | None
) -> tuple[int, bytes]:
    """Give a file from HEAD what git does not know: its permissions, beyond whether it runs, and its CRLFs."""
    for known in (private, present and present.st_mode):
        if known and stat.S_ISREG(mode) and stat.S_ISREG(known) and not (mode ^ known) & stat.S_IXUSR:
            mode = known
            break
    return mode, data.replace(b"\n", b"\r\n") if b"\r" not in data and size == len(data) + data.count(b"\n") else data
