"""Claims on work that another process must tidy if this one dies, locks on a repository, and limits on waiting."""

import hashlib
import os
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.locks import try_lock

LOCK_SECONDS = 30.0
"""How long one holder in another process is waited for."""
_LARGEST_CLAIM = 256 << 20


class Busy(Problem):
    """Another process has held a lock for too long."""


def pending(home: Path) -> Path:
    """Holds a file for each piece of work that the next start must tidy if this process is killed."""
    return home / "pending"


@contextmanager
def within(seconds: float, what: str, *, shield: bool = False) -> Iterator[None]:
    """Cancel the block after that long, and raise a `Problem` about `what`."""
    with trio.move_on_after(seconds, shield=shield) as scope:
        yield
    if scope.cancelled_caught:
        raise Problem(f"{what} took over {seconds:g} s: look for a git filter that hangs, or a huge file or folder")


@asynccontextmanager
async def locked(home: Path, name: str, place: Path, seconds: float | None = None) -> AsyncIterator[None]:
    """Hold the lock `name` of one repository. Raises `Busy` once another process has kept it for `seconds`."""
    (home / "locks").mkdir(exist_ok=True)
    path = home / "locks" / f"{name}-{hashlib.sha256(bytes(place)).hexdigest()[:16]}"
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb+", buffering=0) as file:
        holder, since = b"", trio.current_time()
        # A thread that waits on the lock could not be cancelled.
        while not try_lock(file):
            pid = (now := os.pread(file.fileno(), 32, 0)).partition(b" ")[0].decode(errors="replace")
            # A queue that moves is not stuck, and this process's own holders have limits of their own.
            if now != holder or pid == str(os.getpid()):
                holder, since = now, trio.current_time()
            elif trio.current_time() - since >= (LOCK_SECONDS if seconds is None else seconds):
                raise Busy(f"another ivralo (process {pid}) is busy with {place}. If it is suspended, resume or end it")
            await trio.sleep(0.01)
        file.write(f"{os.getpid()} {os.urandom(8).hex()}".encode().ljust(32))
        yield


@contextmanager
def claimed(path: Path, text: str) -> Iterator[None]:
    """Write a file that appears whole and already locked. It stays, unlocked, when the block is left."""
    path.parent.mkdir(exist_ok=True)
    scratch = path.parent.with_name(f".ivralo-{os.urandom(8).hex()}")
    try:
        with scratch.open("x") as file:
            try_lock(file)
            file.write(text)
            file.flush()
            scratch.replace(path)
            yield
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def abandoned(path: Path) -> Iterator[str | None]:
    """Take over a claim and give its text. None if its owner is alive, or has finished."""
    try:
        file = path.open("rb+") if stat.S_ISREG(path.lstat().st_mode) else None
    except FileNotFoundError:
        yield None
        return
    if file is None:
        yield ""
        return
    with file:
        yield read_claim(path) if try_lock(file) and path.exists() else None


def read_claim(path: Path) -> str:
    """Empty if it is no file, or far too large to be a claim."""
    about = path.lstat()
    return path.read_text(errors="replace") if stat.S_ISREG(about.st_mode) and about.st_size <= _LARGEST_CLAIM else ""


def set_aside(home: Path, claim: Path) -> Path:
    """Move a claim that cannot be handled to where no start tries it again. Gives its new place."""
    (home / "unrecovered").mkdir(exist_ok=True)
    return claim.replace(home / "unrecovered" / f"{os.urandom(2).hex()}-{claim.name.lstrip('.')}")
