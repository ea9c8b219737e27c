"""Git's settings, remembered for as long as the files that they came from stay the same.

Each call of git that could start a filter must know them first, and asking git would double the cost of that call.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import frozen

QUERY = ("config", "-z", "--show-scope", "--show-origin", "--list")
_MOST_KEPT = 256
_SETTLED_NS = 50_000_000
"""A file that is younger could change again within one tick of the file system's clock."""

State = tuple[int, int, int, int] | None


@frozen
class Setting:
    scope: str
    """`system`, `global`, `local`, `worktree` or `command`."""
    origin: str
    key: str
    value: str
    has_value: bool
    """False for a key that stands alone, which git takes for true."""

    @property
    def written(self) -> str:
        """Its value as text for another file of settings."""
        return self.value if self.has_value else "true"

    @property
    def is_repositorys(self) -> bool:
        """Whether it came with the repository's folder, as in an archive, and not from the user's own files."""
        return self.scope not in ("system", "global")


def parse(fields: Sequence[str]) -> list[Setting]:
    """Read git's answer to `QUERY`. A later setting beats an earlier one with the same key."""
    rows = zip(fields[::3], fields[1::3], (entry.partition("\n") for entry in fields[2::3]), strict=True)
    return [Setting(scope, origin, key, value, bool(mark)) for scope, origin, (key, mark, value) in rows]


def _state_of(path: str | Path) -> State:
    """What changes when a file does. None if there is none."""
    try:
        about = os.stat(path)
    except OSError:
        return None
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


@frozen
class _Known:
    entries: list[Setting]
    files: dict[str, State]


_known: dict[object, _Known] = {}


def recall(key: object) -> list[Setting] | None:
    """The settings that were remembered under `key`, unless one of their files has changed since."""
    known = _known.get(key)
    return known.entries if known and all(_state_of(file) == state for file, state in known.files.items()) else None


def remember(key: object, entries: list[Setting], asked_at: int, environment: Mapping[str, str]) -> None:
    """Keep the settings for `recall`, if a change to any of their files is sure to be noticed."""
    git_dir, home = environment.get("GIT_DIR", ""), environment.get("HOME", "")
    # A file that is missing or empty is named by no entry.
    files = {one.origin.removeprefix("file:") for one in entries if one.origin.startswith("file:")}
    files |= {f"{home}/.gitconfig", f"{environment.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config"}
    files |= {environment.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"), environment.get("GIT_CONFIG_GLOBAL", os.devnull)}
    files |= {f"{git_dir}/{name}" for name in ("config", "config.worktree", "commondir", "HEAD")}
    for one in entries:
        if one.key.startswith("include") and one.key.endswith(".path"):
            files.add(os.path.join(os.path.dirname(one.origin.removeprefix("file:")), os.path.expanduser(one.value)))
    states = {file: _state_of(file) for file in files - {os.devnull}}
    settled = all(state is None or state[3] < asked_at - _SETTLED_NS for state in states.values())
    if settled and os.path.isdir(git_dir) and all(map(os.path.isabs, files)):
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        _known[key] = _Known(entries, states)
