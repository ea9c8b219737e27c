"""The file system that a coder's programs see on Linux."""

import os
from collections.abc import Mapping
from pathlib import Path

from ivralo.runtime.checkout.git import Git
from ivralo.runtime.checkout.worktrees import Worktree
from ivralo.runtime.errors import Problem
from ivralo.runtime.worker import places
from ivralo.runtime.worker.places import real

# As the sandbox's first process the worker cannot be killed from inside, and takes all the rest with it when it ends.
ISOLATION = (
    *("--unshare-all", "--as-pid-1", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_SCRATCH = ("/tmp", "/var/tmp", "/run")
_GIT = Path("/run/git")
_GIT_PARTS = ("HEAD", "objects", "refs", "packed-refs", "reftable", "shallow", "info")
# The rest may hold a token, as in a remote's address, or name a program or folder that is not there.
_GIT_SETTINGS = (
    r"^(user\.(name|email)|init\.defaultbranch|safe\.directory|(extensions|filter|index)\..*|core\.(filemode|autocrlf"
    r"|repositoryformatversion|eol|symlinks|ignorecase|precomposeunicode|sparsecheckout(cone)?|excludesfile))$"
)


class Mounts:
    """A mount covers those above it, whatever the order in which they were added."""

    def __init__(self, overlays: bool) -> None:
        self._overlays = overlays
        self._mounts: dict[Path, tuple[str, ...]] = {}
        self._covered: dict[str, bool] = {}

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
        if self._overlays:
            self.put(place, "--overlay-src", source, "--tmp-overlay")
        else:
            self.put(place, "--ro-bind", source)

    def arguments(self) -> list[str]:
        return [word for place in sorted(self._mounts) for word in (*self._mounts[place], str(place))]


async def git_files(worktree: Worktree, folder: Path) -> list[Path]:
    """Write the stand-ins for `.git` and git's settings into `folder`. Gives the files that those settings name."""
    git = Git(worktree.path, worktree.git_dir)
    found = await git.run("config", "-z", "--show-scope", "--get-regexp", _GIT_SETTINGS, check=False)
    files, named = {"global": "", "local": ""}, []
    for scope, entry in zip(found.names[::2], found.names[1::2], strict=True):
        name, has_value, value = entry.partition("\n")
        section, *middle, key = name.split(".")
        heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
        if scope in files:
            files[scope] += f"[{heading}]\n{key} = {_quoted(value) if has_value else 'true'}\n"
        if key == "excludesfile":
            named.append(Path(os.path.expanduser(value)))
    for name, text in (files | {"link": f"gitdir: {_GIT}/worktrees/coder\n"}).items():
        (folder / name).write_bytes(os.fsencode(text))
    alternates = worktree.common_dir / "objects/info/alternates"
    borrowed = os.fsdecode(alternates.read_bytes()).splitlines() if alternates.exists() else []
    return [place for place in (*named, *map(Path, borrowed)) if place.is_absolute()]


def sandbox(
    worktree: Worktree,
    home: Path,
    environment: Mapping[str, str],
    dependencies: list[Path],
    stand_ins: Path,
    needed: list[Path],
    overlays: bool,
) -> list[str]:
    """Bubblewrap's arguments."""
    top, user, mounts = worktree.top, real("~"), Mounts(overlays)
    hidden = [*filter(os.path.isdir, map(real, _SCRATCH)), *places.private_folders()]
    for place in hidden:
        if not place.is_relative_to(top):
            mounts.put(place, "--tmpfs")

    would_uncover = {above for folder in (*hidden, top) for above in (folder, *folder.parents)}

    def may_show(place: Path) -> bool:
        return (source := real(place)) not in would_uncover and not source.is_relative_to(home)

    # A link that leads out of the workspace, as `.venv` may, leaves its target's path in scripts.
    needed = [*needed, *map(real, dependencies), *places.tools(environment, dependencies)]
    for place in sorted({name for path in filter(os.path.exists, set(needed)) for name in (path, real(path))}):
        if mounts.is_covered(place) and may_show(place) and not place.is_relative_to(top):
            mounts.put(place, "--ro-bind", real(place))
    for cache in filter(os.path.isdir, places.caches(environment)):
        for place in {cache if mounts.is_covered(cache) else real(cache), real(cache)}:
            if may_show(place) and not place.is_relative_to(top):
                mounts.copy(place, real(place))

    mounts.put(top, "--bind", worktree.path)
    for place in dependencies:
        if may_show(place) and has_room(worktree, place):
            mounts.copy(place, real(place))
    for place in (home, worktree.common_dir, *sorted(places.keys()), *places.sockets()):
        mounts.hide(place)

    if (link := worktree.path / ".git").is_symlink() or link.is_dir():
        raise Problem(f"the worktree's .git was replaced, so it cannot be confined: remove {link}")
    mounts.put(top / ".git", "--ro-bind", stand_ins / "link")
    mounts.put(_GIT, "--tmpfs")
    mounts.put(_GIT / "config", "--ro-bind", stand_ins / "local")
    mounts.put(_GIT / "worktrees/coder", "--ro-bind", worktree.git_dir)
    # The LFS filter needs somewhere to write, even for `git status`.
    mounts.put(_GIT / "lfs", "--tmpfs")
    for name in _GIT_PARTS:
        mounts.put(_GIT / name, "--ro-bind-try", worktree.common_dir / name)
    if user in hidden and not user.is_relative_to(top):
        mounts.put(user / ".gitconfig", "--ro-bind", stand_ins / "global")
    return [*ISOLATION, *mounts.arguments(), "--remount-ro", str(_GIT)]


def has_room(worktree: Worktree, dependency: Path) -> bool:
    """Bubblewrap makes a missing mount point, and must follow no link that a coder planted."""
    place = worktree.path / dependency.relative_to(worktree.top)
    if real(place) != place or not place.parent.is_dir():
        return False
    return not place.exists() or (place.is_dir() and not any(place.iterdir()))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
