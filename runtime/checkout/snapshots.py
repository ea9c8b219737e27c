"""Versions of single files, stored by content. It needs no repository. Every call blocks, so use a thread.

A version reads `MODE-DIGEST`: the file's type and permissions in octal, and the SHA-256 of its bytes or link target.
"""

import hashlib
import io
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from attrs import frozen

from ivralo.runtime.checkout.opening import open_folder
from ivralo.runtime.errors import Problem

_CHUNK = 1 << 20
_LARGEST_DIFF = 16 << 20


def version_of(path: Path) -> str | None:
    """What `take` would give, without storing anything."""
    if (mode := _mode_of(path)) is None:
        return None
    with _open(path, mode) as source:
        return f"{mode:o}-{hashlib.file_digest(source, 'sha256').hexdigest()}"


@frozen
class Snapshots:
    folder: Path

    def take(self, path: Path) -> str | None:
        """Store the file or link at `path`, and give its version. None if there is none, or a folder."""
        if (mode := _mode_of(path)) is None:
            return None
        with _open(path, mode) as source:
            return self.store(source, mode)

    def store(self, source: BinaryIO, mode: int | None = None) -> str:
        """The version with this content and `st_mode`; by default, the mode that a new file gets."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        digest, scratch = hashlib.sha256(), self.folder / _scratch_name()
        try:
            with scratch.open("xb") as copy:
                while chunk := source.read(_CHUNK):
                    digest.update(chunk)
                    copy.write(chunk)
            mode = mode or scratch.stat().st_mode
            scratch.replace(self.folder / digest.hexdigest())
        finally:
            scratch.unlink(missing_ok=True)
        return f"{mode:o}-{digest.hexdigest()}"

    def restore(self, path: Path, version: str | None, within: Path | None = None, scratch: str = "") -> None:
        """Make `path` that version in one step. A link there is replaced, and one among its folders is an error.

        None removes the file, and the folders that this leaves empty, up to `within` or else the current folder.
        `scratch` names the file that is written beside it first, for a caller that must find that after a kill.
        """
        if version is None:
            _remove(path, within or Path.cwd())
            return
        mode, stored = self._locate(version)
        scratch = scratch or _scratch_name()
        with open_folder(path.parent, create=True) as folder:
            try:
                if stat.S_ISLNK(mode):
                    os.symlink(stored.read_bytes(), scratch, dir_fd=folder)
                else:
                    created = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                    with open(created, "wb") as copy, stored.open("rb") as source:
                        shutil.copyfileobj(source, copy, _CHUNK)
                        copy.flush()
                        _keep_owner(path, created)
                        os.fchmod(created, stat.S_IMODE(mode))
                        os.fsync(created)
                os.replace(scratch, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(scratch, dir_fd=folder)

    def diff(self, name: str, before: str | None, after: str | None) -> str:
        """A unified diff between two stored versions; empty if they are the same."""
        from ivralo.runtime.checkout.diffs import unified_diff

        old, new = (self._locate(version) if version else None for version in (before, after))
        modes = f"mode of {name}: {old[0]:o} → {new[0]:o}\n" if old and new and old[0] != new[0] else ""
        if (old and old[1]) == (new and new[1]):
            return modes
        if any(side and side[1].stat().st_size > _LARGEST_DIFF for side in (old, new)):
            return f"{modes}Large file {name} differs\n"
        return modes + unified_diff(name, old[1].read_bytes() if old else None, new[1].read_bytes() if new else None)

    def _locate(self, version: str) -> tuple[int, Path]:
        mode, _, digest = version.partition("-")
        if not (stored := self.folder / digest).is_file():
            raise Problem(f"the saved copy {stored} is gone, so that version of the file cannot be used")
        return int(mode, 8), stored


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
