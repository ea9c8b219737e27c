"""The bare git repository that holds versions compressed, and similar ones as differences. Every call blocks.

`refs/versions/DIGEST` points at a version's content: a blob, or a tree of pieces. The git program does all the writing,
for one process at a time. Readers take no lock.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import define

from ivralo.runtime.errors import Problem
from ivralo.runtime.locks import waited_for
from ivralo.runtime.programs import find_program

if TYPE_CHECKING:  # It is slow to import.
    import pygit2

PIECE = 1 << 20
"""Bytes. Longer content is stored in pieces, so that it is never in memory whole."""
FULL = 32 << 20
"""Bytes. Only deleting writes a larger pack again, which bounds the time that adding takes."""
_VERSIONS = "refs/versions/"
_ENVIRONMENT = {
    "PATH": os.defpath,
    "GIT_DIR": ".",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_REF_PARANOIA": "0",  # A version that is already lost must not stop the upkeep of the others.
    "MALLOC_TOP_PAD_": str(16 << 20),  # Or glibc grows and shrinks the heap for each small blob.
}
_IMPORT = ("-c", "pack.compression=1", "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet")
_REPACK = ("repack", "-a", "-d", "-n", "-q", "--no-write-bitmap-index", "--window-memory=16m")


@define
class Repository:
    """Make one for each use: one that stayed open would keep deleted packs on the disk."""

    _folder: Path
    _workspaces: Sequence[Path]
    _opened: "pygit2.Repository | None" = None
    _locks: Sequence[int] = ()

    def has(self, digest: str) -> bool:
        with self._reading() as opened:
            return opened is not None and _VERSIONS + digest in opened.references

    def content(self, digest: str) -> Iterator[bytes]:
        """A version's pieces."""
        import pygit2

        with self._reading() as opened:
            if opened is None or (reference := opened.references.get(_VERSIONS + digest)) is None:
                raise Problem(f"the saved copy {digest:.12} is gone from {self._folder}, so it cannot be used")
            found = opened[reference.target]
            for piece in [entry.id for entry in found] if isinstance(found, pygit2.Tree) else [found.id]:
                yield opened.odb.read(piece)[1]

    @contextmanager
    def locked(self, *, wait: bool) -> Iterator[None]:
        """Be the only writer, as `add` and `keep_only` require. A process of release 0.2.0 takes either lock."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (
            waited_for(self._folder / "packer.flock", wait=wait) as packer,
            waited_for(self._folder / "writers.flock", wait=wait) as writers,
        ):
            self._locks = packer, writers
            self._sweep()
            yield

    def add(self, files: Iterable[Path], *, deltas: bool) -> dict[Path, str]:
        """Store these to outlast a power cut, and give the digest of each that can be read back."""
        sizes = {file: file.stat().st_size for file in files}
        hashes = {file: hashlib.sha256() for file in sizes}
        # Git compares each blob with the one before, so pieces at one place in files of like size go together.
        pieces = [(file, start) for file, size in sizes.items() for start in range(0, size or 1, PIECE)]
        pieces.sort(key=lambda piece: (piece[1], sizes[piece[0]]))

        def blob(file: Path, start: int) -> bytes:
            with file.open("rb", buffering=0) as source:
                hashes[file].update(data := os.pread(source.fileno(), PIECE, start))
            return b"blob\nmark :1\ndata %d\n%s\nget-mark :1\n" % (len(data), data)

        self._git("init", "--bare", "--template=")
        blobs: dict[Path, list[str]] = {}
        imported = self._git(*_IMPORT, f"--depth={50 if deltas else 0}", given=starmap(blob, pieces))
        for (file, _), oid in zip(pieces, imported, strict=True):
            blobs.setdefault(file, []).append(oid)
        long = {file: _tree(ids) for file, ids in blobs.items() if len(ids) > 1}
        trees = dict(zip(long, self._git("mktree", "--batch", given=long.values()), strict=True))
        digests = {file: hashed.hexdigest() for file, hashed in hashes.items()}
        targets = {digest: trees.get(file, blobs[file][0]) for file, digest in digests.items()}
        self._update(f"update {_VERSIONS}{digest} {target}" for digest, target in targets.items())
        full = [pack.name for pack in self._folder.glob("objects/pack/*.pack") if pack.stat().st_size > FULL]
        self._git(*_REPACK, *(f"--keep-pack={name}" for name in full))
        # Git skips an object that it has already, even if that is damaged.
        return {file: digest for file, digest in digests.items() if digest_of(self.content(digest)) == digest}

    def keep_only(self, digests: Collection[str]) -> None:
        """Delete every other version, and free its space."""
        if (self._folder / "objects").exists():
            names = self._git("for-each-ref", "--format=%(refname)", _VERSIONS)
            self._update(f"delete {name}" for name in names if name.removeprefix(_VERSIONS) not in digests)
            self._git("prune")
            self._git(*_REPACK)

    def _update(self, commands: Iterable[str]) -> None:
        self._git("update-ref", "--stdin", given=(f"{command}\n".encode() for command in commands))
        self._git("-c", "core.fsync=reference", "pack-refs", "--all")

    def _sweep(self) -> None:
        """Delete what a kill or a power cut left half written, and the empty marks that keep a pack from changing."""
        for path in list(self._folder.rglob("*")):
            if path.name.startswith(("tmp_", ".tmp-", "fast_import_")) or path.suffix in (".lock", ".new", ".keep"):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            elif path.is_file() and path.suffix != ".flock":
                pair = [path.with_suffix(".pack"), path.with_suffix(".idx")] if path.name.startswith("pack-") else []
                if not path.stat().st_size or not all(map(Path.exists, pair)):
                    path.unlink()

    def _git(self, *arguments: str, given: Iterable[bytes] = ()) -> list[str]:
        """The words that it prints. Git inherits the locks, so they last as long as it does if this process dies."""
        if not (git := find_program("git", Path.cwd(), *self._workspaces)):
            raise Problem("git is not on the PATH")
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                [git, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                cwd=self._folder,
                env=_ENVIRONMENT,
                pass_fds=self._locks,
            )
            assert process.stdin
            with suppress(BrokenPipeError), process:
                process.stdin.writelines(given)
            if process.returncode:
                errors.seek(0)
                raise self._unusable(errors.read(500).decode(errors="replace").strip() or "git was stopped")
            output.seek(0)
            return output.read().decode().split()

    @contextmanager
    def _reading(self) -> Iterator["pygit2.Repository | None"]:
        """None if nothing has been added yet."""
        import pygit2
        from pygit2.enums import ConfigLevel, RepositoryOpenFlag

        try:
            if self._opened is None and (self._folder / "objects").exists():
                # The user's git configuration is not meant for this repository, and libgit2 refuses some of it.
                for level in (ConfigLevel.SYSTEM, ConfigLevel.XDG, ConfigLevel.GLOBAL):
                    pygit2.settings.search_path[level] = ""
                self._opened = pygit2.Repository(self._folder, RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE)
            yield self._opened
        except (pygit2.GitError, KeyError, ValueError) as error:
            raise self._unusable(error) from None

    def _unusable(self, why: object) -> Problem:
        return Problem(
            f"cannot use the saved versions in {self._folder}: {why}. If the disk is full, free some space. "
            "If that folder is damaged, move it away, which costs only the ability to undo earlier edits"
        )


def digest_of(pieces: Iterable[bytes]) -> str:
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
    return hashed.hexdigest()


def _tree(blobs: list[str]) -> bytes:
    return "".join(f"100644 blob {blob}\t{number:08}\n" for number, blob in enumerate(blobs)).encode() + b"\n"
