"""Secrets that the user has stashed. They are in git's objects, although they were never committed."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import trio

from ivralo.runtime.files.secrets import has_secret_name, holds_secret
from ivralo.runtime.git.git import Git

_MOST_OBJECTS = 500
_LARGEST_KEY = 1 << 16
_MOST_PACKED = 20_000
"""How many packed objects are searched for dropped stashes, since each coder waits for that."""
_STASH_MESSAGE = "^(WIP on|On|index on|untracked files on) [^:]+: "
_INDEX_HEADER = 8 + 256 * 4


async def stashed_secrets(git: Git, base: str) -> list[str]:
    """The ids of the secrets files that only stashes hold, even dropped ones, and that the commit `base` does not."""
    stashes = (await git.run("rev-list", "--walk-reflogs", "refs/stash", "--", check=False)).line.split()
    if not (stashes := stashes + await _dropped(git, len(base) // 2)):
        return []
    walk = ("rev-list", "--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
    listed = await git.run(*walk, "--not", base, "--branches", "--remotes", stdin=_lines(stashes), check=False)
    names = dict(line.split(" ", 1) for line in listed.line.split("\n") if " " in line)
    secret = [name for name, path in names.items() if has_secret_name(Path(path))]
    sizes = await git.run("cat-file", "--batch-check", stdin=_lines(names))
    small = [
        row[0] for row in map(str.split, sizes.line.splitlines()) if row[1] == "blob" and int(row[2]) < _LARGEST_KEY
    ]
    contents, at = (await git.run("cat-file", "--batch", stdin=_lines(small))).data, 0
    for name in small:
        start = contents.index(b"\n", at) + 1
        at = start + int(contents[at:start].split()[2]) + 1
        if holds_secret(Path(names[name]), contents[start:at]):
            secret.append(name)
    # Each takes a mount, and bubblewrap takes only so many.
    return list(dict.fromkeys(secret))[:_MOST_OBJECTS]


async def packs_without(git: Git, secrets: list[str], scratch: Path) -> list[Path]:
    """The files of a `pack` folder that lacks these objects. Empty if no pack holds one, and so nothing is written.

    Packs that hold one are written anew under `scratch`.
    """
    objects, unwanted = await _objects_folder(git), set(secrets)

    def holding() -> tuple[set[str], list[str]]:
        stems, rest = set[str](), list[str]()
        for index in objects.glob("pack/*.idx"):
            table = _id_table(index, width := len(secrets[0]) // 2)
            if any(_is_in(table, bytes.fromhex(name)) for name in secrets):
                stems.add(index.stem)
                rest += (name for name in table.hex(" ", width).split() if name not in unwanted)
        return stems, rest

    stems, rest = await trio.to_thread.run_sync(holding)
    if not stems:
        return []
    for name in ("info", "pack"):
        (scratch / name).mkdir(parents=True)
    (scratch / "info/alternates").write_bytes(bytes(objects) + b"\n")
    place = {"GIT_OBJECT_DIRECTORY": str(scratch)}
    await git.run("pack-objects", "-q", "--window=0", scratch / "pack/pack", stdin=_lines(rest), env=place)
    others = (file for file in objects.glob("pack/*") if file.stem not in stems and file.with_suffix(".idx").exists())
    return [*others, *scratch.glob("pack/*")]


async def _dropped(git: Git, width: int) -> list[str]:
    """The commits that git made for a stash, whether or not anything still points to them."""
    names = await trio.to_thread.run_sync(_searched, await _objects_folder(git), width)
    kinds = await git.run("cat-file", "--buffer", "--batch-check", stdin=_lines(names), check=False)
    if not (commits := [row.partition(" ")[0] for row in kinds.line.splitlines() if " commit " in row]):
        return []
    search = ("rev-list", "--no-walk", "--stdin", "--extended-regexp", f"--grep={_STASH_MESSAGE}")
    return (await git.run(*search, stdin=_lines(commits), check=False)).line.split()


def _searched(objects: Path, width: int) -> list[str]:
    """The ids of all loose objects, and of those in the smallest packs."""
    loose = [folder.name + name for folder in objects.glob("[0-9a-f][0-9a-f]/") for name in _listed(folder)]
    packed: list[str] = []
    for size, index in sorted((_count(index), index) for index in objects.glob("pack/*.idx")):
        if len(packed) + size <= _MOST_PACKED:
            packed += _id_table(index, width).hex(" ", width).split()
    return [name for name in loose if len(name) == 2 * width and name.isalnum()] + packed


def _listed(folder: Path) -> list[str]:
    with suppress(OSError):  # Git may be packing meanwhile.
        return os.listdir(folder)
    return []


def _count(index: Path) -> int:
    """How many objects a pack's index lists."""
    with suppress(OSError):
        if index.is_file():
            with index.open("rb") as file:
                return min(int.from_bytes(file.read(_INDEX_HEADER)[-4:]), index.stat().st_size)
    return 0


def _id_table(index: Path, width: int) -> bytes:
    """The ids in a pack's index, end to end."""
    with suppress(OSError):
        if size := _count(index):
            with index.open("rb") as file:
                file.seek(_INDEX_HEADER)
                return file.read(size * width)
    return b""


def _is_in(table: bytes, name: bytes) -> bool:
    width = len(name)
    at = width * bisect_left(range(0, len(table), width), name, key=lambda start: table[start : start + width])
    return table[at : at + width] == name


async def _objects_folder(git: Git) -> Path:
    return git.folder / (await git.run("rev-parse", "--git-path", "objects")).line


def _lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
