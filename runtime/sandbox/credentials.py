"""Finding the credentials among the programs and caches that a sandbox shows."""

import functools
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from ivralo.runtime.environment import is_private_variable
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import has_secret_name, holds_private_key
from ivralo.runtime.opening import open_file
from ivralo.runtime.redaction import secrets_in

MOST_FOLDERS = 1000
"""Searched below each place, nearest first."""

# What a package brought is public, and it may need its own test keys.
_PACKAGES = re.compile(
    r"(site|dist)-packages|node_modules|__pycache__|include|python\d\.\d+t?|(?!db)[0-9a-f]{1,2}"
    r"|archive-v\d|.+(@v|-)\d+\.\d+\..+"
)
# Programs need these, so they are hidden only if there is a password in them.
_SETTINGS = re.compile(
    r"\.?(npm|yarn|conda|gem|pnpm)rc(\.yml)?|(pip|uv|bunfig|nuget|settings|gradle)\.(conf|ini|toml|config|xml|properties)"
    r"|\.?(git)?config(\.toml)?|FETCH_HEAD",
    re.IGNORECASE,
)
# People set a project's variables in these, which run as its environment is entered.
_ACTIVATION = re.compile(r".*/(bin/(pre|post)?(de)?activate(\.(fish|csh))?|activate\.d/env_vars\.\w+|conda-meta/state)")
_VARIABLE = re.compile(r"""\b(\w+)(?:=|": |(?<=[A-Z]) )["']?([^\s"'$]\S*)""")
_KEY_NAME = re.compile(r"id_\w+|[\w-]*(key|rsa|ed25519)", re.IGNORECASE)
_LARGEST_KEY = 1 << 14


def credentials_below(top: Path, most_folders: int = MOST_FOLDERS) -> Iterator[PurePath]:
    """The secrets files in a folder, relative to it. Links are not followed."""
    waiting = deque([str(top)])
    for _ in range(most_folders):
        if not waiting:
            return
        with suppress(OSError):
            folders, suspects = _listing(folder := waiting.popleft(), folder == str(top), os.stat(folder).st_mtime_ns)
            waiting += folders
            yield from (path.relative_to(top) for path in suspects if holds_credentials(path))


@functools.lru_cache(maxsize=16 * MOST_FOLDERS)
def _listing(folder: str, is_top: bool, modified: int) -> tuple[list[str], list[Path]]:
    """The folders to search next, and the files that are suspect. `modified` only keys the cache."""
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    folders = [one.path for one in entries if one.is_dir(follow_symlinks=False) and not _PACKAGES.fullmatch(one.name)]
    # Reading every file would take too long, so a key of any name is looked for only among programs.
    among_programs = is_top or folder.endswith("/bin")
    return folders, [
        Path(one.path)
        for one in entries
        if one.is_file(follow_symlinks=False)
        and (
            _SETTINGS.fullmatch(one.name)
            or _ACTIVATION.fullmatch(one.path)
            or has_secret_name(Path(one.path))
            or ((among_programs or _KEY_NAME.fullmatch(one.name)) and _may_be_key(one))
        )
    ]


def _may_be_key(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        about = entry.stat(follow_symlinks=False)
        return about.st_size <= _LARGEST_KEY and (not about.st_mode & 0o111 or bool(_KEY_NAME.fullmatch(entry.name)))
    return False


def holds_credentials(path: Path) -> bool:
    try:
        with open_file(path) as file:
            head = file.read(1 << 16)
    except (OSError, Problem):
        return False
    if _SETTINGS.fullmatch(path.name):
        return bool(secrets_in(head.decode(errors="replace")))
    if _ACTIVATION.fullmatch(str(path)):
        lines = (line for line in head.decode(errors="replace").splitlines() if not line.lstrip().startswith("#"))
        return any(map(_sets_secret, lines))
    if not has_secret_name(path):
        return holds_private_key(head)
    if path.suffix == ".pem":
        return b"PRIVATE KEY" in head
    is_program = head.startswith((b"#!", b"\x7fELF")) and "." not in path.name
    return not is_program


def _sets_secret(line: str) -> bool:
    return any(is_private_variable(name) or secrets_in(value) for name, value in _VARIABLE.findall(line))
