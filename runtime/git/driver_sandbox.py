"""The sandbox in which git's filters and merge drivers run. Import it only for a repository that has some."""

import functools
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.environment import confined_environment, user_environment
from ivralo.runtime.files.scripts import Scripts, text_of
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.git.drivers import (
    CALL_VARIABLES,
    LFS,
    NO_STORE,
    SCRATCH_VARIABLES,
    Driver,
    Guard,
    Places,
    literal,
    replacing,
)
from ivralo.runtime.home import home_path
from ivralo.runtime.redaction import without_login
from ivralo.runtime.sandbox.credentials import (
    credentials_below,
    installed_folder,
    is_private_file,
    own_credentials_below,
)
from ivralo.runtime.sandbox.mounts import Mounts
from ivralo.runtime.sandbox.places import real

_LFS_STORE = {"objects", "tmp", "incomplete", "cache", "logs", "bad", "lockcache.db"}
# An object that was never downloaded stays a pointer, as there is no network to get it from.
_LFS_OFFLINE = "'lfs.skipdownloaderrors=true' 'lfs.transfer.maxretries=1' 'lfs.transfer.maxretrydelay=0'"


def confining(drivers: list[Driver], program: str, places: Places, work_tree: Path, quiet: bool) -> Guard:
    """A guard that runs each driver with no network, no secrets and nowhere to write. It blocks, so use a thread.

    `quiet` is for a call that only reads. It drops their error output, which could hold anything that they can read.
    """
    # Git LFS is in most people's settings, and reads only the files that it is given. The search would be wasted on it.
    secrets = _secrets(places) if any(one.is_needed and not LFS.fullmatch(one.command) for one in drivers) else ()
    mounts, variables = _view(tuple(drivers), places.top, places.common_dir, secrets, tuple(user_environment().items()))
    sandbox = shlex.join([program, *mounts.arguments(), *variables])
    store = _lfs_store(places)

    def replacement(driver: Driver) -> str:
        script, before = driver.command, ""
        more = [word for name in CALL_VARIABLES for word in ("--unsetenv", name)] + ["--chdir", str(places.top)]
        # Under any other command, LFS must fail to store a file, and not put it where it is thrown away.
        more += _lfs_settings(places.common_dir / "lfs")
        if (setting := places.settings.get(driver.key)) and setting.value == script and not setting.is_repositorys:
            more += _own_files(script, mounts, places.top)
        if driver.kind == "merge":
            # It must rewrite one file, which goes in and comes out as a stream.
            script = re.sub("%.", lambda found: "/tmp/ours" if found[0] == "%A" else found[0], script)
            script = f"cat >/tmp/ours\n(\n{script}\n) >&2\nstatus=$?; cat /tmp/ours; exit $status"
            before = "exec <%A; rm %A; exec >%A; "
        elif LFS.fullmatch(script):
            if store is None and not quiet:
                return f"echo {NO_STORE} >&2; exit 1"
            before, more = _for_lfs(places, work_tree, store)
            before = literal(before, driver)
        # Git fills in file names within the here-document, and none of them can hold its random last line.
        end, own = os.urandom(16).hex(), text_of(places.common_dir / "config")
        if (public := without_login(own)) != own:
            before = f"exec 4<<'{end}'\n{literal(public, driver)}\n{end}\n{before}"
            more += ["--ro-bind-data", "4", str(places.common_dir / "config")]
        start = f'eval "exec $IVRALO_SANDBOX "{literal(shlex.quote(shlex.join(more)), driver)} /bin/sh /dev/fd/3'
        return f"exec 3<<'{end}'{' 2>/dev/null' * quiet}\n{script}\n{end}\n{before}{start}"

    guard = replacing(drivers, replacement)
    return Guard(guard.options, guard.variables | {"IVRALO_SANDBOX": sandbox})


@functools.lru_cache(8)
def _secrets(places: Places) -> tuple[str, ...]:
    """The untracked secrets at any depth, and git's records of stashes."""
    found = [os.path.relpath(places.common_dir / name, places.top) for name in ("logs", "refs/stash")]
    for name in places.untracked:
        if not name.endswith("/"):
            found += [name] if is_private_file(str(places.top / name), False) else []
        else:
            search = credentials_below if installed_folder(places.top, Path(name)) else own_credentials_below
            found += [str(name / inner) for inner in search(places.top / name)]
    return tuple(found)


@functools.lru_cache(8)
def _view(
    drivers: tuple[Driver, ...], top: Path, common_dir: Path, secrets: tuple[str, ...], own: tuple[tuple[str, str], ...]
) -> tuple[Mounts, list[str]]:
    """What the sandbox shows, and the arguments that turn our `own` variables into the sandbox's."""
    environment = {"PATH": os.defpath} | confined_environment() | {"TMPDIR": "/tmp"}
    path = ":".join([environment["PATH"], *_program_folders(drivers)])
    mounts = Mounts(top, home_path(), environment | {"PATH": path}, dict.fromkeys(map(real, ("/tmp", "~"))))
    for place in (top, common_dir):
        mounts.put(place, "--ro-bind", place)
    mounts.hide(place for name in secrets if real(place := Path(os.path.normpath(top / name))) == place)
    unset = [word for name, value in own if environment.get(name) != value for word in ("--unsetenv", name)]
    return mounts, [*unset, "--setenv", "PATH", environment["PATH"], "--setenv", "TMPDIR", "/tmp"]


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


def _own_files(command: str, mounts: Mounts, top: Path) -> list[str]:
    """Arguments that show the files which a command of the user's names, and the scripts that they call."""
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
    hidden = (place for place in shown if not mounts.shows(place) and not place.is_relative_to(top))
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
    arguments += [word for name in SCRATCH_VARIABLES for word in ("--unsetenv", name)]
    if store is None:
        return "", arguments
    return f"mkdir -p {shlex.quote(str(store))}; ", [*arguments, "--bind", str(store), str(store)]
