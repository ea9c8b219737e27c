"""The workspace as a confined command of the main agent or a member finds it: writable, as far as undo reaches."""

import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from attrs import Factory, define, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import has_secret_name, looks_secret
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.stashes import packs_without, stashed_secrets
from ivralo.runtime.git.status import Status
from ivralo.runtime.git.submodules import gitlinks
from ivralo.runtime.git.watching import Before
from ivralo.runtime.redaction import secrets_in
from ivralo.runtime.sandbox.mounts import Copies, Mounts
from ivralo.runtime.sandbox.placeholders import PROTECTED, is_placeholder
from ivralo.runtime.sandbox.places import real
from ivralo.runtime.worker.git_view import SHOWN_SETTINGS, hide_objects, setting_text

MOST_MOUNTS = 1500
_MOST_COPIED = 256 << 20
"""Bytes of single ignored files. The rest are read-only."""
_CACHES = ("__pycache__", ".pytest_cache")

Entry = tuple[Path, int]
"""A place and its inode. A mount ends when its file is replaced."""


@define
class Layout:
    """The places in the workspace that a sandbox hides, shows read-only, or shows as throwaway copies."""

    hidden: set[Entry] = Factory(set)
    read_only: set[Entry] = Factory(set)
    copied: set[Entry] = Factory(set)
    absent: set[Path] = Factory(set)
    """Protected names that must not be made."""
    links: dict[Path, str] = Factory(dict)
    """Protected names that are links. No mount can hold a link."""
    made: set[Path] = Factory(set)
    """Ignored places and repositories that the sandbox's own programs made. Nothing of the user's is in them."""

    def adopt(self, before: Before, now: Status) -> None:
        """Add to `made` what a command has created since `before`."""
        known = (*before.status.untracked, *before.status.changed, *before.status.ignored)
        folders = {name[: slash.end()] for name in known for slash in re.finditer("/", name)}
        new = {*now.ignored, *(name for name in now.untracked if name.endswith("/"))}.difference(known, folders)
        self.made.update(before.top / name for name in new)

    def restore_links(self) -> list[str]:
        """Put back each link that a command replaced, and give their names."""
        replaced = [place for place, to in self.links.items() if not place.is_symlink() or os.readlink(place) != to]
        for place in replaced:
            shutil.rmtree(place) if place.is_dir() and not place.is_symlink() else place.unlink(missing_ok=True)
            place.symlink_to(self.links[place])
        return [place.name for place in replaced]

    def holds(self, place: Path) -> bool:
        """Whether a change there from outside would not show inside, or not be possible."""
        return place in self.absent or any(place.is_relative_to(one) for one, _ in self.copied)

    def covers(self, other: "Layout") -> bool:
        """Whether a sandbox with this layout still protects all that `other` would, and so can be kept."""
        own = self.absent | self.made
        protected = {entry for entry in other.read_only if entry[0] not in own}
        new = {place for place, _ in other.copied ^ self.copied} - self.made
        return other.hidden <= self.hidden and protected <= self.read_only and not new and other.links == self.links


async def survey(checkout: Checkout, before: Before) -> Layout:
    """The layout that the workspace needs now. Raises `Problem` if that takes too many mounts."""
    top, status, git = before.top, before.status, Git(before.top, origin=checkout.workspace)
    hooks = [one.value for one in await git.settings() if one.key == "core.hookspath" and one.has_value]
    folders = [top / os.path.expanduser(one) for one in hooks]
    protected = {*(checkout.root / name for name in PROTECTED), *folders}
    protected |= {hook for folder in (*folders, top / ".git/hooks") for hook in folder.glob("*") if hook.is_symlink()}
    # Undo reaches neither into another repository nor a huge file.
    nested = [*await gitlinks(git), *(name for name in status.untracked if name.endswith("/"))]

    def sort() -> Layout:
        layout = Layout()
        layout.links = {one: os.readlink(one) for one in protected if one.parent == checkout.root and one.is_symlink()}
        for place in map(real, protected):
            if place.is_relative_to(checkout.root) and not os.path.lexists(place):
                layout.absent.add(next(one for one in (place, *place.parents) if one.parent.exists()))
            elif place.is_relative_to(checkout.root):
                layout.absent |= {place} if is_placeholder(place) else set()
                _add(layout.read_only, place)
        for place in (top / name for name in (*nested, *before.left_out)):
            _add(layout.hidden if looks_secret(place) else layout.read_only, place)
        for place in (top / name for name in status.ignored):
            is_secret = looks_secret(place) or (place.is_dir() and has_secret_name(place / "key"))
            is_open = place.is_relative_to(checkout.root) and not any(map(place.is_relative_to, map(real, protected)))
            _add(layout.hidden if is_secret else layout.copied if is_open else layout.read_only, place)
        for name in ("config", "config.worktree"):
            _add(layout.hidden, top / ".git" / name)
        return layout

    layout = await in_thread(sort)
    if len(layout.hidden) + len(layout.read_only) + len(layout.copied) > MOST_MOUNTS:
        raise Problem(
            f"the sandbox takes {MOST_MOUNTS:,} ignored files and folders, and there are more. Use outside=true"
        )
    return layout


def _add(entries: set[Entry], place: Path) -> None:
    with suppress(OSError):
        if stat.S_IFMT((about := os.lstat(place)).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            entries.add((place, about.st_ino))


@frozen
class WorkspaceView:
    checkout: Checkout
    top: Path
    layout: Layout
    folder: Path
    """It holds the stand-ins for git's settings, and the copies of single files."""
    git_dirs: list[Path]
    """The work tree's own, and the common one."""
    needed: list[Path]
    stashed: list[str]
    packs: list[Path]

    def mounts(self, environment: Mapping[str, str], copies: Copies) -> Mounts:
        root, layout, mounts = self.checkout.root, self.layout, Mounts(self.top, self.checkout.home, copies)
        folders = [place for place, _ in layout.copied if place.is_dir()]
        mounts.show_tools(
            environment, [*folders, *(root / name for name in (".venv", "venv"))], list(self.checkout.added)
        )
        mounts.put(self.top, "--ro-bind", self.top)
        mounts.put(root, "--bind", root)
        self._mount_copies(mounts)
        protected = {*layout.absent, *(place for place, _ in layout.read_only), *self.git_dirs}
        for place in protected:
            mounts.put(place, "--ro-bind", place) if place in self.git_dirs else mounts.show(place)
        self._mount_git(mounts)
        mounts.hide_private(*(place for place, _ in sorted(layout.hidden)))
        copied = (place for place, _ in layout.copied if place.name not in _CACHES)
        for place in (*protected, *mounts.out_of_sight, *copied):
            mounts.pin(place, root)
        return mounts

    def _mount_copies(self, mounts: Mounts) -> None:
        bytes_left = _MOST_COPIED
        for number, (place, _) in enumerate(sorted(self.layout.copied)):
            with suppress(FileNotFoundError):
                if place.is_dir():
                    mounts.put(place, "--tmpfs") if place.name in _CACHES else mounts.copy(place, place)
                elif (size := place.stat().st_size) <= bytes_left and os.access(place, os.R_OK):
                    mounts.put(place, "--bind", shutil.copy2(place, self.folder / str(number)))
                    bytes_left -= size
                else:
                    mounts.show(place)

    def _mount_git(self, mounts: Mounts) -> None:
        if (user := real("~")) in mounts.hidden and not user.is_relative_to(self.top):
            mounts.put(user / ".gitconfig", "--ro-bind", self.folder / "settings")
        for common in self.git_dirs[-1:]:
            mounts.put(common / "config", "--ro-bind", self.folder / "settings")
            hide_objects(mounts, common / "objects", common / "objects", self.stashed, self.packs)
            mounts.hide(common / "git-crypt")
            for pattern in ("FETCH_HEAD", "modules/*/config", "modules/*/*/config", "worktrees/*/config.worktree"):
                for file in common.glob(pattern):
                    if secrets_in(file.read_text(errors="replace")):
                        mounts.hide(file)


async def workspace_view(checkout: Checkout, before: Before, layout: Layout, folder: Path) -> WorkspaceView:
    """Write the stand-ins into `folder`."""
    git, text, needed = Git(before.top, origin=checkout.workspace), "", list(checkout.added)
    for one in await git.settings():
        if not one.key.startswith("filter.") and re.match(rf"{SHOWN_SETTINGS}|branch\..*\.merge$", one.key):
            text += setting_text(one.key, one.written)
            if one.key == "core.excludesfile" and one.value.startswith(("/", "~")):
                needed.append(Path(os.path.expanduser(one.value)))
    (folder / "settings").write_bytes(os.fsencode(text))
    found = await git.run("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir", check=False)
    git_dirs = [] if found.code else list(map(real, found.line.split("\n")))
    stashed = await stashed_secrets(git, before.status.head) if git_dirs and before.status.head.isalnum() else []
    packs = await packs_without(git, stashed, folder / "objects") if stashed else []
    return WorkspaceView(checkout, before.top, layout, folder, git_dirs, needed, stashed, packs)
