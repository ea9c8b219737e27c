"""Versions of single files, kept in the object store. Every call blocks, so use a thread.

A version reads `MODE-DIGEST`: the file's type and permissions in octal, and the SHA-256 of its bytes or link target.
The reference `refs/versions/DIGEST` points at that content.
"""

import functools
import hashlib
import io
import os
import re
import stat
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from ivralo.runtime import locks
from ivralo.runtime.copying import copy_to
from ivralo.runtime.errors import Problem
from ivralo.runtime.objects.references import FIXED
from ivralo.runtime.opening import open_folder

if TYPE_CHECKING:  # pygit2 is slow to import.
    from ivralo.runtime.objects.repository import Objects, Reader

DIGEST = re.compile("[0-9a-f]{64}")
_CHUNK = 1 << 20
_MANY = 64
_SYNCERS = 16
_AT_ONCE = 32 << 20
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
        digest = hashlib.sha256()
        while piece := source.read(1 << 16):
            digest.update(piece)
        return f"{mode:o}-{digest.hexdigest()}"


class Snapshots:
    """A version that this has stored is safe from `collect` until this is closed, or its process ends."""

    def __init__(self, copies: Path) -> None:
        self.copies = copies
        """Where release 0.1.0 kept a whole copy of each version. One is read from there until it has been moved."""
        self._folder = copies.with_name("objects")
        self._whole = copies.with_name("originals")
        """Large files that were about to be replaced, and are kept as they are."""
        self._holds = copies.with_name("holds")
        self._hold: tuple[int, Callable[[], object]] | None = None
        """The descriptor of the locked file that lists what this has stored, and what releases it."""
        self._holding = threading.Lock()

    @functools.cached_property
    def objects(self) -> "Objects":
        from ivralo.runtime.objects.repository import Objects

        return Objects(self._folder)

    def close(self) -> None:
        with self._holding:
            if self._hold:
                self._hold[1]()
            self._hold = None

    def take(self, path: Path) -> str | None:
        """Store the file or link at `path`, and give its version. None if there is none, or a folder."""
        if (mode := _mode_of(path)) is None:
            return None
        with _open(path, mode) as source:
            return self.store(source, mode)

    def take_all(self, paths: Iterable[Path], leaving: bool = False) -> list[str | None]:
        """As `take` for each, but much faster for many. A large file that is `leaving` its place is not compressed."""
        versions: list[str | None] = []
        waiting: dict[str, bytes] = {}

        def flush() -> None:
            self._protect(*waiting)
            named = {FIXED + digest: data for digest, data in waiting.items()}
            if len(waiting) < _MANY or not self.objects.write_many(named):
                for data in waiting.values():
                    self.store(io.BytesIO(data), stat.S_IFREG)
            waiting.clear()

        bytes_left = _AT_ONCE
        for path in paths:
            if (mode := _mode_of(path)) is None:
                versions.append(None)
                continue
            with _open(path, mode) as source:
                if len(data := source.read(_CHUNK + 1)) > _CHUNK:
                    versions.append(self._take_whole(path) if leaving else self.take(path))
                    continue
            waiting[digest := hashlib.sha256(data).hexdigest()] = data
            versions.append(f"{mode:o}-{digest}")
            if (bytes_left := bytes_left - len(data)) < 0:
                flush()
                bytes_left = _AT_ONCE
        flush()
        return versions

    def missing(self, versions: Iterable[str]) -> set[str]:
        """Those that cannot be restored."""

        def is_whole(digest: str) -> bool:
            return digest_in(version_of(self._whole / digest) or "") == digest or (self.copies / digest).exists()

        with self.objects.reading() as reader:
            return {
                one for one in versions if not reader.resolve(FIXED + digest_in(one)) and not is_whole(digest_in(one))
            }

    def store(self, source: BinaryIO, mode: int | None = None) -> str:
        """The version with this content and `st_mode`; by default, the mode that a new file gets."""
        digest = hashlib.sha256()
        with self.objects.writing() as writer:
            oid = writer.content(source, digest.update)
            self._protect(digest.hexdigest())
            writer.point(FIXED + digest.hexdigest(), oid)
        return f"{mode or _new_mode(self._holds):o}-{digest.hexdigest()}"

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
        with self.objects.reading() as reader:
            for parent, group in groupby(files, lambda file: file[0].parent):
                with open_folder(parent, create=True) as folder:
                    for path, scratch, version in group:
                        _write(folder, scratch.name, mode_in(version), self._read(version, reader), path)
        written = [scratch for _, scratch, version in files if stat.S_ISREG(mode_in(version))]
        # Each waits for the disk, and waits that overlap are served together.
        with ThreadPoolExecutor(_SYNCERS) as pool:
            list((pool.map if written[1:] else map)(_sync, written))

    def diff(self, name: str, before: str | None, after: str | None) -> str:
        """A unified diff between two stored versions; empty if they are the same."""
        from ivralo.runtime.objects.diffs import unified_diff

        modes = ""
        if before and after and mode_in(before) != mode_in(after):
            modes = f"mode of {name}: {mode_in(before):o} → {mode_in(after):o}\n"
        if (before and digest_in(before)) == (after and digest_in(after)):
            return modes
        old, new = (self._start(version) if version else None for version in (before, after))
        if any(side and len(side) > _LARGEST_DIFF for side in (old, new)):
            return f"{modes}Large file {name} differs\n"
        return modes + unified_diff(name, old, new)

    def collect(self, wanted: Callable[[], Iterable[str]]) -> None:
        """Delete every version but those whose digests `wanted` gives, and those that a live process has stored."""

        def unwanted(names: list[str]) -> list[str]:
            # In this order: a process lets go of a version only after it has recorded what needs it.
            kept = {*self._held(), *wanted()}
            return [name for name in names if name.startswith(FIXED) and name.removeprefix(FIXED) not in kept]

        whole = {FIXED + file.name: file for file in self._whole.glob("*")}
        for name in unwanted(list(whole)) if whole else ():
            whole[name].unlink(missing_ok=True)
        if self._folder.exists():
            self.objects.collect(unwanted)

    def _take_whole(self, path: Path) -> str | None:
        if version := version_of(path):
            self._protect(digest := digest_in(version))
            self._whole.mkdir(mode=0o700, exist_ok=True)
            try:
                if path.stat().st_nlink > 1:  # It could still change under its other name.
                    raise FileExistsError
                os.link(path, self._whole / digest)
            except OSError:
                copy_to(path, self._whole / digest)
        return version

    def _read(self, version: str, reader: "Reader") -> Iterator[bytes]:
        digest = digest_in(version)
        # The copy comes first, because it is deleted only once the object store has its content.
        with suppress(FileNotFoundError, NotADirectoryError), (self.copies / digest).open("rb") as copy:
            yield from iter(lambda: copy.read(_CHUNK), b"")
            return
        if (oid := reader.resolve(FIXED + digest)) is None:
            with suppress(FileNotFoundError), (self._whole / digest).open("rb") as copy:
                yield from iter(lambda: copy.read(_CHUNK), b"")
                return
            raise Problem(f"the saved copy {digest:.12} is gone from {self._folder}, so it cannot be used")
        yield from reader.content(oid)

    def _start(self, version: str) -> bytes:
        """Its content, or enough of it to show that it is too large for a diff."""
        data = bytearray()
        with self.objects.reading() as reader:
            for piece in self._read(version, reader):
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


def _new_mode(folder: Path) -> int:
    """The mode of a new file, found by making one: the umask cannot be read without setting it for every thread."""
    folder.mkdir(exist_ok=True)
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
