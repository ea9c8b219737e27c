"""Git's settings, remembered for as long as the files that they came from stay the same.

Each call of git that could start a filter must know them first, and asking git would double the cost of that call.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import frozen

QUERY = ("config", "-z", "--show-origin", "--list")
_MOST_KEPT = 256
_SETTLED_NS = 50_000_000
"""A file that is younger could change again within one tick of the file system's clock."""

State = tuple[int, int, int, int] | None


def state_of(path: str | Path) -> State:
    """What changes when a file does. None if there is none."""
    try:
        about = os.stat(path)
    except OSError:
        return None
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


@frozen
class _Known:
    entries: list[str]
    files: dict[str, State]


_known: dict[object, _Known] = {}


def recall(key: object) -> list[str] | None:
    known = _known.get(key)
    return known.entries if known and all(state_of(file) == state for file, state in known.files.items()) else None


def remember(key: object, fields: Sequence[str], asked_at: int, environment: Mapping[str, str]) -> list[str]:
    """`fields` answer `QUERY`. Gives the entries, each as `KEY`, a line break, and its value."""
    origins, entries = fields[::2], list(fields[1::2])
    git_dir, home = environment.get("GIT_DIR", ""), environment.get("HOME", "")
    # A file that is missing or empty is named by no entry.
    files = {origin.removeprefix("file:") for origin in origins if origin.startswith("file:")}
    files |= {f"{home}/.gitconfig", f"{environment.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config"}
    files |= {environment.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"), environment.get("GIT_CONFIG_GLOBAL", os.devnull)}
    files |= {f"{git_dir}/{name}" for name in ("config", "config.worktree", "commondir", "HEAD")}
    for origin, (name, _, value) in zip(origins, (entry.partition("\n") for entry in entries), strict=True):
        if name.startswith("include") and name.endswith(".path"):
            files.add(os.path.join(os.path.dirname(origin.removeprefix("file:")), os.path.expanduser(value)))
    states = {file: state_of(file) for file in files - {os.devnull}}
    settled = all(state is None or state[3] < asked_at - _SETTLED_NS for state in states.values())
    if settled and os.path.isdir(git_dir) and all(map(os.path.isabs, files)):
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        _known[key] = _Known(entries, states)
    return entries
