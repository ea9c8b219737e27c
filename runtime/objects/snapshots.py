"""Versions of single files. Every call blocks, so use a thread.

A version reads `MODE-DIGEST`: the file's type and permissions in octal, and the SHA-256 of its bytes or link target.
It is stored as a whole copy, named by its digest. Copies that have gathered are packed into a git repository, and
deleted only once they can be read from there. So any number of processes may share the store, and any may be killed.
"""

import hashlib
import io
import os
import re
import stat
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.objects.diffs import unified_diff
from ivralo.runtime.objects.repository import PIECE, Repository, digest_of
from ivralo.runtime.opening import open_folder

DIGEST = re.compile("[0-9a-f]{64}")
MOST_UNPACKED = 8 << 20
"""Bytes on disk at which the recent copies are packed."""
_LARGEST_PACKED = 64 << 20
"""To pack a larger file would hold up its writer for many seconds."""
_MANY = 256
"""So many small files are packed at once, with no copy of each."""
_BLOCK = 4096
_SYNCERS = 16
_LARGEST_DIFF = 16 << 20


def mode_in(version: str) -> int:
    return int(version.partition("-")[0], 8)


def digest_in(version: str) -> str:
    return version.partition("-")[2]


def unknown_version(mode: int) -> str:
    """For a file of which no copy was kept."""
    return f"{mode:o}-{'0' * 64}"


def is_unknown(version: str | None) -> bool:
    return version is not None and not digest_in(version).strip("0")


def version_of(path: Path) -> str | None:
    """What `take` would give, without storing anything."""
    if (mode := _mode_of(path)) is None:
        return None
    with _open(path, mode) as source:
        return f"{mode:o}-{digest_of(_pieces(source))}"


class Snapshots:
    """A version that this has stored is safe from `collect` until this is closed, or its process ends."""

    def __init__(self, home: Path, *workspaces: Path) -> None:
        """It runs no git that lies in `workspaces` or in the current folder."""
        self._home, self._workspaces = home, workspaces
        self._recent = home / "recent"
        """Copies that wait to be packed."""
        self._originals = home / "originals"
        """Copies that stay whole."""
        self._first_release = home / "snapshots"
        """The copies of release 0.1.0. One that no session names may be an edit that `/undo` overwrote, and stays."""
        self._holds = home / "holds"
        self._until_look = 0
        """Bytes that this may store before it looks whether packing is due."""
        self._hold: tuple[int, Callable[[], object]] | None = None
        """The descriptor of the locked file that lists what this has stored, and what releases it."""
        self._holding = threading.Lock()

    def close(self) -> None:
        with self._holding:
            if self._hold:
                self._hold[1]()
            self._hold = None

    def take(self, path: Path) -> str | None:
        """Store the file or link at `path`, and give its version. None if there is none, or a folder."""
        return self.take_all([path])[0]

    def take_all(self, paths: Iterable[Path], leaving: bool = False) -> list[str | None]:
        """As `take` for each, but faster for many. A large file that is `leaving` its place is not compressed."""
        versions: list[str | None] = []
        small: list[tuple[int, Path, int]] = []
        with self._writing():
            for path in paths:
                if (mode := _mode_of(path)) and stat.S_ISREG(mode) and path.lstat().st_size <= PIECE:
                    small.append((len(versions), path, mode))
                    versions.append(None)
                else:
                    versions.append(self._take(path, mode, leaving) if mode else None)
            packed = self._pack([path for _, path, _ in small]) if len(small) >= _MANY else {}
            for index, path, mode in small:
                versions[index] = f"{mode:o}-{packed[path]}" if path in packed else self._take(path, mode, False)
        return versions

    def store(self, source: BinaryIO, mode: int | None = None) -> str:
        """The version with this content and `st_mode`; by default, the mode that a new file gets."""
        with self._writing():
            return f"{mode or _new_mode(self._recent):o}-{self._copy(source, self._recent)}"

    def missing(self, versions: Iterable[str]) -> set[str]:
        """Those that cannot be restored."""
        repository = self._repository()

        def is_there(digest: str) -> bool:
            with self._whole(digest) as copy:
                return copy is not None or repository.has(digest)

        return {version for version in versions if not is_there(digest_in(version))}

    def restore(self, path: Path, version: str | None, within: Path | None = None, staged: Path | None = None) -> None:
        """Make `path` that version in one step. A link there is replaced, and one among its folders is an error.

        None removes the file, and the folders that this leaves empty, up to `within` or else the current folder.
        `staged` is the file beside it that `stage` has written.
        """
        if version is None:
            _remove(path, within or Path.cwd())
            return
        scratch = staged or path.with_name(_scratch_name())
        with open_folder(path.parent, create=True) as folder:
            try:
                if not staged:
                    self.stage([(path, scratch, version)])
                os.replace(scratch.name, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with suppress(FileNotFoundError):
                    os.unlink(scratch.name, dir_fd=folder)
                raise

    def stage(self, files: Sequence[tuple[Path, Path, str]]) -> None:
        """Given each file, a new one beside it and a version, write the version there to outlast a power cut."""
        repository = self._repository()
        for parent, group in groupby(files, lambda file: file[0].parent):
            with open_folder(parent, create=True) as folder:
                for path, scratch, version in group:
                    _write(folder, scratch.name, mode_in(version), self._read(version, repository), path)
        written = [scratch for _, scratch, version in files if stat.S_ISREG(mode_in(version))]
        # Each waits for the disk, and waits that overlap are served together.
        with ThreadPoolExecutor(_SYNCERS) as pool:
            list((pool.map if written[1:] else map)(_sync, written))

    def text(self, version: str) -> str | None:
        """None if it is lost, binary or too large for a diff."""
        data = b"\0" if self.missing([version]) else self._start(version)
        return None if b"\0" in data or len(data) > _LARGEST_DIFF else os.fsdecode(data)

    def diff(self, name: str, before: str | None, after: str | None) -> str:
        """A unified diff between two stored versions; empty if they are the same."""
        modes = ""
        if before and after and mode_in(before) != mode_in(after):
            modes = f"mode of {name}: {mode_in(before):o} → {mode_in(after):o}\n"
        if (before and digest_in(before)) == (after and digest_in(after)):
            return modes
        old, new = (self._start(version) if version else None for version in (before, after))
        if any(side and len(side) > _LARGEST_DIFF for side in (old, new)):
            return f"{modes}Large file {name} differs\n"
        return modes + unified_diff(name, old, new)

    def adopt(self, digests: Iterable[str]) -> None:
        """Let `collect` delete release 0.1.0's copies of these versions, once nothing wants them."""
        # With this file, release 0.2.0 told the user that the copies beside it are theirs to delete.
        if self._first_release.is_dir() and not (self._first_release / "moved").exists():
            self._originals.mkdir(mode=0o700, exist_ok=True)
            for digest in digests:
                with suppress(FileNotFoundError):
                    if digest_in(version_of(copy := self._first_release / digest) or "") == digest:
                        copy.replace(self._originals / digest)

    def collect(self, wanted: Callable[[], Iterable[str]]) -> None:
        """Delete every version but those whose digests `wanted` gives, and those that a live process has stored."""
        self._holds.mkdir(exist_ok=True)
        with (repository := self._repository()).locked(wait=True):
            with locks.waited_for(self._holds / "writers.flock"):
                # In this order: a process lets go of a version only after it has recorded what needs it.
                kept = {*self._held(), *wanted()}
                for copy in (*self._recent.glob("*"), *self._originals.glob("*")):
                    if copy.name not in kept:
                        copy.unlink(missing_ok=True)
            # This holds up no writer: a version that is stored again meanwhile gets a new copy.
            repository.keep_only(kept)

    def _repository(self) -> Repository:
        return Repository(self._home / "objects", self._workspaces)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Keep `collect` from the copies, and afterwards pack them if that is due."""
        for folder in (self._holds, self._recent, self._originals):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locks.waited_for(self._holds / "writers.flock", shared=True):
            yield
        if self._until_look <= 0:
            # The versions are stored either way, and a later writer tries again.
            with suppress(Problem, OSError):
                self._pack_recent()

    def _pack_recent(self) -> None:
        with (repository := self._repository()).locked(wait=False):
            copies = [copy for copy in self._recent.iterdir() if DIGEST.fullmatch(copy.name)]
            size = sum(max(copy.stat().st_size, _BLOCK) for copy in copies)
            self._until_look = size  # So a packing that keeps failing is tried ever more rarely.
            if size >= MOST_UNPACKED:
                for copy, digest in repository.add(copies, deltas=True).items():
                    if digest == copy.name:  # A power cut can leave it empty.
                        copy.unlink()
                size = 0
            self._until_look = MOST_UNPACKED - size

    def _pack(self, files: list[Path]) -> dict[Path, str]:
        """The digests of those that it packed: none if the repository cannot be used now."""
        with suppress(Problem, OSError), (repository := self._repository()).locked(wait=False):
            self._protect(*(digests := repository.add(files, deltas=False)).values())
            return digests
        return {}

    def _take(self, path: Path, mode: int, leaving: bool) -> str:
        stays_whole = stat.S_ISREG(mode) and (leaving or path.lstat().st_size > _LARGEST_PACKED)
        with _open(path, mode) as source:
            # A second name for the file costs nothing, but one that has another already could still change under it.
            if leaving and stays_whole and path.lstat().st_nlink == 1:
                self._protect(digest := digest_of(_pieces(source)))
                with suppress(OSError):
                    os.link(path, self._originals / digest)
                    return f"{mode:o}-{digest}"
                source.seek(0)
            return f"{mode:o}-{self._copy(source, self._originals if stays_whole else self._recent)}"

    def _copy(self, source: BinaryIO, folder: Path) -> str:
        """Write a copy that appears whole, and give its digest."""
        scratch, hashed = folder / _scratch_name(), hashlib.sha256()
        try:
            with scratch.open("xb") as copy:
                for piece in _pieces(source):
                    hashed.update(piece)
                    copy.write(piece)
                self._until_look -= max(copy.tell(), _BLOCK)
            self._protect(digest := hashed.hexdigest())
            scratch.replace(folder / digest)
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise
        return digest

    @contextmanager
    def _whole(self, digest: str) -> Iterator[BinaryIO | None]:
        """An intact copy, opened. Look in the repository afterwards: copies move that way, and in this order."""
        for folder in (self._first_release, self._originals, self._recent):
            try:
                copy = (folder / digest).open("rb")
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            with copy:
                if digest_of(_pieces(copy)) == digest:
                    copy.seek(0)
                    yield copy
                    return
        yield None

    def _read(self, version: str, repository: Repository) -> Iterator[bytes]:
        digest, hashed = digest_in(version), hashlib.sha256()
        with self._whole(digest) as copy:
            for piece in _pieces(copy) if copy else repository.content(digest):
                hashed.update(piece)
                yield piece
        if hashed.hexdigest() != digest:  # A program that had the original open can still write to it.
            raise Problem(f"the saved copy {digest:.12} has changed, so it cannot be used")

    def _start(self, version: str) -> bytes:
        """Its content, or enough of it to show that it is too large for a diff."""
        data = bytearray()
        for piece in self._read(version, self._repository()):
            data += piece
            if len(data) > _LARGEST_DIFF:
                break
        return bytes(data)

    def _protect(self, *digests: str) -> None:
        """List them in this process's locked file, so that no `collect` deletes them."""
        with self._holding:
            while self._hold is None:
                if (descriptor := locks.acquire(path := self._holds / os.urandom(8).hex())) is not None:
                    self._hold = descriptor, weakref.finalize(self, locks.release, path, descriptor)
            os.write(self._hold[0], ("\n".join(digests) + "\n").encode())

    def _held(self) -> Iterator[str]:
        """The digests that live processes protect. It deletes the lists of dead ones."""
        for path in self._holds.glob("[0-9a-f]*"):
            with suppress(FileNotFoundError):
                if locks.is_held(path):
                    yield from DIGEST.findall(path.read_text())
                else:
                    path.unlink()


def _pieces(source: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: source.read(1 << 16), b"")


def _new_mode(folder: Path) -> int:
    """The mode of a new file, found by making one: the umask cannot be read without setting it for every thread."""
    with (scratch := folder / _scratch_name()).open("xb") as file:
        scratch.unlink()
        return os.fstat(file.fileno()).st_mode


def _mode_of(path: Path) -> int | None:
    try:
        mode = path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(mode):
        return None
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK
    if not stat.S_ISREG(mode):
        raise Problem(f"{path} is a pipe, socket or device, not a file")
    return mode


def _open(path: Path, mode: int) -> io.BytesIO | io.BufferedReader:
    return io.BytesIO(os.fsencode(os.readlink(path))) if stat.S_ISLNK(mode) else path.open("rb")


def _write(folder: int, name: str, mode: int, pieces: Iterable[bytes], replaced: Path) -> None:
    if stat.S_ISLNK(mode):
        os.symlink(b"".join(pieces), name, dir_fd=folder)
        return
    with open(created := os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as copy:
        copy.writelines(pieces)
        copy.flush()
        _keep_owner(replaced, created)
        os.fchmod(created, stat.S_IMODE(mode))


def _sync(path: Path) -> None:
    with suppress(PermissionError):  # Its mode may forbid even its owner to read it.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _keep_owner(path: Path, descriptor: int) -> None:
    with suppress(OSError):
        present = path.lstat()
        os.fchown(descriptor, present.st_uid, present.st_gid)


def _scratch_name() -> str:
    return f".ivralo-{os.urandom(8).hex()}"


def _remove(path: Path, within: Path) -> None:
    if _mode_of(path) is None:
        return
    with open_folder(path.parent) as parent:
        os.unlink(path.name, dir_fd=parent)
    with suppress(OSError):
        for folder in path.parents:
            if within.is_relative_to(folder):
                break
            folder.rmdir()
