"""What every sandbox shows of the machine. It starts from nothing, and gets the system and the user's toolchains."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.credentials import credentials_below, own_credentials_below, private_settings, tokens_below
from ivralo.runtime.sandbox.places import real

MOST_CREDENTIALS = 100
"""A folder with more is hidden whole, since each takes a mount."""
# As the sandbox's first process the worker cannot be killed from inside, and takes all the rest with it when it ends.
ISOLATION = ("--unshare-all", "--as-pid-1", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc")
SHOWN, EMPTY = "--ro-bind", ("--tmpfs",)


class Mounts:
    """The view for work on the project at `top`, as bubblewrap's option for each place. Making one blocks.

    A mount covers those above it, whatever the order in which they were added.
    """

    def __init__(
        self, top: Path, home: Path, environment: Mapping[str, str], writable: Mapping[Path, Path | None]
    ) -> None:
        """`writable` gives the scratch folder that stands in for each of those places, or None for one in memory."""
        self._top, self._home = top, home
        self._never = {above for one in (top, real("~"), *writable) for above in (one, *one.parents)}
        self.table: dict[Path, tuple[str, ...]] = {}
        self.hidden: set[Path] = set()
        for place in filter(os.path.exists, map(Path, places.SYSTEM)):
            self.put(place, *(("--symlink", os.readlink(place)) if place.is_symlink() else (SHOWN, place)))
        # Projects and homes lie among the system's folders too.
        next_door = Path("/opt") if top.is_relative_to("/opt") else top.parent if len(top.parts) > 3 else top
        self.hide([next_door, top, real("~"), Path("/usr/src"), Path("/usr/local/src"), *private_settings()])
        for place, scratch in writable.items():
            if not places.passes_through(place, top):
                self.put(place, *(("--bind", scratch) if scratch else EMPTY))
        programs = places.program_folders(environment, top)
        tools = (one for folder in programs for one in places.installed_with(folder))
        self.show([*places.toolchains(environment), *tools, *Path("/opt").glob("*" if self.shows("/opt") else "none")])
        self.caches = self.show(filter(os.path.isdir, places.caches(environment, top)))
        self._programs = {one for one in (*programs, *map(real, programs)) if not places.is_system(real(one))}
        self.hide_tokens()
        self.hide(one.parent / name for one in programs for name in credentials_below(one.parent, 1))

    def hide_tokens(self) -> None:
        """Hide what holds one now, in the folders on PATH."""
        for one in filter(self.shows, self._programs):
            self._hide_below(one, tokens_below(real(one)))

    def covered(self) -> set[tuple[Path, int]]:
        """What is hidden, with its inode. A mount covers only the file that was there when it was made."""
        return {(place, state.inode) for place in self.hidden if (state := state_of(place))}

    def may_show(self, place: Path) -> bool:
        """Nothing in the project chooses a mount, and none uncovers the project, a home or ivralo's own data."""
        *links, source = places.way_to(place)
        is_projects = any(step.is_relative_to(self._top) for step in (*links, source))
        return not (is_projects or source in self._never or source.is_relative_to(self._home))

    def shows(self, place: str | Path) -> bool:
        """Whether the machine's own file at this place is in sight."""
        return (
            (at := self._nearest(place)) is not None
            and self.table[at][0] in (SHOWN, "--symlink")
            and at not in self.hidden
        )

    def is_writable(self, place: Path) -> bool:
        return (at := self._nearest(place)) is not None and self.table[at][0] == "--bind"

    def show(self, wanted: Iterable[Path], is_own: bool = False) -> list[Path]:
        """Show these places read-only, less the credentials in them. Gives those that may be shown, by both names."""
        allowed = [place for place in set(wanted) if os.path.exists(place) and self.may_show(place)]
        for place in (shown := sorted({*allowed, *map(real, allowed)})):
            if not self.shows(place):
                self.put(place, SHOWN, real(place))
            if not places.is_system(real(place)):
                self._hide_below(place, (own_credentials_below if is_own else credentials_below)(real(place)))
        return shown

    def _hide_below(self, place: Path, names: Iterable[PurePath]) -> None:
        found = list(names)
        self.hide(place / name for name in (found if len(found) <= MOST_CREDENTIALS else ["."]))

    def show_added(self, folders: Iterable[Path]) -> None:
        """Show folders that the user has opened. Of one that holds the project, that is what lies beside it."""
        wanted = list(folders)
        for folder in wanted:
            if folder in self._top.parents and not real("~").is_relative_to(folder):
                inner = (one for one in folder.glob("[!.]*") if not one.is_symlink())
                wanted += (one for one in inner if one.is_dir() or (one.is_file() and not looks_secret(one)))
        self.show(wanted, is_own=True)

    def hide(self, private: Iterable[Path]) -> None:
        for place in filter(lambda one: os.path.exists(one) and self.shows(one), private):
            self.put(place, *(EMPTY if os.path.isdir(place) else (SHOWN, os.devnull)))
            self.hidden.add(place)

    def put(self, place: Path, *how: str | Path) -> None:
        """Add a mount. `how` is bubblewrap's option with its source, such as `"--ro-bind", source`."""
        self.table[place] = tuple(map(str, how))
        self.hidden.discard(place)

    def arguments(self, more: Mapping[Path, tuple[str, ...]] = {}) -> list[str]:
        """All that bubblewrap is to be told, for the machine as it is now."""
        self.hide([self._home, *places.sockets()])
        table = {place: how for place, how in self.table.items() if how[0] != SHOWN or os.path.exists(place)}
        words = [word for place, how in sorted({**table, **more}.items()) for word in (*how, str(place))]
        return [*ISOLATION, *words, "--remount-ro", "/dev"]

    def _nearest(self, place: str | Path) -> Path | None:
        return next((one for one in (Path(place), *Path(place).parents) if one in self.table), None)
