"""Finding the credentials among the programs and caches that a sandbox shows."""

import functools
import os
import re
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

from ivralo.runtime.environment import is_private_variable
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import walk
from ivralo.runtime.files.scripts import text_of
from ivralo.runtime.files.secrets import (
    PACKAGE_SETTINGS,
    has_secret_name,
    holds_password,
    holds_private_key,
    holds_secret,
    looks_secret,
)
from ivralo.runtime.files.tests import is_test
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.opening import open_file
from ivralo.runtime.redaction import has_token, secrets_in

MOST_FOLDERS = 1000
"""Searched below each place, nearest first."""
MOST_OWN_FOLDERS = 20_000
MOST_PROGRAM_FOLDERS = 50

# What a package brought is public, and it may need its own test keys.
_INSTALLED = re.compile(r"(site|dist)-packages|node_modules|__pycache__")
_IN_PACKAGE = re.compile(r"(^|/)(((site|dist)-packages|node_modules)/[^/]+|__pycache__)/")
_PROGRAMS = (".py", ".pyc", ".pyi", ".js", ".mjs", ".cjs", ".ts", ".map", ".h")
"""Most of a package. They are passed over for speed."""
_PACKAGES = re.compile(rf"{_INSTALLED.pattern}|include|python\d\.\d+t?|archive-v\d|.+(@v|-)\d+\.\d+\..+")
_BUCKET, _FEWEST_BUCKETS = re.compile(r"[0-9a-f]{1,2}"), 8
"""A cache spreads its files over many folders with such names."""
_SETTINGS = re.compile(rf"{PACKAGE_SETTINGS.pattern}|\.?(git)?config(\.toml)?|FETCH_HEAD", re.IGNORECASE)
# People set a project's variables in these, which run as its environment is entered.
_ACTIVATION = re.compile(r".*/((pre|post)?(de)?activate(\.(fish|csh))?|activate\.d/[^/]+|conda-meta/state)")
_VARIABLE = re.compile(r"""\b(\w+)(?:=|": |(?<=[A-Z]) )["']?([^\s"'$]\S*)""")
_SETS_PASSWORD = re.compile(r"""(?m)^\s*(export )?[A-Z_]*PASSW(OR)?D=["']?[^\s"'$`/~]{6}""")
# Code puts names and expressions where a password could stand. Those seldom mix both cases and digits.
_LITERAL = re.compile(r"""["']?(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s$`(){}\[\]<>/.\\]{8,}""")
_KEY_NAME = re.compile(r"id_\w+|[\w-]*(key|rsa|ed25519)", re.IGNORECASE)
_LARGEST_KEY = 1 << 17


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def installed_folder(top: Path, name: Path) -> Path | None:
    """The environment or folder of packages that is or holds this path."""
    folders = reversed([name, *name.parents[:-1]])
    return next((one for one in folders if _INSTALLED.fullmatch(one.name) or is_environment(top / one)), None)


def is_in_package(name: str) -> bool:
    """Whether a path lies inside an installed package."""
    return bool(_IN_PACKAGE.search(name))


def is_packages_secret(top: Path, name: str) -> bool:
    """A package that was copied from a folder brings that folder's own. Its tests may need their keys."""
    if ("/.env" not in name and (name.endswith(_PROGRAMS) or is_test(name))) or not has_secret_name(PurePath(name)):
        return False
    data = text_of(top / name).encode(errors="replace")
    return holds_private_key(data) or (not name.endswith(".pem") and holds_password(data))


def is_private_file(path: str, is_installed: bool) -> bool:
    """Whether an untracked file is a secret: as `read_file` judges it or, among installed programs, a credential."""
    is_hidden = _is_hidden(path.split("/"))
    if (is_installed and not is_hidden) or _INSTALLED.fullmatch(os.path.basename(os.path.dirname(path))):
        return holds_credentials(Path(path))
    if is_installed and holds_credentials(Path(path)):
        return True
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            return holds_secret(Path(path), file.read(4096) or b"")
    except OSError:
        return False


def _is_hidden(parts: Sequence[str]) -> bool:
    """Programs may lie in a project's folder, and its tools keep their settings under such names."""
    return any(part.startswith(".") for part in parts[-2:])


@functools.cache
def private_settings() -> list[Path]:
    """What the system keeps from other users, who may be less than root, and its settings that hold a password."""
    tops = {Path(os.path.realpath(top)) for top in ("/etc", "/usr/etc", "/usr/local/etc")}
    entries = (one for top in tops for one in walk(top))
    closed = [Path(one) for one in entries if (state := state_of(one.path)) and not state.mode & stat.S_IROTH]
    return sorted([*closed, *(top / name for top in tops for name in credentials_below(top))])


def credentials_below(top: Path, most_folders: int = MOST_FOLDERS) -> Iterator[PurePath]:
    """The secrets files in a folder of programs or packages, relative to it. Links are not followed."""
    for _, suspects in zip(range(most_folders), _listings(top, False), strict=False):
        for path, name in ((path, path.relative_to(top)) for path in suspects):
            is_setting = len(name.parts) < 3 and _is_hidden(name.parts)
            if _is_own_secret(path, state_of(path)) if is_setting else holds_credentials(path):
                yield name


def own_credentials_below(top: Path) -> Iterator[PurePath]:
    """The same for a folder of the user's own, which may hold anything. One too large to search counts whole."""
    for number, suspects in enumerate(_listings(top, True)):
        if number == MOST_OWN_FOLDERS:
            yield PurePath(".")
            return
        yield from (path.relative_to(top) for path in suspects if _is_own_secret(path, state_of(path)))


def tokens_below(top: Path) -> Iterator[PurePath]:
    """The scripts and other texts that hold a token, in a folder on PATH. Nobody has chosen to share those."""
    for suspects in islice(_listings(top, True), MOST_PROGRAM_FOLDERS):
        yield from (path.relative_to(top) for path in suspects if _holds_token(path, state_of(path)))


@functools.lru_cache(maxsize=1 << 16)
def _is_own_secret(path: Path, state: object) -> bool:
    """`state` only keys the cache."""
    return looks_secret(path) or holds_credentials(path)


@functools.lru_cache(maxsize=1 << 16)
def _holds_token(path: Path, state: object) -> bool:
    with suppress(OSError, Problem), open_file(path) as file:
        is_named = path.suffix == ".env" and has_secret_name(path)
        return is_named or (b"\0" not in (head := file.read(1 << 14)) and (has_token(head) or _has_password(head)))
    return False


def _has_password(script: bytes) -> bool:
    lines = (text := script.decode(errors="replace")).split("\n")
    mixed = (line for line in lines if re.search(r"[A-Za-z]\d|\d[A-Za-z]", line) and not line.islower())
    return bool(_SETS_PASSWORD.search(text)) or any(map(_LITERAL.fullmatch, secrets_in("\n".join(mixed))))


def _listings(top: Path, own: bool) -> Iterator[list[Path]]:
    """The suspect files of each folder, nearest first."""
    waiting = deque([str(top)])
    while waiting:
        with suppress(OSError):
            folder = waiting.popleft()
            is_top = str(top) in (folder, folder.rpartition("/.")[0]) and "/" not in folder[len(str(top)) + 1 :]
            folders, suspects = _listing(folder, is_top, own, os.stat(folder).st_mtime_ns)
            waiting += folders
            yield suspects


@functools.lru_cache(maxsize=2 * MOST_OWN_FOLDERS)
def _listing(folder: str, is_top: bool, own: bool, modified: int) -> tuple[list[str], list[Path]]:
    """The folders to search next, and the files that are suspect. `modified` only keys the cache.

    A hidden folder in the top one counts as that too.
    """
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    public = _INSTALLED if own else _PACKAGES
    folders = [one.path for one in entries if one.is_dir(follow_symlinks=False) and not public.fullmatch(one.name)]
    if not own and len(buckets := {one.path for one in entries if _BUCKET.fullmatch(one.name)}) >= _FEWEST_BUCKETS:
        folders = [one for one in folders if one not in buckets]
    # A repository also holds what was once staged.
    repositories = [one for one in folders if (own or is_top) and one.endswith("/.git")]
    folders = [one for one in folders if one not in repositories]
    # Reading all of a cache would take too long, so there any name is suspect only among programs and settings.
    reads_all = is_top or folder.endswith("/bin")
    return folders, [*map(Path, repositories)] + [
        Path(one.path)
        for one in entries
        if one.is_file(follow_symlinks=False)
        and (
            _SETTINGS.fullmatch(one.name)
            or _ACTIVATION.fullmatch(one.path)
            or has_secret_name(Path(one.path))
            or ((reads_all or _KEY_NAME.fullmatch(one.name)) and _may_be_key(one))
            or (is_top and _is_a_diff(one))
            or (own and _may_be_key(one))
        )
    ]


def _may_be_key(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return entry.stat(follow_symlinks=False).st_size <= _LARGEST_KEY
    return False


def _is_a_diff(path: os.PathLike[str]) -> bool:
    """A tool that sets a project's uncommitted work aside may leave it in its cache."""
    with suppress(OSError, Problem):
        if not os.lstat(path).st_mode & 0o111:
            with open_file(Path(path)) as file:
                return file.read(11) == b"diff --git "
    return False


def holds_credentials(path: Path) -> bool:
    if path.name == ".git" or _is_a_diff(path):
        return True
    try:
        with open_file(path) as file:
            head = file.read(1 << 16)
    except (OSError, Problem):
        return False
    if _SETTINGS.fullmatch(path.name):
        return holds_password(head)
    # A toolchain may keep its defaults so, as in `go.env`.
    if _ACTIVATION.fullmatch(str(path)) or (path.suffix == ".env" and re.search(rb"(?m)^\w+=", head)):
        lines = (line for line in head.decode(errors="replace").splitlines() if not line.lstrip().startswith("#"))
        return any(map(_sets_secret, lines))
    if path.suffix == ".pem":
        return b"PRIVATE KEY" in head
    is_program = head.startswith((b"#!", b"\x7fELF")) and "." not in path.name
    return holds_private_key(head) or (has_secret_name(path) and not is_program)


def _sets_secret(line: str) -> bool:
    return any(
        is_private_variable(name) or secrets_in(value) or (value.isalnum() and has_token(f"key={value}".encode()))
        for name, value in _VARIABLE.findall(line)
    )
