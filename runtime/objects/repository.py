"""ivralo's own object store: a private bare git repository, compressed and packed by libgit2. Every call blocks.

Any number of processes may share it, and any may be killed at any point: a file appears whole or not at all, and is
deleted only once another holds its objects. Readers take no lock. Writers share one, which `collect` takes alone for
moments. A second lock lets one process pack at a time.

Importing pygit2 takes a while, so import this module only when it is needed.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pygit2
from attrs import define, frozen
from pygit2.enums import ConfigLevel, FileMode, ObjectType, RepositoryOpenFlag

from ivralo.runtime.errors import Problem
from ivralo.runtime.locks import wait_for_lock
from ivralo.runtime.objects import packs, references

PIECE = 1 << 20
"""Bytes. pygit2 holds the GIL while it compresses a blob, so longer content is stored as a tree of pieces."""
PATIENCE = 30
"""Seconds to wait for a lock. Its holder may be suspended."""
_LOOK_EVERY = 1 << 20
"""The weight that a process writes between two looks at whether packing is due."""

# The user's git configuration is not meant for this repository, and libgit2 refuses some that git accepts.
for _level in (ConfigLevel.SYSTEM, ConfigLevel.XDG, ConfigLevel.GLOBAL):
    pygit2.settings.search_path[_level] = ""


@frozen
class Reader:
    """The store, opened. Use it in one thread, and briefly. `repository` diffs and merges its trees and blobs."""

    repository: pygit2.Repository

    def resolve(self, name: str) -> str | None:
        """The id of the object that a reference points at."""
        try:
            return str(self.repository.references[name].target)
        except packs.FAILURES:
            return None

    def content(self, oid: str) -> Iterator[bytes]:
        """What `Writer.content` stored, piece by piece."""
        found = self.repository[oid]
        for piece in [entry.id for entry in found] if isinstance(found, pygit2.Tree) else [found.id]:
            yield self.repository.odb.read(piece)[1]


@define
class Writer:
    """Adds objects. One that no reference reaches when the writer is closed may be deleted."""

    folder: Path
    repository: pygit2.Repository
    weight: int = 0

    def content(self, source: BinaryIO, seen: Callable[[bytes], object] = len) -> str:
        """Store a file of any size as a blob, or as a tree of blobs. `seen` is given all its bytes."""
        pieces = []
        while piece := source.read(PIECE):
            seen(piece)
            pieces.append(self.blob(piece))
        if len(pieces) < 2:
            return pieces[0] if pieces else self.blob(b"")
        return self.tree({f"{number:08}": (FileMode.BLOB, oid) for number, oid in enumerate(pieces)})

    def blob(self, data: bytes) -> str:
        self.weight += max(len(data), packs.LIGHTEST)
        return self._sound(lambda: self.repository.create_blob(data))

    def tree(self, entries: Mapping[str, tuple[FileMode, str]]) -> str:
        """One folder, from the mode and id of each name in it."""
        builder = self.repository.TreeBuilder()
        for name, (mode, oid) in entries.items():
            builder.insert(name, pygit2.Oid(hex=oid), mode)
        return self._sound(builder.write)

    def point(self, name: str, oid: str) -> None:
        """Make or move a reference, such as `refs/worktrees/NAME`. It keeps all that it reaches."""
        references.write_reference(self.folder, name, oid)

    def _sound(self, write: Callable[[], pygit2.Oid]) -> str:
        """libgit2 skips an object whose file exists, even if a power cut left that file empty."""
        oid = str(write())
        try:
            self.repository.odb.read(oid)
        except packs.FAILURES:
            (self.folder / "objects" / oid[:2] / oid[2:]).unlink(missing_ok=True)
            self.repository.odb.read(write())
        return oid


class Objects:
    """Every method raises `Problem` or `OSError` when the store cannot be used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unweighed = _LOOK_EVERY

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        with self._opened() as repository:
            yield Reader(repository)

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Add objects and references. Afterwards, one pack is written if enough has gathered."""
        with self._opened() as repository, self._lock("writers", shared=True):
            yield (writer := Writer(self.folder, repository))
        self._unweighed += writer.weight
        if self._unweighed >= _LOOK_EVERY:
            self._unweighed = 0
            # The objects are stored either way, and the next writer tries again.
            with suppress(Problem, OSError), self._opened() as repository, self._lock("packer", seconds=0):
                if packs.is_due(repository, packs.loose(self.folder)):
                    self._pack(repository, most=1)

    def write_many(self, blobs: Mapping[str, bytes]) -> bool:
        """Each under its fixed reference, and of at most `PIECE` bytes. False if another process is packing."""
        with self._opened(), ExitStack() as stack:
            try:
                stack.enter_context(self._lock("packer", seconds=0))
            except Problem:
                return False
            ids = packs.write_plain_pack(self.folder, list(blobs.values()))
            references.pack_references(self.folder, new=dict(zip(blobs, ids, strict=True)))
        return True

    def pack(self) -> None:
        """Pack every loose object. All that was written before then outlasts a power cut."""
        with self._opened() as repository, self._lock("packer"):
            self._pack(repository)

    def collect(self, unwanted: Callable[[list[str]], Iterable[str]]) -> None:
        """Delete the references that `unwanted` picks from all, and the objects that no other reaches.

        No process writes while `unwanted` runs.
        """
        with self._opened() as repository, self._lock("packer"):
            with self._lock("writers"):
                references.pack_references(self.folder, set(unwanted(list(references.all_references(self.folder)))))
                self._delete_scratch()
                holders = packs.packs(self.folder) + packs.loose(self.folder)
            live = _reached(repository, references.all_references(self.folder).values())
            dead = [holder for holder in holders if live.isdisjoint(holder.objects)]
            mixed = [one for one in holders if not live.isdisjoint(one.objects) and not live.issuperset(one.objects)]
            self._delete(repository, dead, live)  # First, since that frees space and needs none.
            for batch in packs.batches(repository, mixed):
                survivors = [one for holder in batch for one in holder.objects if one in live]
                packs.seal(packs.write_pack(repository, self.folder, survivors))
                self._delete(repository, batch, live)

    def _pack(self, repository: pygit2.Repository, most: int | None = None) -> None:
        if waiting := packs.loose(self.folder):
            for batch in list(packs.batches(repository, packs.packs(self.folder, sealed=False) + waiting))[:most]:
                packs.repack(repository, self.folder, batch)
        references.pack_references(self.folder)

    def _delete(self, repository: pygit2.Repository, holders: list[packs.Holder], saved: set[str]) -> None:
        """Delete these, except one with an object that a writer has come to need and that is not among `saved`."""
        with self._lock("writers"):
            # A new reference stays loose, because the packer's lock is held.
            needed = _reached(repository, references.loose_references(self.folder).values()) - saved
            for holder in holders:
                if needed.isdisjoint(holder.objects):
                    holder.delete()
            for folder in (self.folder / "objects").glob("??"):
                with suppress(OSError):
                    folder.rmdir()

    def _delete_scratch(self) -> None:
        """Delete what a kill or a power cut left half written. It needs both locks."""
        for folder in (self.folder, self.folder / "objects"):
            for path in folder.glob(f"{references.SCRATCH}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in (self.folder / "objects/pack").glob("pack-*"):
            if not path.with_suffix(".idx").exists():
                path.unlink()
        for holder in packs.loose(self.folder):
            if not holder.path.stat().st_size:
                holder.delete()

    @contextmanager
    def _opened(self) -> Iterator[pygit2.Repository]:
        """Opened for each use: one that stayed open would keep deleted packs on the disk, and trust what they held."""
        try:
            if not (self.folder / "HEAD").exists():
                self._create()
            yield pygit2.Repository(self.folder, RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE)
        except (pygit2.GitError, KeyError, ValueError) as error:
            raise Problem(
                f"cannot use the saved versions in {self.folder}: {error}. If the disk is full, free some space. "
                "If that folder is damaged, move it away, which costs only the ability to undo earlier edits"
            ) from None

    def _create(self) -> None:
        scratch = self.folder.with_name(f".ivralo-{os.urandom(8).hex()}")
        scratch.mkdir(mode=0o700, parents=True)
        try:
            pygit2.init_repository(scratch, bare=True).config["pack.windowMemory"] = packs.WINDOW
            with suppress(OSError):  # Another process was first.
                scratch.rename(self.folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def _lock(self, name: str, *, shared: bool = False, seconds: float | None = None) -> Iterator[None]:
        with (self.folder / f"{name}.flock").open("ab") as file:
            if not wait_for_lock(file, PATIENCE if seconds is None else seconds, shared=shared):
                raise Problem(f"another ivralo is busy with {self.folder}. If it is suspended, resume or end it")
            yield


def _reached(repository: pygit2.Repository, targets: Iterable[str]) -> set[str]:
    """These objects and all that lie in the trees among them."""
    found, waiting = set[str](), list(targets)
    while waiting:
        if (oid := waiting.pop()) not in found:
            found.add(oid)
            with suppress(KeyError):  # What is already lost keeps nothing.
                if repository.odb.read_header(oid)[0] == ObjectType.TREE:
                    waiting += [str(entry.id) for entry in repository[oid].peel(pygit2.Tree)]
    return found
