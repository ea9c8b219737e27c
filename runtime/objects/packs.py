"""The files that hold the object store's objects: a loose file for each new one, and packs that hold many as deltas.

libgit2 works out every delta anew when it packs, so a pack is sealed when it is full or gains little. Only deleting
writes a sealed pack again.
"""

import hashlib
import os
import shutil
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pygit2
from attrs import frozen
from pygit2.enums import ObjectType

from ivralo.runtime.objects.references import install, scratch_in

FULL = 32 << 20
"""The weight at which a pack is sealed. It bounds the time that one packing takes."""
LIGHTEST = 16 << 10
"""An object weighs its size in bytes before compression, but at least this."""
MOST_LOOSE = 4 << 20
"""Bytes on disk."""
WINDOW = 3 << 20
"""Bytes of other objects that one is compared with. Content that resembles none costs a pass for each of them."""
FAILURES = (pygit2.GitError, KeyError, ValueError, OSError)
"""What pygit2 raises for an object that is missing or damaged."""
_NAMES_START = 8 + 256 * 4
"""In a pack's index, after its header and a table whose last number counts the objects."""


@frozen
class Holder:
    """A loose object's file, or a pack's index."""

    path: Path
    objects: tuple[str, ...]

    @property
    def size(self) -> int:
        """Bytes on disk."""
        return (self.path.with_suffix(".pack") if self.path.suffix else self.path).stat().st_blocks * 512

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        if self.path.suffix:
            for suffix in (".keep", ".pack"):
                self.path.with_suffix(suffix).unlink(missing_ok=True)


def loose(folder: Path) -> list[Holder]:
    """The oldest first."""
    paths = sorted((folder / "objects").glob("??/" + "?" * 38), key=os.path.getmtime)
    return [Holder(path, (path.parent.name + path.name,)) for path in paths]


def packs(folder: Path, *, sealed: bool = True) -> list[Holder]:
    found = []
    for path in (folder / "objects/pack").glob("pack-*.idx"):
        if sealed or not path.with_suffix(".keep").exists():
            index = path.read_bytes()
            end = _NAMES_START + 20 * int.from_bytes(index[_NAMES_START - 4 : _NAMES_START])
            if _NAMES_START < end < len(index):
                found.append(Holder(path, tuple(index[at : at + 20].hex() for at in range(_NAMES_START, end, 20))))
    return found


def weigh(repository: pygit2.Repository, objects: Iterable[str]) -> int:
    return sum(max(repository.odb.read_header(one)[1], LIGHTEST) for one in objects)


def is_due(repository: pygit2.Repository, waiting: list[Holder]) -> bool:
    """Whether these loose objects are worth packing."""
    on_disk = sum(holder.size for holder in waiting)
    return on_disk >= MOST_LOOSE or sum(weight for _, weight in _weighed(repository, waiting)) >= FULL // 2


def batches(repository: pygit2.Repository, holders: list[Holder]) -> Iterator[list[Holder]]:
    """Groups that each fill one pack. A damaged holder is in none."""
    batch, total = [], 0
    for holder, weight in _weighed(repository, holders):
        batch.append(holder)
        if (total := total + weight) >= FULL:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def write_pack(repository: pygit2.Repository, folder: Path, objects: list[str]) -> Path:
    """Write a pack that appears whole, and give its index. The GIL is released meanwhile."""
    builder = pygit2.PackBuilder(repository)
    for one in _in_order(repository, objects):
        builder.add(pygit2.Oid(hex=one))
    (scratch := scratch_in(folder)).mkdir()
    try:
        builder.write(scratch)
        (written,) = scratch.glob("*.idx")
        index = folder / "objects/pack" / written.name
        install(written.with_suffix(".pack"), index.with_suffix(".pack"))
        install(written, index)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return index


def write_plain_pack(folder: Path, blobs: Sequence[bytes]) -> list[str]:
    """Store many blobs in one go, with no deltas, and give their ids. libgit2 would make a file for each first."""
    ids = [hashlib.sha1(b"blob %d\0%s" % (len(blob), blob), usedforsecurity=False).digest() for blob in blobs]
    distinct = sorted(dict(zip(ids, blobs, strict=True)).items())
    pack, checks, places = bytearray(struct.pack(">4sII", b"PACK", 2, len(distinct))), [], []
    for _, blob in distinct:
        # Its type and size: four bits of the size in the first byte, and seven in each further one.
        head, size = [0x30 | len(blob) & 15], len(blob) >> 4
        while size:
            head, size = [*head[:-1], head[-1] | 0x80, size & 0x7F], size >> 7
        places.append(len(pack))
        checks.append(zlib.crc32(entry := bytes(head) + zlib.compress(blob, 1)))
        pack += entry
    pack += (name := hashlib.sha1(pack, usedforsecurity=False).digest())
    firsts = [oid[0] for oid, _ in distinct]
    index = struct.pack(">4s257I", b"\xfftOc", 2, *(bisect_right(firsts, byte) for byte in range(256)))
    index += b"".join(oid for oid, _ in distinct) + struct.pack(f">{2 * len(distinct)}I", *checks, *places) + name
    for suffix, data in ("pack", bytes(pack)), ("idx", index + hashlib.sha1(index, usedforsecurity=False).digest()):
        (scratch := scratch_in(folder)).write_bytes(data)
        install(scratch, folder / "objects/pack" / f"pack-{name.hex()}.{suffix}")
    return [oid.hex() for oid in ids]


def repack(repository: pygit2.Repository, folder: Path, holders: list[Holder]) -> None:
    """Put one pack in place of these."""
    objects, before = [one for holder in holders for one in holder.objects], sum(holder.size for holder in holders)
    pack = Holder(write_pack(repository, folder, objects), tuple(objects))
    if weigh(repository, objects) >= FULL or (before >= 2 * MOST_LOOSE and pack.size > before * 0.75):
        seal(pack.path)
    for holder in holders:
        if holder.path != pack.path:
            holder.delete()


def seal(index: Path) -> None:
    index.with_suffix(".keep").touch()


def _in_order(repository: pygit2.Repository, objects: list[str]) -> list[str]:
    """libgit2 compares neighbours in size, and keeps the order of equals. So the pieces at one place go together."""
    trees = [repository[one] for one in objects if repository.odb.read_header(one)[0] == ObjectType.TREE]
    names = {str(entry.id): entry.name or "" for tree in trees for entry in tree.peel(pygit2.Tree)}
    return sorted(objects, key=lambda one: names.get(one, ""))


def _weighed(repository: pygit2.Repository, holders: list[Holder]) -> Iterator[tuple[Holder, int]]:
    for holder in holders:
        weight = None
        with suppress(*FAILURES):
            weight = weigh(repository, holder.objects)
        if weight is not None:
            yield holder, weight
