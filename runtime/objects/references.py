"""The object store's references, in git's own file format.

They are written here, because libgit2 leaves a lock file behind when it is killed, and holds the GIL while it reads
every object whose reference it packs.
"""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

FIXED = "refs/versions/"
"""A reference under this name never moves, so it can be packed while other processes write."""
SCRATCH = "tmp_"
"""How the name of a half-written file starts, as with libgit2's."""
_HEADER = "# pack-refs with: peeled fully-peeled sorted \n"


def write_reference(folder: Path, name: str, target: str) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_in(folder)
    scratch.write_text(f"{target}\n")
    scratch.replace(folder / name)


def loose_references(folder: Path) -> dict[str, str]:
    """Those with a file of their own, which are all that were written since the last packing."""
    found = {}
    for parent, _, names in os.walk(folder / "refs"):
        for name in names:
            with suppress(FileNotFoundError):
                # A power cut can leave the file empty.
                if len(target := Path(parent, name).read_text(errors="replace").strip()) == 40:
                    found[os.path.relpath(f"{parent}/{name}", folder)] = target
    return found


def all_references(folder: Path) -> dict[str, str]:
    loose = loose_references(folder)  # First, so that one which is being packed is not missed.
    try:
        lines = (folder / "packed-refs").read_text(errors="replace").splitlines()
    except FileNotFoundError:
        lines = []
    return {line[41:]: line[:40] for line in lines if line[40:].startswith(" refs/")} | loose


def pack_references(folder: Path, without: Collection[str] = (), new: Mapping[str, str] = {}) -> None:
    """Put the fixed references in one file, and delete those in `without`. It needs the packer's lock."""
    fixed = {name: target for name, target in {**all_references(folder), **new}.items() if name.startswith(FIXED)}
    scratch = scratch_in(folder)
    scratch.write_text(_HEADER + "".join(f"{fixed[name]} {name}\n" for name in sorted(fixed) if name not in without))
    install(scratch, folder / "packed-refs")
    for name in loose_references(folder):
        if name in fixed or name in without:
            (folder / name).unlink(missing_ok=True)


def scratch_in(folder: Path) -> Path:
    return folder / f"{SCRATCH}{os.urandom(8).hex()}"


def install(scratch: Path, place: Path) -> None:
    """Rename a file so that it outlasts a power cut, since what it stands in for is deleted next."""
    _sync(scratch)
    scratch.replace(place)
    _sync(place.parent)


def _sync(place: Path) -> None:
    descriptor = os.open(place, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
