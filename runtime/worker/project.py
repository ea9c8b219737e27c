"""The user's project as sandboxes know it: its files, which of them are hidden, and which git ignores."""

import os
import stat
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import ClassVar

import trio
from attrs import Factory, define, field

from ivralo.runtime.copying import is_being_written
from ivralo.runtime.files.databases import database_of
from ivralo.runtime.files.secrets import has_secret_name
from ivralo.runtime.files.tests import is_test
from ivralo.runtime.files.tree import State, Tree, parent_of, parents_of, state_of, within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.ignoring import ignored_in, matching_rules
from ivralo.runtime.git.plain import is_plain, is_public
from ivralo.runtime.git.repository import foreign_place, git_directories
from ivralo.runtime.home import holds_user_folder
from ivralo.runtime.sandbox.credentials import (
    holds_credentials,
    is_environment,
    is_in_package,
    is_packages_secret,
    is_private_file,
)

_OF_GIT = "HEAD", "config", "index"


@define(eq=False)
class Project:
    """One for a session. Hold `lock` to call or read anything."""

    harmless: ClassVar[set[State]] = set()
    """The files that this process has seen made without any secret at hand. Other writes end that."""

    top: Path
    home: Path
    workspace: Path
    lock: trio.Lock = Factory(trio.Lock)
    tree: Tree = field(init=False, default=Factory(lambda self: Tree(self.top, self._enters), takes_self=True))
    hidden: set[str] = Factory(set)
    """Untracked secrets, sockets, git's directories and ivralo's home."""
    repositories: dict[str, bool] = Factory(dict)
    """Each folder with a `.git`, and whether that is really its own."""
    fetched: set[str] = Factory(set)
    """The git directories of plain clones in ignored folders, which builds fetch into. They count as ordinary files."""
    environments: set[str] = Factory(set)
    """The folders that are Python environments."""
    foreign: set[str] = Factory(set)
    """What the user may write though it has another owner or group. An overlay cannot copy that up."""
    journals: set[str] = Factory(set)
    """Of databases."""
    tracked: set[str] = Factory(set)
    uppers: set[Path] = Factory(set)
    """The folders in which confined programs have their own copies of the files that they write here."""
    _indexes: object = None
    _on_the_way: set[str] = Factory(set)
    """Of a repository that holds the user's home: its tracked files, the workspace, and the folders above those."""
    _suspects: set[str] = Factory(set)
    """The files that an edit in place could turn into secrets."""
    _read: int = 0
    _ignored: tuple[object, set[str]] = (None, set())

    async def refresh(self, deep: Callable[[str], bool] = lambda _: False) -> None:
        if holds_user_folder(self.top) and not self._on_the_way:
            names = [os.path.relpath(self.workspace, self.top), *(await Git(self.top).run("ls-files", "-z")).names]
            self._on_the_way = {one for name in names for one in (name, *parents_of(name))}
        await trio.to_thread.run_sync(self.tree.scan, deep, self._suspects)
        changed = set(self.tree.log[self._read :])
        for name in changed:
            folder, _, last = name.rpartition("/")
            if last == ".git":
                self.repositories.pop(folder, None)
                if self.tree.get(name):
                    self.repositories[folder] = not await foreign_place(self.top / folder)
            elif last in ("pyvenv.cfg", "conda-meta") and is_environment(self.top / folder):
                self.environments.add(folder)
        own = {folder: git_directories(self.top / folder) for folder, is_own in self.repositories.items() if is_own}
        if (indexes := {folder: state_of(git_dir / "index") for folder, (git_dir, _) in own.items()}) != self._indexes:
            tracked = set[str]()
            # What a clone inside the project has committed is no more shared than any untracked file.
            for folder in (folder for folder in sorted(own) if not folder or folder in tracked):
                names = (await Git(self.top / folder).run("ls-files", "-z", check=False)).names
                tracked.update((f"{folder}/{name}" for name in names) if folder else names)
            changed, self.tracked = changed | (tracked ^ self.tracked), tracked
        await trio.to_thread.run_sync(self._judge, changed)
        self.hidden |= {
            os.path.relpath(one, self.top) for both in own.values() for one in both if self.top in one.parents
        } - self.fetched
        self._indexes, self._read = indexes, len(self.tree.log)
        if await self._find_fetched(changed):
            await self.refresh()

    async def ignored(self) -> set[str]:
        """The files and whole folders that git ignores."""
        if self._ignored[0] != (now := (self._read, self._indexes)):
            folders = [folder for folder, is_own in self.repositories.items() if is_own]
            self._ignored = now, await ignored_in(self.top, folders)
        return self._ignored[1]

    def is_held_open(self, name: str) -> bool:
        """Whether a program has this file open for writing, in a sandbox or outside. It needs no lock."""
        return any(is_being_written(top / name) for top in (self.top, *self.uppers))

    async def has_private_history(self, folder: str) -> bool:
        """Whether this repository is no submodule, and has ever held a secrets file other than a test's."""
        if not folder or folder in self.tracked:
            return False
        listed = await Git(self.top / folder).run("rev-list", "--objects", "--all", check=False)
        paths = (line.partition(" ")[2] for line in listed.line.split("\n"))
        names = {f"{folder}/{path}" for path in paths if not is_test(f"{parent_of(path)}/")}
        return not names.isdisjoint(self.hidden) or any(has_secret_name(PurePath(name)) for name in names)

    async def _find_fetched(self, changed: set[str]) -> bool:
        """Judge each git directory that has changed. True if one has come into sight or gone out of it."""
        before = set(self.fetched)
        for folder in {name.partition("/.git/")[0] for name in (f"{one}/" for one in changed) if "/.git/" in name}:
            name = f"{folder}/.git"
            self.fetched.discard(name)
            if not self.tree.get(name) or not await trio.to_thread.run_sync(is_plain, self.top / name):
                continue
            is_ignored = await matching_rules(self.top, self.top, [f"{folder}/"])
            if is_ignored and await is_public(self.top / folder) and not await self.has_private_history(folder):
                self.fetched.add(name)
        self.tree.log += before ^ self.fetched
        return before != self.fetched

    def _enters(self, name: str) -> bool:
        # The rest of a home is no part of the project, even if git ignores it.
        if self._on_the_way and name not in self._on_the_way and not self._is_in_workspace(name):
            return False
        is_git = (name.endswith("/.git") and name not in self.fetched) or name == ".git"
        return not is_git and f"{self.top}/{name}" != str(self.home)

    def _is_in_workspace(self, name: str) -> bool:
        return f"{self.top}/{name}".startswith(f"{self.workspace}/") and not holds_user_folder(self.workspace)

    def _is_private_git(self, name: str) -> bool:
        """Whether it is a git directory under another name, with what was once staged or with a login."""
        head, config, index = (f"{name}/{last}" for last in _OF_GIT)
        if not (self.tree.get(head) and self.tree.get(f"{name}/objects")) or head in self.tracked or "/.git/" in head:
            return False
        return bool(self.tree.get(index)) or holds_credentials(self.top / config)

    def _judge(self, names: set[str]) -> None:
        owner = os.getuid(), os.getgid()
        for name in names | {parent_of(name) for name in names if os.path.basename(name) in _OF_GIT} - {""}:
            for known in (self.hidden, self._suspects, self.foreign, self.journals):
                known.discard(name)
            if not (state := self.tree.get(name)):
                continue
            self.journals.update([name] * bool(database_of(name)))
            if state.owner != owner and not stat.S_ISLNK(state.mode) and os.access(f"{self.top}/{name}", os.W_OK):
                self.foreign.add(name)
            if not self._enters(name) or stat.S_IFMT(state.mode) in (stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK):
                self.hidden.add(name)
            elif state.is_folder:
                self.hidden.update([name] * self._is_private_git(name))
            elif "/.git/" in name or state in self.harmless:
                continue
            elif stat.S_ISREG(state.mode) and name not in self.tracked and not is_in_package(name):
                trio.from_thread.check_cancelled()
                self._suspects.add(name)
                if is_private_file(f"{self.top}/{name}", bool(within(name, self.environments))):
                    self.hidden.add(name)
            elif stat.S_ISREG(state.mode) and name not in self.tracked and is_packages_secret(self.top, name):
                self.hidden.add(name)
