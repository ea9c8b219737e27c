"""Finding the credentials among the programs and caches that a sandbox shows."""

import functools
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import has_secret_name
from ivralo.runtime.opening import open_file
from ivralo.runtime.redaction import secrets_in

MOST_FOLDERS = 1000
"""Searched below each place, nearest first."""

# What a package brought is public, and it may need its own test keys.
_PACKAGES = re.compile(
    r"(site|dist)-packages|node_modules|__pycache__|include|python\d\.\d+t?|[0-9a-f]{1,2}|archive-v\d|.+(@v|-)\d+\.\d+\..+"
)
# Programs need these, so they are hidden only if there is a password in them.
_SETTINGS = re.compile(
    r"\.?(npm|yarn|conda|gem|pnpm)rc(\.yml)?|(pip|uv|bunfig|nuget|settings|gradle)\.(conf|ini|toml|config|xml|properties)"
    r"|\.?(git)?config(\.toml)?",
    re.IGNORECASE,
)


def credentials_below(top: Path, most_folders: int = MOST_FOLDERS) -> Iterator[PurePath]:
    """The secrets files in a folder, relative to it. Links are not followed."""
    waiting = deque([str(top)])
    for _ in range(most_folders):
        if not waiting:
            return
        with suppress(OSError):
            folders, suspects = _listing(folder := waiting.popleft(), os.stat(folder).st_mtime_ns)
            waiting += folders
            yield from (path.relative_to(top) for path in suspects if _holds_credentials(path))


@functools.lru_cache(maxsize=16 * MOST_FOLDERS)
def _listing(folder: str, modified: int) -> tuple[list[str], list[Path]]:
    """The folders to search next, and the files whose names are suspect. `modified` only keys the cache."""
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    folders = [one.path for one in entries if one.is_dir(follow_symlinks=False) and not _PACKAGES.fullmatch(one.name)]
    files = (Path(one.path) for one in entries if one.is_file(follow_symlinks=False))
    return folders, [path for path in files if _SETTINGS.fullmatch(path.name) or has_secret_name(path)]


def _holds_credentials(path: Path) -> bool:
    try:
        with open_file(path) as file:
            head = file.read(1 << 16)
    except (OSError, Problem):
        return False
    if _SETTINGS.fullmatch(path.name):
        return bool(secrets_in(head.decode(errors="replace")))
    if path.suffix == ".pem":
        return b"PRIVATE KEY" in head
    is_program = head.startswith((b"#!", b"\x7fELF")) and "." not in path.name
    return not is_program
