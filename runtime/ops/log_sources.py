"""Where log lines come from: rotated files, the journal, and the user's own commands."""

import math
import os
import re
import tempfile
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import trio

from ivralo.runtime.environment import GITHUB_KEYS, user_environment
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.files.text import Shown, in_thread
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.ops.logs import LogReader
from ivralo.runtime.programs import repository_top, trusted_environment
from ivralo.runtime.text import NOTE_CHARS, count, excerpt, fitting
from ivralo.runtime.worker.process import Launch, open_worker

_SECONDS = 30
_OUTPUT_BYTES = 256 << 20
_JOURNAL_ENTRIES = 100_000
_NOT_FOUND = 127
_WORKSPACE = "IVRALO_WORKSPACE"
# The file loses its name at once, so that no log is left on disk if ivralo is killed.
_INTO_FILE = ("/bin/sh", "-c", 'exec >"$0"; rm -f "$0"; exec "$@"')


def rotations(place: Path) -> list[Path]:
    """The log and its rotated copies, such as `app.log.2.gz` or `app.log-20250301`, newest first."""
    copy = re.compile(rf"{re.escape(place.name)}(?:[.-]([0-9][0-9_T-]*))?(?:\.gz|\.bz2|\.xz)?")
    older = []
    for name in os.listdir(place.parent) if place.parent.is_dir() and os.access(place.parent, os.R_OK) else ():
        other = place.parent / name
        found = copy.fullmatch(name)
        if found and other != place and other.is_file() and not other.is_symlink() and not looks_secret(other):
            digits = re.sub(r"\D", "", found[1] or "0")
            # A count grows with age, and a date shrinks.
            older.append((int(digits) if len(digits) < 6 else -int(digits), other))
    return [place] * place.exists() + [other for _, other in sorted(older)]


def list_folder(place: Path, name: str, max_chars: int) -> Shown:
    entries = [(entry.stat(follow_symlinks=False), entry.name + "/" * entry.is_dir()) for entry in os.scandir(place)]
    rows = (
        f"{name}/{entry} {status.st_size:,} bytes, {datetime.fromtimestamp(status.st_mtime):%Y-%m-%d %H:%M}"
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime)[:200]
    )
    shown = fitting(rows, max_chars - NOTE_CHARS)
    note = [f"[Left out: {len(entries) - len(shown)} older ones.]"] if len(shown) < len(entries) else []
    text = "\n".join(["That is a folder. Give one of these as source:", *shown, *note])
    return Shown(text, count(len(entries), "file"))


async def find_logs(checkout: Checkout) -> list[str]:
    """A few `.log` files near the top of the checkout, ignored or not."""

    def look() -> list[str]:
        found: list[str] = []
        for folder, folders, names in os.walk(checkout.root):
            trio.from_thread.check_cancelled()
            if checkout.holds(place := Path(folder)):
                found += [checkout.name(place / name) for name in sorted(names) if name.endswith(".log")]
            deep = len(place.parts) - len(checkout.root.parts) >= 2
            folders[:] = [] if deep else sorted(name for name in folders if name[0] != "." and name != "node_modules")
        return fitting(found, 600)

    return await in_thread(look)


def journal(unit: str, since: float, until: float) -> list[str]:
    return [
        *("journalctl", "--no-pager", "--output=short-iso", f"--lines={_JOURNAL_ENTRIES}"),
        *([f"--unit={unit}"] if unit else []),
        *([f"--since=@{max(math.floor(since), 0)}"] if math.isfinite(since) else []),
        *([f"--until=@{max(math.ceil(until), 0)}"] if math.isfinite(until) else []),
    ]


def uses_workspace(command: str, workspace: Path) -> bool:
    """Whether a shell command names the workspace or a path in its repository."""
    top = repository_top(workspace) or workspace
    plain = os.path.expandvars(re.sub("[\"'\\\\]", "", command))
    paths = (os.path.realpath(os.path.expanduser(word)) for word in re.findall(r"[~/][^\s;|&<>():]*", plain))
    return _WORKSPACE in command or str(top) in plain or any(Path(path).is_relative_to(top) for path in paths)


async def read_program(command: list[str], workspace: Path, name: str, reader: LogReader) -> Shown:
    """Filter what a program prints. One that never ends is stopped, and what it printed counts.

    It starts in an empty folder, since programs take modules, scripts and settings from the one that they run in.
    """
    notes = []
    # The user's own command, such as `gh run list`, may need their GitHub token.
    environment = trusted_environment(user_environment(keep=GITHUB_KEYS), workspace) | {_WORKSPACE: str(workspace)}
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "output"), "w+b") as output:
        async with open_worker(Launch(Path(scratch), environment)) as worker:
            job = worker.start([*_INTO_FILE, output.name, *command], _SECONDS)
            while not job.exit and os.fstat(output.fileno()).st_size <= _OUTPUT_BYTES:
                with trio.move_on_after(0.02):
                    await job.changed()
            code = job.exit.code if job.exit and not job.exit.why else None
        complaint = excerpt(" ".join(job.output.take()[:1000].split()), 300)
        if code == _NOT_FOUND and command[0] == "journalctl":
            raise Problem("journalctl is not installed, or not on PATH: give a log file as source")
        if code and not output.seek(0, os.SEEK_END):
            hint = (
                "" if command[0] == "journalctl" else f'. If it needs the workspace, start it with cd "${_WORKSPACE}";'
            )
            raise Problem(f"the log source {name} failed with exit code {code}: {complaint}{hint}")
        if code is None:
            notes.append(f"[It was stopped at the limit of {_SECONDS} s or {_OUTPUT_BYTES >> 20} MB of output.]")
        elif code or complaint:
            notes.append(f"[It exited with {code}. {complaint}]")
        if command[0] == "journalctl" and await trio.to_thread.run_sync(_count_lines, output) >= _JOURNAL_ENTRIES:
            notes.append(f"[Only {_JOURNAL_ENTRIES:,} entries were read. Give a unit, or since and until.]")
        output.seek(0, os.SEEK_END)
        return await trio.to_thread.run_sync(reader.read_output, output, name, notes)


def _count_lines(file: BinaryIO) -> int:
    file.seek(0)
    return sum(1 for _ in file)
