"""The filters, merge drivers and hooks that git's settings name, and how our calls keep them in a sandbox.

An archive brings its own settings, and even the user's own filter may run a script or import a module of the
repository's. So none is trusted: each call replaces their commands with ones that start bubblewrap first.
"""

import functools
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import Factory, field, frozen

from ivralo.runtime.environment import confined_environment, user_environment
from ivralo.runtime.errors import Refusal
from ivralo.runtime.git.settings import Setting
from ivralo.runtime.programs import find_program, trusted_environment

if TYPE_CHECKING:
    from ivralo.runtime.sandbox.mounts import Mounts

_KEYS = re.compile(r"filter\..*\.(clean|smudge|process)|merge\..*\.driver|hook\..*\.command")
_LFS = re.compile(r"git[- ]lfs (filter-process|clean|smudge)( --skip)?( --)?( %f)?")
_LFS_STORE = {"objects", "tmp", "incomplete", "cache", "logs", "bad", "lockcache.db"}
# An object that was never downloaded stays a pointer, as there is no network to get it from.
_LFS_OFFLINE = "'lfs.skipdownloaderrors=true' 'lfs.transfer.maxretries=1' 'lfs.transfer.maxretrydelay=0'"
_SCRATCH_PLACES = ("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES")
_OF_THE_CALL = ("GIT_DIR", "GIT_WORK_TREE", *_SCRATCH_PLACES, "GIT_CONFIG_PARAMETERS", "IVRALO_SANDBOX")
_REFUSED = "ivralo-unconfined-driver"
_NO_STORE = "ivralo-no-lfs-store"
_WRAPPED = re.compile(r"exec 3<<'(\w{32})'[^\n]*\n(.*?)\n\1\n.*? /bin/sh /dev/fd/3", re.DOTALL)

_allowed: ContextVar[frozenset[str]] = ContextVar("allowed", default=frozenset())
_working: dict[str, bool] = {}
"""Whether each bubblewrap that has been tried can start."""


@frozen
class Driver:
    kind: str
    """`filter`, `merge` or `hook`: also the attribute that selects it."""
    name: str
    key: str
    command: str

    @property
    def is_needed(self) -> bool:
        """Whether files come out wrong without it."""
        return self.kind != "hook"


@frozen(eq=False)
class Places:
    """The user's repository, in which drivers run even for a coder's worktree: a coder cannot write there."""

    top: Path
    common_dir: Path
    untracked: list[str]
    settings: dict[str, Setting]
    """The last setting of each key there."""
    _stamp: object = field(init=False, default=Factory(lambda self: self._changed(), takes_self=True))

    def is_current(self) -> bool:
        """False once the repository's settings have changed, or a file has come or gone at its top."""
        return self._stamp == self._changed()

    def _changed(self) -> object:
        with suppress(OSError):
            return [os.stat(place).st_ctime_ns for place in (self.top, self.common_dir / "config")]
        return object()


@frozen
class Guard:
    """What one call of git needs so that it starts no driver as it is."""

    options: tuple[str, ...] = ()
    variables: dict[str, str] = Factory(dict)

    def explain(self, errors: str) -> str:
        """Git's error output, with the user's own commands in it. Raises `Refusal` if a needed one may not run."""
        if _REFUSED in errors.splitlines() and self.options:
            raise Refusal(
                "this repository needs a git filter or merge driver, which cannot be confined here and was not "
                "approved. Install bubblewrap (ivralo doctor checks it), or do this where you can answer the question"
            )
        if _NO_STORE in errors.splitlines() and self.options:
            raise Refusal(
                "this repository chooses a folder for Git LFS's content that is not an LFS store. "
                "Correct lfs.storage or the link .git/lfs, or set lfs.storage in your global git config"
            )
        return _WRAPPED.sub(r"\2", errors)


def named_in(settings: Iterable[Setting]) -> list[Driver]:
    """The drivers that these settings define. The last value of a key counts."""
    commands = {one.key: one.value for one in settings if _KEYS.fullmatch(one.key)}
    return [
        Driver(key.partition(".")[0], key.partition(".")[2].rpartition(".")[0], key, command)
        for key, command in commands.items()
        if command
    ]


@contextmanager
def allowing(commands: Iterable[str]) -> Iterator[None]:
    """Within the block, these commands run unconfined where they cannot be confined. The user must have said yes."""
    token = _allowed.set(frozenset(commands))
    try:
        yield
    finally:
        _allowed.reset(token)


async def bubblewrap(top: Path) -> str | None:
    """The program that confines drivers, if it can start here."""
    from ivralo.runtime.sandbox.mounts import ISOLATION

    if sys.platform != "linux" or not (program := find_program("bwrap", top)):
        return None
    if not _working.get(program):
        environment = trusted_environment(confined_environment(), top)
        command = [program, *ISOLATION, "/bin/sh", "-c", ":"]
        tried = await trio.run_process(command, cwd="/", env=environment, stderr=subprocess.DEVNULL, check=False)
        _working[program] = tried.returncode == 0
    return program if _working[program] else None


def skipping(drivers: list[Driver]) -> Guard:
    """Files pass through unchanged, and a merge that has a driver is a conflict."""
    optional = {f"filter.{driver.name}.required": "false" for driver in drivers if driver.kind == "filter"}
    return _guard(drivers, lambda driver: "" if driver.kind == "filter" else "exit 1", optional)


def refusing(drivers: list[Driver], places: Places) -> Guard:
    """Only the commands that the user has allowed run."""

    def replacement(driver: Driver) -> str:
        if driver.command not in _allowed.get():
            return f"echo {_REFUSED} >&2; exit 1"
        if driver.kind == "merge" or _LFS.fullmatch(driver.command):
            return driver.command
        path = _literal(shlex.quote(os.environ.get("PATH", os.defpath)), driver)
        move = f"unset {' '.join(_OF_THE_CALL)}; cd {_literal(shlex.quote(str(places.top)), driver)} || exit"
        return f"{move}; PATH={path}; {driver.command}"

    return _guard(drivers, replacement)


def confining(drivers: list[Driver], program: str, places: Places, work_tree: Path, quiet: bool) -> Guard:
    """Each runs with no network, no secrets and nowhere to write. It blocks, so use a thread.

    `quiet` is for a call that only reads. It drops their error output, which could hold anything that they can read.
    """
    mounts = _mounts(tuple(drivers), places)
    sandbox = shlex.join([program, *mounts.arguments(program), *_variables()])
    store = _lfs_store(places)

    def replacement(driver: Driver) -> str:
        script, before = driver.command, ""
        more = [word for name in _OF_THE_CALL for word in ("--unsetenv", name)] + ["--chdir", str(places.top)]
        # Under any other command, LFS must fail to store a file, and not put it where it is thrown away.
        more += _lfs_settings(places.common_dir / "lfs")
        if (setting := places.settings.get(driver.key)) and setting.value == script and not setting.is_repositorys:
            more += _own_files(script, mounts, places.top)
        if driver.kind == "merge":
            # It must rewrite one file, which goes in and comes out as a stream.
            script = re.sub("%.", lambda found: "/tmp/ours" if found[0] == "%A" else found[0], script)
            script = f"cat >/tmp/ours\n(\n{script}\n) >&2\nstatus=$?; cat /tmp/ours; exit $status"
            before = "exec <%A; rm %A; exec >%A; "
        elif _LFS.fullmatch(script):
            if store is None and not quiet:
                return f"echo {_NO_STORE} >&2; exit 1"
            before, more = _for_lfs(places, work_tree, store)
            before = _literal(before, driver)
        # Git fills in file names within the here-document, and none of them can hold its random last line.
        end = os.urandom(16).hex()
        start = f'eval "exec $IVRALO_SANDBOX "{_literal(shlex.quote(shlex.join(more)), driver)} /bin/sh /dev/fd/3'
        return f"exec 3<<'{end}'{' 2>/dev/null' * quiet}\n{script}\n{end}\n{before}{start}"

    guard = _guard(drivers, replacement)
    return Guard(guard.options, guard.variables | {"IVRALO_SANDBOX": sandbox})


def _guard(drivers: list[Driver], replacement: Callable[[Driver], str], more: dict[str, str] | None = None) -> Guard:
    settings = {driver.key: replacement(driver) for driver in drivers if driver.is_needed} | (more or {})
    settings |= {f"hook.{driver.name}.enabled": "false" for driver in drivers if not driver.is_needed}
    # `-c` would cut a key at its first `=`, and a driver's name may hold one.
    options = tuple(f"--config-env={key}=IVRALO_SETTING_{number}" for number, key in enumerate(settings))
    return Guard(options, {f"IVRALO_SETTING_{number}": value for number, value in enumerate(settings.values())})


def _literal(text: str, driver: Driver) -> str:
    """Git expands `%` in every driver's command but a long-running filter's."""
    return text if driver.key.endswith(".process") else text.replace("%", "%%")


@functools.lru_cache(8)
def _mounts(drivers: tuple[Driver, ...], places: Places) -> "Mounts":
    from ivralo.runtime.files.secrets import has_secret_name
    from ivralo.runtime.sandbox.mounts import Mounts
    from ivralo.runtime.sandbox.places import real

    top, environment = places.top, confined_environment()
    home = os.environ.get("IVRALO_HOME") or f"{os.environ.get('XDG_DATA_HOME') or '~/.local/share'}/ivralo"
    mounts, path = Mounts(top, real(home)), environment.get("PATH", os.defpath)
    environments = [top / name for name in (".venv", "venv") if not (top / name).is_symlink()]
    mounts.show_tools(environment | {"PATH": ":".join([path, *_program_folders(drivers)])}, environments, [])
    for place in (top, places.common_dir):
        mounts.put(place, "--ro-bind", place)
    secrets = (top / name for name in places.untracked if has_secret_name(Path(name)))
    mounts.hide_private(*(place for place in secrets if real(place) == place))
    return mounts


def _variables() -> list[str]:
    environment = confined_environment()
    unset = [word for name in user_environment().keys() - environment.keys() for word in ("--unsetenv", name)]
    return [*unset, "--setenv", "PATH", environment.get("PATH", os.defpath), "--setenv", "TMPDIR", "/tmp"]


def _paths_in(command: str) -> list[Path]:
    """Its words, as a shell would expand those that start at the home folder."""
    with suppress(ValueError):
        words = (re.sub(r"^(-[\w-]+=)?(\$HOME\b|\$\{HOME\}|~)", "~", word) for word in shlex.split(command))
        return [Path(os.path.expanduser(word)) for word in words]
    return []


def _program_folders(drivers: Iterable[Driver]) -> Iterator[str]:
    """Installers such as nbstripout's name a program by its whole path, which need not be on PATH."""
    for program in (program for driver in drivers for program in _paths_in(driver.command)[:1]):
        if program.is_absolute() and program.parent.name == "bin" and os.access(program, os.X_OK):
            yield str(program.parent)


def _own_files(command: str, mounts: "Mounts", top: Path) -> list[str]:
    """Arguments that show the files which a command of the user's names, and the scripts that they call."""
    from ivralo.runtime.files.scripts import Scripts
    from ivralo.runtime.files.secrets import looks_secret
    from ivralo.runtime.sandbox.places import real

    shown: dict[Path, Path] = {}
    for named in _paths_in(command):
        # A script of the repository's must not choose what is shown.
        if (
            named.is_absolute()
            and os.path.isfile(named)
            and not any(p.is_relative_to(top) for p in (named, real(named)))
        ):
            folder = real(named).parent
            for file in Scripts(folder).reached([named]):
                if file.is_relative_to(folder) and mounts.may_show(file) and not looks_secret(file):
                    shown |= {
                        file: file,
                        named if file == real(named) else named.parent / file.relative_to(folder): file,
                    }
    hidden = (place for place in shown if mounts.is_covered(place) and not place.is_relative_to(top))
    return [word for place in hidden for word in ("--ro-bind", str(shown[place]), str(place))]


def _lfs_store(places: Places) -> Path | None:
    """Where LFS keeps content. None if the repository chose a folder that may hold something else."""
    setting = places.settings.get("lfs.storage")
    configured, is_users = (setting.value, not setting.is_repositorys) if setting else ("", False)
    store = Path(os.path.realpath(places.common_dir / (configured or "lfs")))
    if store == places.common_dir / "lfs" or (is_users and os.path.isabs(configured)):
        return store
    try:
        names = set(os.listdir(store)) if os.path.lexists(store) else set()
    except OSError:
        return None
    return store if names <= _LFS_STORE and ("objects" in names or store.is_relative_to(places.common_dir)) else None


def _lfs_settings(store: Path) -> list[str]:
    """The store is always named, since the sandbox does not see every file of git's settings."""
    quoted = str(store).replace("'", "'\\''")
    return ["--setenv", "GIT_CONFIG_PARAMETERS", f"{_LFS_OFFLINE} 'lfs.storage={quoted}'"]


def _for_lfs(places: Places, work_tree: Path, store: Path | None) -> tuple[str, list[str]]:
    """A shell command to run first, and more arguments. LFS measures a file where it runs, and keeps its content.

    With no store the content is thrown away, which does only for a read.
    """
    arguments = ["--ro-bind", str(work_tree), str(work_tree)] if work_tree != places.top else []
    # A worktree's own git directory may lie in ivralo's home, which is hidden.
    arguments += [
        "--setenv",
        "GIT_DIR",
        str(places.common_dir),
        "--chdir",
        str(work_tree),
        *_lfs_settings(store or Path("/tmp/lfs")),
    ]
    arguments += [word for name in _SCRATCH_PLACES for word in ("--unsetenv", name)]
    if store is None:
        return "", arguments
    return f"mkdir -p {shlex.quote(str(store))}; ", [*arguments, "--bind", str(store), str(store)]
