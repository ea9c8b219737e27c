"""Making a coder's worktree fit the user's ignored files, which its layer shows with it."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve, frozen

from ivralo.runtime.copying import copy_to, is_being_written, is_same
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.tree import Tree, parent_of, within
from ivralo.runtime.git.ignoring import matching_rules
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.worker.project import Project


@frozen
class Likeness:
    project: Project
    worktree: Worktree
    tree: Tree
    """The worktree's files."""
    ignored: set[str]
    """What the project ignores."""

    async def ignore_alike(self, folders: Iterable[str], scratch: Path) -> None:
        """Have the worktree ignore these folders of the user's, even where no commit holds the rule."""

        def write(name: str, source: Path) -> None:
            with suppress(OSError, Problem):
                if not os.path.lexists(self.worktree.path / name):
                    copy_to(source, self.worktree.path / name)

        top, inner = self.project.top, self.project.repositories.keys() - {""}
        for name in (name for name in self.ignored if os.path.basename(name) == ".gitignore"):
            write(name, top / name)
        wanted = {f"{name}/" for name in folders if not (self.tree.get(name) or within(name, inner))}
        if wanted and (wanted := wanted - await matching_rules(top, self.worktree.path, wanted)):
            # A folder that the first rules ignored and the present ones do not is one that the coder wants tracked.
            git = evolve(self.worktree.git, reading=True)
            edited = (await git.run("diff-files", "--name-only", "-z", "--ignore-submodules", check=False)).names
            for name in (name for name in edited if os.path.basename(name) == ".gitignore"):
                (first := scratch / "rules" / name).parent.mkdir(parents=True, exist_ok=True)
                first.write_bytes((await git.run("cat-file", "blob", f":0:{name}", check=False)).data)
            if (scratch / "rules").exists():
                wanted -= await matching_rules(top, scratch / "rules", wanted)
            (everything := scratch / "everything").write_text("*\n")
            for name in wanted:
                write(f"{name}.gitignore", everything)

    async def give_times(self, changed: set[str], is_first: bool, touch: Callable[[str], bool]) -> None:
        """Keep builds warm and right: a file that equals the user's gets its time, and any other is the newest.

        `changed` is what has changed in the project. `touch` renews the view's own copy of a file, if it has one.
        """
        await trio.to_thread.run_sync(self._give_times, changed, is_first, touch)
        if is_first and self.ignored:
            git = evolve(self.worktree.git, reading=True)
            await git.run("update-index", "-q", "--ignore-submodules", "--refresh", check=False)

    def _give_times(self, changed: set[str], is_first: bool, touch: Callable[[str], bool]) -> None:
        theirs, cut = self.project.tree, self.worktree.record.stat().st_mtime_ns
        built = [
            (state.modified, name) for name in changed if within(name, self.ignored) and (state := theirs.get(name))
        ]
        # A log that is still open is no product, and would renew the files at every look.
        if not (newest := next((at for at, name in sorted(built)[::-1] if not is_being_written(theirs.top / name)), 0)):
            return
        differing = set[str]()
        for name in reversed(list(self.tree.below(""))):  # Folders follow their files.
            trio.from_thread.check_cancelled()
            own, other, place = self.tree.get(name), theirs.get(name), f"{self.worktree.path}/{name}"
            if not own or (other and own.modified == other.modified) or name == ".git" or within(name, self.ignored):
                continue
            with suppress(OSError):
                is_alike = is_first and other and (own.is_folder or (own.modified <= cut and own.mode == other.mode))
                if (
                    other
                    and is_alike
                    and (name not in differing if own.is_folder else is_same(place, theirs.top / name))
                ):
                    os.utime(place, ns=(other.modified, other.modified), follow_symlinks=False)
                    continue
                differing.add(parent_of(name))
                # Beneath the view's own copy, a new time would pass for someone else's edit.
                if own.modified <= newest and not own.is_folder and not touch(name):
                    # The file system's own clock may still be at the product's tick.
                    os.utime(place, ns=(time.time_ns(),) * 2, follow_symlinks=False)
