"""Finding what a command outside the sandbox did to the files that git does not ignore, with each file's exact bytes.

A file that equals its blob in git's index is borrowed from there. The rest are first copied into one file.
"""

import hashlib
import io
import marshal
import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import trio
from attrs import Factory, define, field

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import holds_secret
from ivralo.runtime.files.tree import State, Tree, state_of, within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.ignoring import ignored_in
from ivralo.runtime.git.rewriting import Change
from ivralo.runtime.git.submodules import gitlinks
from ivralo.runtime.git.trees import LARGEST_UNTRACKED
from ivralo.runtime.objects.snapshots import Snapshots, unknown_version, version_of

MOST_BYTES = 1 << 30
_BATCH = 500

_Original = tuple[int, tuple[int, ...], str | tuple[int, int] | None]
"""Its mode, its state, and its blob or its start and size in the spool. None for one that was too large or a secret."""


@define(eq=False)
class Watch:
    """One for an agent. A file that has not changed is read only once. `folder` outlasts a kill."""

    top: Path
    home: Path
    folder: Path
    _originals: dict[str, _Original] = Factory(dict)
    _ignored: set[str] = Factory(set)
    _tree: Tree = field(init=False, default=Factory(lambda self: Tree(self.top, self._enters), takes_self=True))
    _ignored_before: set[str] = Factory(set)
    _read: int = 0
    _unsaved: set[str] = Factory(set)

    @classmethod
    def left_in(cls, folder: Path, home: Path) -> "Watch":
        """As it was at the last `look` of a process that died."""
        top, originals, ignored = marshal.loads((folder / "originals").read_bytes())
        watch = cls(Path(top), home, folder, originals)
        watch._ignored_before, watch._unsaved = ignored, set(originals)
        return watch

    async def look(self, goes_on: bool = False) -> set[str]:
        """Note the state before a command, and copy the files that git could not bring back. Gives those it noted.

        If the last look `goes_on`, that is only done for the files that git has stopped ignoring since.
        """
        await self._scan(asks_git=True)  # The index and rules outside the folder decide what is ignored too.
        names = {name for name in self._unsaved if self._is_changed(name)}
        if goes_on:
            names = {name for name in names if name not in self._originals and within(name, self._ignored_before)}
        if names:
            few = names if len(names) <= _BATCH // 10 else ()
            entries = (await Git(self.top).run("ls-files", "-z", "--stage", "--", *few, check=False)).names
            blobs = {name: about.split()[1] for about, _, name in (one.partition("\t") for one in entries)}
            await trio.to_thread.run_sync(self._save, names, blobs)
        if names or self._ignored != self._ignored_before or not (self.folder / "originals").exists():
            (self.folder / "draft").write_bytes(marshal.dumps((str(self.top), self._originals, self._ignored)))
            (self.folder / "draft").replace(self.folder / "originals")
        self._ignored_before, self._unsaved = self._ignored, self._unsaved if goes_on else set()
        return names

    async def changes(self, snapshots: Snapshots, written: Collection[Path] = ()) -> list[Change]:
        """Those since `look`, with their versions stored. A file known to be `written` counts even if it is back."""
        await self._scan()
        known = {str(one.relative_to(self.top)) for one in written if self.top in one.parents}
        known = {
            name for name in known if name in self._originals or not (self._file(name) or within(name, self._ignored))
        }
        names, changes = sorted({*filter(self._is_changed, self._unsaved), *known}), []
        for start in range(0, len(names), _BATCH):
            sources = (self._originals[name][2] for name in names[start : start + _BATCH] if name in self._originals)
            blobs = await _read_blobs(Git(self.top), [one for one in sources if isinstance(one, str)])
            changes += await trio.to_thread.run_sync(self._changes, names[start : start + _BATCH], blobs, snapshots)
        changes = [one for one in changes if one.before != one.after or one.place in written]
        gone = (self.top / name for name in sorted(self._ignored_before) if not os.path.lexists(self.top / name))
        return changes + [Change(place, unknown_version(stat.S_IFREG), None) for place in gone]

    def _enters(self, name: str) -> bool:
        is_known = name in self._tree.folders or name not in self._ignored
        return is_known and os.path.basename(name) != ".git" and f"{self.top}/{name}" != str(self.home)

    async def _scan(self, asks_git: bool = False) -> None:
        tree, rules = self._tree, [f"{folder}/.gitignore".lstrip("/") for folder in self._tree.folders]

        def may_ignore_others() -> bool:
            edited = any(
                tree.get(name) not in (None, state_of(f"{self.top}/{name}")) for name in rules if tree.get(name)
            )
            return edited or any(map(tree.is_outdated, tree.folders or [""]))

        if asks_git or await trio.to_thread.run_sync(may_ignore_others):
            nested = [folder for folder in tree.folders if tree.get(f"{folder}/.git")]
            if not tree.folders and os.path.lexists(self.top / ".git"):
                nested = [name for name in await gitlinks(Git(self.top)) if (self.top / name / ".git").exists()]
            self._ignored = await ignored_in(self.top, nested)
        await trio.to_thread.run_sync(tree.scan)
        self._unsaved.update(tree.log[self._read :])
        self._unsaved.update(one for name in self._ignored_before - self._ignored for one in (name, *tree.below(name)))
        self._read = len(tree.log)

    def _file(self, name: str) -> State | None:
        state = self._tree.get(name) or (state_of(self.top / name) if within(name, self._ignored) else None)
        is_file = state and (stat.S_ISREG(state.mode) or stat.S_ISLNK(state.mode)) and os.path.basename(name) != ".git"
        return state if is_file else None

    def _is_changed(self, name: str) -> bool:
        state = self._file(name)
        if name in self._originals:
            return not state or self._originals[name][1] != state[:5]
        return bool(state) and not within(name, self._ignored)

    def _save(self, names: set[str], blobs: dict[str, str]) -> None:
        with (self.folder / "spool").open("ab") as spool:
            for name in names:
                trio.from_thread.check_cancelled()
                self._originals.pop(name, None)
                if not (state := self._file(name)) or within(name, self._ignored):
                    continue
                source: str | tuple[int, int] | None = None
                with suppress(PermissionError, FileNotFoundError, Problem):
                    if (data := _content(self.top / name, state, name in blobs)) is None:
                        pass
                    elif name in blobs and _blob_id(data, len(blobs[name])) == blobs[name]:
                        source = blobs[name]
                    elif spool.tell() + len(data) <= MOST_BYTES:
                        source = spool.tell(), spool.write(data)
                self._originals[name] = stat.S_IFLNK if stat.S_ISLNK(state.mode) else state.mode, state[:5], source

    def _changes(self, names: list[str], blobs: dict[str, bytes], snapshots: Snapshots) -> list[Change]:
        changes = []
        for name in names:
            place, state, before = self.top / name, self._file(name), None
            if name in self._originals:
                mode, _, source = self._originals[name]
                data = blobs.get(source) if isinstance(source, str) else None
                if isinstance(source, tuple):
                    with (self.folder / "spool").open("rb") as spool:
                        data = os.pread(spool.fileno(), source[1], source[0])
                before = unknown_version(mode) if data is None else snapshots.store(io.BytesIO(data), mode)
            elif within(name, self._ignored_before):
                continue  # It may have been there all along, under a rule that has gone.
            with suppress(PermissionError, FileNotFoundError):
                is_kept = state and _content(place, state, before is not None) is not None
                changes.append(Change(place, before, state and (snapshots.take if is_kept else version_of)(place)))
        return changes


def _content(place: Path, state: State, is_tracked: bool) -> bytes | None:
    """None for a file that is too large to copy, or a secret."""
    if stat.S_ISLNK(state.mode):
        return os.fsencode(os.readlink(place))
    if state.size > LARGEST_UNTRACKED:
        return None
    with open(os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        data = file.readall()
    return data if is_tracked or not holds_secret(place, data) else None


def _blob_id(data: bytes, length: int) -> str:
    return hashlib.new("sha1" if length == 40 else "sha256", b"blob %d\0%s" % (len(data), data)).hexdigest()


async def _read_blobs(git: Git, ids: list[str]) -> dict[str, bytes]:
    """As git stores them, through no filter. One that is gone is left out."""
    asked, blobs = "".join(f"{one}\n" for one in ids).encode(), {}
    answer = io.BytesIO((await git.run("cat-file", "--batch", stdin=asked, check=False)).data if ids else b"")
    for header in answer:
        if (fields := header.decode().split())[1:2] == ["blob"]:
            blobs[fields[0]] = answer.read(int(fields[2]) + 1)[:-1]
    return {name: data for name, data in blobs.items() if _blob_id(data, len(name)) == name}
