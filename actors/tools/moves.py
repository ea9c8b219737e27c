"""Moving and deleting files."""

import os
from functools import partial
from pathlib import Path

import trio
from attrs import frozen

from ivralo.actors.events import FileChange
from ivralo.actors.tools.base import Context, Effect, Intent, Outcome, Plan, Tool, argument, require_same
from ivralo.actors.tools.places import require_existing
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.files.folders import walk
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.checkout import is_secret, names_git
from ivralo.runtime.git.rewriting import Change, obstacles, rewrite, rewriting
from ivralo.runtime.objects.diffs import unified_diff
from ivralo.runtime.objects.snapshots import version_of
from ivralo.runtime.text import count, cut, encodable

MOST_FILES = 1000
MOST_BYTES = 64 << 20
_SHOWN = 20_000


@frozen
class _Move:
    place: Path
    version: str | None
    to: Path | None


class _Moving(Tool):
    grants = frozenset({"code.edit"})
    effect = Effect.EDIT
    allowed_as = "edit_file"
    full_only = True
    path: str

    async def target(self, context: Context) -> Path | None:
        return None

    async def prepare(self, context: Context) -> Plan:
        moves = await self._moves(context)
        shown = await in_thread(lambda: "".join(_shown(context, move, len(moves) == 1) for move in moves))
        return Plan(partial(self._carry_out, context, moves), Intent(encodable(shown), "diff"))

    async def _moves(self, context: Context) -> list[_Move]:
        checkout, source = context.checkout, context.checkout.writable_entry(self.path)
        await require_existing(context, source)
        target, files = await self.target(context), await in_thread(_files_at, source, self.path)
        if source in (checkout.root, *checkout.added) or (target and target.is_relative_to(source)):
            raise Problem("give a file or a folder inside the checkout, and a new place that is not within it")
        for file in files:
            if names_git(file.relative_to(source)) or checkout.in_home(file) != checkout.in_home(source):
                raise Refusal(f"{self.path} holds git's or ivralo's own data, which file tools never change")
            if await is_secret(checkout, file):
                raise Refusal(
                    f"{checkout.name(file)} is an untracked secrets file, which only the user moves or deletes"
                )
        return await in_thread(
            lambda: [_Move(file, version_of(file), target and target / file.relative_to(source)) for file in files]
        )

    async def _carry_out(self, context: Context, moves: list[_Move]) -> Outcome:
        require_same(moves, await self._moves(context), self.path)
        checkout, snapshots = context.checkout, context.snapshots()
        changes = [Change(move.place, move.version, None) for move in moves]
        changes += [Change(move.to, None, move.version) for move in moves if move.to]
        if blocked := await trio.to_thread.run_sync(obstacles, changes):
            raise Problem(f"the file {checkout.name(next(iter(blocked.values())))} is in the way: give another path")
        async with rewriting(snapshots, checkout.home, checkout.root):
            await trio.to_thread.run_sync(lambda: [snapshots.take(move.place) for move in moves])
            await trio.to_thread.run_sync(rewrite, snapshots, checkout.home, checkout.root, changes)
        context.record_edits([_recorded(context, change) for change in changes])
        for move in moves:
            if (known := context.known_files.pop(move.place, None)) and move.to:
                context.known_files[move.to] = known
        done = f"{'moved' if moves[0].to else 'deleted'} {count(len(moves), 'file')}"
        return Outcome(f"{done.capitalize()}.", done, files=self.named_paths())


@frozen
class MoveFile(_Moving):
    """Move or rename a file or folder."""

    name = "move_file"

    path: str
    to: str = argument("its whole new path")

    def subject(self) -> str:
        return f"{self.path} → {self.to}"

    def named_paths(self) -> tuple[str, ...]:
        return self.path, self.to

    async def target(self, context: Context) -> Path:
        if (place := context.checkout.writable_entry(self.to)) == context.checkout.writable_entry(self.path):
            place = place.with_name(os.path.basename(self.to) or place.name)  # The new name may only look the same.
        if os.path.lexists(place) or self.to.endswith("/"):
            raise Problem(
                f"{self.to} exists or names a folder: give the whole new path, and first delete what is there"
            )
        return place


@frozen
class DeleteFile(_Moving):
    """Delete a file or folder."""

    name = "delete_file"

    path: str


def _files_at(place: Path, name: str) -> list[Path]:
    files, size = [], 0
    inside = (Path(entry) for entry in walk(place) if not entry.is_dir(follow_symlinks=False))
    for file in inside if place.is_dir() and not place.is_symlink() else [place]:
        files.append(file)
        if len(files) > MOST_FILES or (size := size + file.lstat().st_size) > MOST_BYTES:
            raise Problem(f"{name} is over {MOST_FILES:,} files or {MOST_BYTES >> 20} MB: use a command")
    if not files:
        raise Problem(f"{name} is an empty folder, which git does not keep: leave it, or use a command")
    return sorted(files)


def _shown(context: Context, move: _Move, with_content: bool) -> str:
    name = context.checkout.name(move.place)
    if move.to:
        return f"{name} → {context.checkout.name(move.to)}\n"
    if with_content and move.place.is_file() and not move.place.is_symlink():
        return cut(unified_diff(name, move.place.read_bytes(), None), _SHOWN, "The whole file is deleted.")
    return f"Delete {name}\n"


def _recorded(context: Context, change: Change) -> FileChange:
    return FileChange(context.checkout.name(change.place), change.before, change.after)
