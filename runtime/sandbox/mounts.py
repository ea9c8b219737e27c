"""What every bubblewrap sandbox sees of the machine."""

import functools
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.credentials import credentials_below
from ivralo.runtime.sandbox.places import real

MOST_CREDENTIALS = 100
"""A folder with more is hidden whole, since each takes a mount."""

# As the sandbox's first process the worker cannot be killed from inside, and takes all the rest with it when it ends.
ISOLATION = (
    *("--unshare-all", "--as-pid-1", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_SCRATCH = ("/tmp", "/var/tmp", "/run", "/dev/shm")


@functools.cache
def _can_size(program: str) -> bool:
    """Bubblewrap can from 0.7 on."""
    return b"--size" in subprocess.run([program, "--help"], capture_output=True, cwd="/", env={}).stdout


class Mounts:
    """A sandbox's view for work on the repository at `top`. It starts with scratch and private folders hidden.

    A mount covers those above it, whatever the order in which they were added.
    """

    def __init__(self, top: Path, home: Path, overlays: bool) -> None:
        self._top, self._home, self._overlays = top, home, overlays
        self._mounts: dict[Path, tuple[str, ...]] = {}
        self._covered: dict[str, bool] = {}
        self._shown: set[Path] = set()
        """The programs, caches and dependencies that are in sight."""
        self._beside: set[Path] = set()
        self.hidden = [*filter(os.path.isdir, map(real, _SCRATCH)), *places.private_folders()]
        self._would_uncover = {above for folder in (*self.hidden, top) for above in (folder, *folder.parents)}
        for place in self.hidden:
            if not place.is_relative_to(top):
                self.put(place, "--tmpfs")

    def may_show(self, place: Path) -> bool:
        return (source := real(place)) not in self._would_uncover and not source.is_relative_to(self._home)

    def show_tools(self, environment: Mapping[str, str], dependencies: list[Path], needed: list[Path]) -> None:
        """Bring back the hidden programs and package caches."""
        # A link that leads out of the workspace, as `.venv` may, leaves its target's path in scripts.
        needed = [*needed, *map(real, dependencies), *places.tools(environment, dependencies)]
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

    def hide_private(self, *others: Path) -> None:
        """Hide ivralo's home, keys, sockets and `others` wherever they are still in sight. Call it last."""
        for folder in sorted(self._shown | self._beside):
            if not places.is_system(real(folder)) and not self.is_covered(folder):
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

    def put(self, place: Path, *how: str | Path) -> None:
        self._mounts[place], self._covered[str(place)] = tuple(map(str, how)), real(place) not in how

    def hide(self, place: Path) -> None:
        if os.path.exists(place) and not self.is_covered(place):
            self.put(place, *(["--tmpfs"] if os.path.isdir(place) else ["--ro-bind", os.devnull]))

    def copy(self, place: Path, source: Path) -> None:
        self._shown.add(place)
        if self._overlays:
            self.put(place, "--overlay-src", source, "--tmp-overlay")
        else:
            self.put(place, "--ro-bind", source)

    def arguments(self, program: str) -> list[str]:
        """All that the bubblewrap at `program` is to be told."""
        size = ("--size", str(places.THROWAWAY_BYTES)) if _can_size(program) else ()
        mounts = [(*size * (how == ("--tmpfs",)), *how, str(place)) for place, how in sorted(self._mounts.items())]
        return [*ISOLATION, *(word for mount in mounts for word in mount), "--remount-ro", "/dev"]

    def throwaway(self) -> list[str]:
        """A place on each file system that holds in memory what is written to it. All overlays share one."""
        overlays = [str(place) for place, how in self._mounts.items() if how[-1] == "--tmp-overlay"]
        return [str(place) for place, how in self._mounts.items() if how == ("--tmpfs",)] + overlays[:1]
