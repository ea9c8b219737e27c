"""The filters, merge drivers and hooks that git's settings name, and how our calls keep git from starting them.

An archive brings its own settings, and even the user's own filter may run a script or import a module of the
repository's. So none is trusted: each call replaces their commands with ones that start bubblewrap first
(`driver_sandbox.py`), that do nothing, or that refuse.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import trio
from attrs import Factory, field, frozen

from ivralo.runtime.environment import confined_environment
from ivralo.runtime.errors import Refusal
from ivralo.runtime.git.settings import Setting
from ivralo.runtime.programs import find_program, trusted_environment

_KEYS = re.compile(r"filter\..*\.(clean|smudge|process)|merge\..*\.driver|hook\..*\.command")
LFS = re.compile(r"git[- ]lfs (filter-process|clean|smudge)( --skip)?( --)?( %f)?")
SCRATCH_VARIABLES = ("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES")
CALL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", *SCRATCH_VARIABLES, "GIT_CONFIG_PARAMETERS", "IVRALO_SANDBOX")
_REFUSED = "ivralo-unconfined-driver"
NO_STORE = "ivralo-no-lfs-store"
_WRAPPED = re.compile(r"exec 3<<'(\w{32})'[^\n]*\n(.*?)\n\1\n.*? /bin/sh /dev/fd/3", re.DOTALL)

approved: ContextVar[set["Program"]] = ContextVar("approved")
"""What the user has let run unconfined. Nothing is, outside `holding_approvals`."""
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

    def as_program(self, top: Path) -> "Program":
        """The driver with the scripts that it now names in the user's work tree. It blocks, so use a thread."""
        words = re.split(r"""[\s;&|()<>"'=]+""", self.command)
        with suppress(ValueError):
            words += shlex.split(self.command)
        places = {Path(os.path.realpath(top / word)) for word in words}
        scripts = (place for place in places if place.is_relative_to(top) and os.path.isfile(place))
        return self, frozenset((place, hashlib.sha256(place.read_bytes()).digest()) for place in scripts)


Program = tuple[Driver, frozenset[tuple[Path, bytes]]]
"""What a yes is given to. Once a script that the command names has changed, it is another program."""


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
        if NO_STORE in errors.splitlines() and self.options:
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
def holding_approvals() -> Iterator[None]:
    """Start with no yes. Those given in the block, or in tasks that it starts, hold for all of those tasks."""
    token = approved.set(set())
    try:
        yield
    finally:
        approved.reset(token)


async def bubblewrap(top: Path) -> str | None:
    """The program that confines drivers, if it can start here."""
    from ivralo.runtime.sandbox.mounts import ISOLATION

    if sys.platform != "linux" or not (program := find_program("bwrap", top)):
        return None
    if not _working.get(program):
        environment = trusted_environment(confined_environment(), top)
        command = [program, "--ro-bind", "/", "/", *ISOLATION, "/bin/sh", "-c", ":"]
        tried = await trio.run_process(command, cwd="/", env=environment, stderr=subprocess.DEVNULL, check=False)
        _working[program] = tried.returncode == 0
    return program if _working[program] else None


def skipping(drivers: list[Driver]) -> Guard:
    """A guard under which files pass through unchanged, and a merge that has a driver is a conflict."""
    optional = {f"filter.{driver.name}.required": "false" for driver in drivers if driver.kind == "filter"}
    return replacing(drivers, lambda driver: "" if driver.kind == "filter" else "exit 1", optional)


def refusing(drivers: list[Driver], places: Places) -> Guard:
    """A guard under which only the programs that the user has approved run. It blocks, so use a thread."""
    programs = approved.get(set()).copy()

    def replacement(driver: Driver) -> str:
        if driver not in dict(programs) or driver.as_program(places.top) not in programs:
            return f"echo {_REFUSED} >&2; exit 1"
        if driver.kind == "merge" or LFS.fullmatch(driver.command):
            return driver.command
        path = literal(shlex.quote(os.environ.get("PATH", os.defpath)), driver)
        move = f"unset {' '.join(CALL_VARIABLES)}; cd {literal(shlex.quote(str(places.top)), driver)} || exit"
        return f"{move}; PATH={path}; {driver.command}"

    return replacing(drivers, replacement)


def replacing(drivers: list[Driver], replacement: Callable[[Driver], str], more: dict[str, str] | None = None) -> Guard:
    """A guard that replaces each driver's command, turns hooks off, and adds the settings in `more`."""
    settings = {driver.key: replacement(driver) for driver in drivers if driver.is_needed} | (more or {})
    settings |= {f"hook.{driver.name}.enabled": "false" for driver in drivers if not driver.is_needed}
    # `-c` would cut a key at its first `=`, and a driver's name may hold one.
    options = tuple(f"--config-env={key}=IVRALO_SETTING_{number}" for number, key in enumerate(settings))
    return Guard(options, {f"IVRALO_SETTING_{number}": value for number, value in enumerate(settings.values())})


def literal(text: str, driver: Driver) -> str:
    """Escape text for the driver's command. Git expands `%` in every driver's command but a long-running filter's."""
    return text if driver.key.endswith(".process") else text.replace("%", "%%")
