"""One line of ours in the user's crontab. Every other line stays byte for byte."""

import os
import re
import subprocess
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.programs import trusted_environment


def is_installed(mark: str) -> bool:
    try:
        return any(_is_ours(line, mark) for line in _read())
    except Problem:
        return False


def install(command: str, mark: str) -> str:
    """Have cron run the command every minute, in place of the line that has this mark. Returns the line."""
    if re.search(r"[\n\r%]", command):
        # Cron takes % for a line break, and its escape does not work within quotes everywhere.
        raise Problem(f"cron cannot run a command with % or a line break in it: move the folders in {command}")
    line = f"* * * * * {command} # {mark}"
    ours, present = os.fsencode(line) + b"\n", _read()
    if ours not in present:
        kept = b"".join(one for one in present if not _is_ours(one, mark))
        done = _crontab("-", kept + (b"\n" if kept and not kept.endswith(b"\n") else b"") + ours)
        if done.returncode:
            raise Problem(f"crontab did not take the line: {done.stderr.decode(errors='replace').strip()}")
    return line


def _is_ours(line: bytes, mark: str) -> bool:
    return line.rstrip().endswith(f" # {mark}".encode()) and not line.lstrip().startswith(b"#")


def _read() -> list[bytes]:
    listed = _crontab("-l")
    # Any other failure must not be taken for an empty crontab, which would then replace the user's.
    if listed.returncode and not re.search(rb"no crontab|can't open .*No such file", listed.stderr):
        raise Problem(f"cannot read your crontab, so it is unchanged: {listed.stderr.decode(errors='replace').strip()}")
    return listed.stdout.splitlines(keepends=True)


def _crontab(argument: str, text: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    environment = trusted_environment(os.environ, Path.cwd()) | {"LC_ALL": "C"}
    try:
        return subprocess.run(["crontab", argument], input=text, capture_output=True, env=environment)
    except FileNotFoundError:
        raise Problem(
            "there is no crontab command: install cron, or have another timer run `ivralo schedule run-due` each minute"
        ) from None
