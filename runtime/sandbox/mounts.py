"""What every bubblewrap sandbox sees of the machine."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ivralo.runtime.programs import trusted_environment
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.credentials import credentials_below, own_credentials_below
from ivralo.runtime.sandbox.places import real

MOST_CREDENTIALS = 100
"""A folder with more is hidden whole, since each takes a mount."""

# As the sandbox's first process the worker cannot be killed from inside, and takes all the rest with it when it ends.
ISOLATION = (
    *("--unshare-all", "--as-pid-1", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_SCRATCH = ("/tmp", "/var/tmp", "/run", "/dev/shm")


Copies = Literal["overlay", "layered", "read-only"]
"""How throwaway copies are made, best first: by bubblewrap 0.11, by our own step before an older one, or not at all."""
_MOST_ENTRIES = 1500
"""Of a read-only folder that is to take new ones. Each takes a mount."""
_LAYER = """
import ctypes, os, sys
libc, stage, count = ctypes.CDLL(None, use_errno=True), sys.argv[1], int(sys.argv[2])
os.chdir(stage)
for number, source in enumerate(sys.argv[3 : 3 + count]):
    for part in "", ".upper", ".work":
        os.mkdir(f"{number}{part}")
    lower = f"/proc/self/fd/{os.open(source, os.O_PATH)}"
    options = f"lowerdir={lower},upperdir={number}.upper,workdir={number}.work,userxattr"
    if libc.mount(b"overlay", b"%d" % number, b"overlay", 0, options.encode()):
        sys.exit(f"cannot mount an overlay: {os.strerror(ctypes.get_errno())}")
os.chdir("/")
os.execv(sys.argv[3 + count], sys.argv[3 + count :])
"""


@functools.cache
def _options(program: str) -> bytes:
    return subprocess.run([program, "--help"], capture_output=True, cwd="/", env={}).stdout


def _size(program: str) -> tuple[str, ...]:
    """The option that bounds the next tmpfs. Bubblewrap has it from 0.7 on."""
    return ("--size", str(places.THROWAWAY_BYTES)) * (b"--size" in _options(program))


class Mounts:
    """A sandbox's view for work on the repository at `top`. It starts with scratch and private folders hidden.

    A mount covers those above it, whatever the order in which they were added.
    """

    def __init__(self, top: Path, home: Path, copies: Copies = "read-only") -> None:
        self._top, self._home, self._copies = top, home, copies
        self._mounts: dict[Path, tuple[str, ...]] = {}
        self._covered: dict[str, bool] = {}
        self._shown: set[Path] = set()
        """The programs, caches and dependencies that are in sight."""
        self._beside: set[Path] = set()
        self.out_of_sight: list[Path] = []
        self._pinned: set[Path] = set()
        self.hidden = [*filter(os.path.isdir, map(real, _SCRATCH)), *places.private_folders()]
        self._would_uncover = {above for folder in (*self.hidden, top) for above in (folder, *folder.parents)}
        for place in self.hidden:
            if not place.is_relative_to(top):
                self.put(place, "--tmpfs")

    def may_show(self, place: Path) -> bool:
        return (source := real(place)) not in self._would_uncover and not source.is_relative_to(self._home)

    def show_tools(self, environment: Mapping[str, str], dependencies: list[Path], needed: list[Path]) -> None:
        """Bring back the hidden programs and package caches."""
        needed = [*needed, *places.tools(trusted_environment(environment, self._top), [])]
        for place in sorted({name for path in filter(os.path.exists, set(needed)) for name in (path, real(path))}):
            if self.may_show(place) and not place.is_relative_to(self._top):
                self._shown.add(place)
                if self.is_covered(place):
                    self.put(place, "--ro-bind", real(place))
        self._beside = places.beside_programs(environment)
        for cache in filter(os.path.isdir, places.caches(environment)):
            for place in {cache if self.is_covered(cache) else real(cache), real(cache)}:
                if self.may_show(place) and not place.is_relative_to(self._top):
                    self.copy(place, real(place))

    def show(self, place: Path) -> None:
        """Show a place read-only, and less the credentials in it."""
        self._shown.add(place)
        self.put(place, "--ro-bind", place)

    def hide_private(self, *others: Path) -> None:
        """Hide ivralo's home, keys, sockets and `others` wherever they are still in sight. Call it last."""
        for folder in sorted(self._shown | self._beside):
            if not places.is_system(real(folder)) and not self.is_covered(folder):
                if folder.is_relative_to(self._top) and folder.name not in ("node_modules", ".git"):
                    found = list(own_credentials_below(real(folder)))
                else:
                    found = list(credentials_below(real(folder), *(() if folder in self._shown else (1,))))
                for name in found if len(found) <= MOST_CREDENTIALS else ["."]:
                    self.hide(folder / name)
        for place in (self._home, *others, *sorted(places.keys()), *places.sockets()):
            self.hide(place)

    def is_covered(self, place: Path) -> bool:
        """Whether the machine's own file at this place is out of sight."""
        name = str(place)
        while name and name not in self._covered:
            name = name.rpartition("/")[0]
        return self._covered.get(name, False)

    def pin(self, place: Path, within: Path) -> None:
        """Keep its folders from being renamed, which would take its mount along and free its path."""
        between = [folder for folder in place.parents if within in folder.parents]
        if not self._mounts.keys() & between:
            self._pinned.update(between)

    def put(self, place: Path, *how: str | Path) -> None:
        """Add a mount. `how` is bubblewrap's option with its source, such as `"--ro-bind", source`."""
        self._mounts[place], self._covered[str(place)] = tuple(map(str, how)), real(place) not in how

    def hide(self, place: Path) -> None:
        if os.path.exists(place) and not self.is_covered(place):
            self.out_of_sight.append(place)
            self.put(place, *(["--tmpfs"] if os.path.isdir(place) else ["--ro-bind", os.devnull]))

    def copy(self, place: Path, source: Path) -> None:
        """Show `source` at `place` as a throwaway copy, or as the nearest thing that can be mounted here."""
        self._shown.add(place)
        if self._copies != "read-only":
            self.put(place, "--overlay-src", source, "--tmp-overlay")
        elif source.name == "uv":  # uv cannot start with a cache that it may not write.
            self.put(place, "--tmpfs")
        elif place.name == "node_modules" and len(entries := list(os.scandir(source))) <= _MOST_ENTRIES:
            # Vite and others write their caches beside the packages.
            self.put(place, "--tmpfs")
            for entry in (one for one in entries if not one.name.startswith((".vite", ".cache", ".tmp"))):
                how = ("--symlink", os.readlink(entry)) if entry.is_symlink() else ("--ro-bind", entry.path)
                self.put(place / entry.name, *how)
        else:
            self.put(place, "--ro-bind", source)

    def command(self, program: str, stage: Path) -> list[str]:
        """The bubblewrap at `program` with its arguments. `stage` is a folder that is needed until it has started."""
        if self._copies != "layered":
            return [program, *self.arguments(program)]
        sources = {place: how[1] for place, how in self._mounts.items() if how[-1] == "--tmp-overlay"}
        binds = {place: ("--bind", f"{stage}/{number}") for number, place in enumerate(sources)}
        stage.mkdir()
        # The outer one only lends the right to mount. The inner one is the sandbox, and drops that right.
        outer = ("--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL", "--dev-bind", "/", "/")
        layer = (os.path.realpath(sys.executable), "-I", "-S", "-c", _LAYER, str(stage), str(len(sources)))
        user = ("--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid()))
        return [
            *(program, *outer, *_size(program), "--tmpfs", str(stage), *layer, *sources.values()),
            *(program, *user, *self.arguments(program, binds)),
        ]

    def arguments(self, program: str, instead: Mapping[Path, tuple[str, ...]] = {}) -> list[str]:
        """All that the bubblewrap at `program` is to be told."""
        pins = {folder: ("--bind", str(folder)) for folder in self._pinned}
        size, table = _size(program), sorted({**pins, **self._mounts, **instead}.items())
        mounts = [(*size * (how == ("--tmpfs",)), *how, str(place)) for place, how in table]
        return [*ISOLATION, *(word for mount in mounts for word in mount), "--remount-ro", "/dev"]

    def throwaway(self) -> list[str]:
        """A place on each file system that holds in memory what is written to it. All overlays share one."""
        overlays = [str(place) for place, how in self._mounts.items() if how[-1] == "--tmp-overlay"]
        return [str(place) for place, how in self._mounts.items() if how == ("--tmpfs",)] + overlays[:1]
