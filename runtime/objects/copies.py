"""Moving the whole copies that release 0.1.0 kept of each version into the object store. Every call blocks.

A copy is read where it is until it has been moved, and deleted only once a pack on the disk holds it. So the move can
stop anywhere, and the next one goes on.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.objects.snapshots import DIGEST, Snapshots, digest_in

DONE = "moved"
"""A file among the copies, which says that those still there are not to be moved."""
_UNWANTED = "unwanted"
"""A file among the copies, which lists those of deleted sessions."""
_BATCH = 16 << 20
"""Bytes. A session that ends waits for the present batch."""
_MOST_IN_BATCH = 200


def are_waiting(copies: Path) -> bool:
    return copies.is_dir() and not (copies / DONE).exists()


def batches(copies: Path, wanted: Collection[str]) -> list[list[Path]]:
    """The wanted copies. Versions of one file are near in size, so those go together and pack well."""
    sizes = {}
    for name in os.listdir(copies):
        if name in wanted:
            with suppress(FileNotFoundError):
                sizes[copies / name] = (copies / name).stat().st_size
    found: list[list[Path]] = []
    for path in sorted(sizes, key=sizes.__getitem__):
        if not found or len(found[-1]) >= _MOST_IN_BATCH or sum(map(sizes.__getitem__, found[-1])) >= _BATCH:
            found.append([])
        found[-1].append(path)
    return found


def move(snapshots: Snapshots, batch: list[Path]) -> None:
    """A copy that no longer has the content that its name promises stays where it is."""
    moved = []
    for path in batch:
        with suppress(FileNotFoundError), path.open("rb") as source:
            if digest_in(snapshots.store(source)) == path.name:
                moved.append(path)
    snapshots.objects.pack()
    for path in moved:
        path.unlink(missing_ok=True)


def give_up(copies: Path, digests: Iterable[str]) -> None:
    """Note that a session which is about to be deleted named these, for `delete_unwanted`."""
    if are_waiting(copies):
        with (copies / _UNWANTED).open("a") as file:
            file.write("".join(f"\n{digest}\n" for digest in digests))


def delete_unwanted(copies: Path, wanted: Collection[str]) -> None:
    with suppress(FileNotFoundError):
        for digest in DIGEST.findall((copies / _UNWANTED).read_text()):
            if digest not in wanted:
                (copies / digest).unlink(missing_ok=True)


def finish(copies: Path) -> None:
    """A copy that no session names stays: `/undo` may have told the user that their own edit is saved there."""
    for path in (copies / _UNWANTED, *copies.glob(".ivralo-*")):
        path.unlink(missing_ok=True)
    try:
        copies.rmdir()
    except OSError:
        with suppress(FileNotFoundError):
            (copies / DONE).write_text("No session needs the files here. Delete this folder when you no longer do.\n")
