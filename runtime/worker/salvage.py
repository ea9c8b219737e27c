"""What a killed process had not landed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.copying import is_same, move_to
from ivralo.runtime.files.databases import together_with
from ivralo.runtime.files.folders import walk
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.text import listed
from ivralo.runtime.worker.landing import new_saved
from ivralo.runtime.worker.layer import mark_of
from ivralo.runtime.worker.overlays import is_opaque


def salvage(folder: Path, home: Path) -> list[str]:
    """Rescue what had not landed from the layer of a process that died, and say where it is. It blocks."""
    if not (since := state_of(folder / "since")):
        return []
    told, settled = [], set((folder / "settled").read_text().split() if (folder / "settled").exists() else ())
    for kind in (kind for kind in ("workspace", "worktree") if (folder / kind).is_symlink()):
        target, names, deleted = (folder / kind).readlink(), [], list[str]()
        saved = new_saved(home)
        for files in folder.glob("files/*"):
            deleted += _deletions(files, target, since.changed, not (folder / "mask").exists())
            found = ((os.path.relpath(entry, files), state_of(entry.path)) for entry in walk(files))
            states = {name: one for name, one in found if one and one.has_content and name != ".git"}
            fresh = (
                name for name, one in states.items() if one.changed > since.changed and mark_of(one) not in settled
            )
            written = together_with((name for name in fresh if not is_same(files / name, target / name)), states)
            older = (
                name for name in written if (now := state_of(target / name)) and now.changed >= states[name].changed
            )
            apart = together_with(older, written) if kind == "worktree" and target.exists() else written
            for name in sorted(written):
                with suppress(IsADirectoryError, NotADirectoryError):
                    move_to(files / name, (saved if name in apart else target) / name)
                    names += [name] * (name in apart)
        if names or deleted:
            lost = f" It had deleted or moved {listed(sorted(deleted), 10)}, and that had not all landed."
            wrote = f" What it last wrote to {listed(names, 10)} is in {saved}"
            told.append(f"A command in {target} was cut short.{lost if deleted else ''}{wrote if names else ''}")
    return told


def _deletions(view: Path, target: Path, since: int, is_whole: bool) -> Iterator[str]:
    """What the target has, and a program has taken out of the view. A whole view, unlike an overlay, has every name."""
    waiting = [("", is_whole)]
    while waiting:
        folder, is_whole = waiting.pop()
        changed, is_whole = getattr(state_of(view / folder), "changed", 0), is_whole or is_opaque(view / folder)
        with suppress(OSError):
            for name in (os.path.join(folder, last) for last in os.listdir(target / folder) if last != ".git"):
                own, theirs = state_of(view / name), state_of(target / name)
                if own and theirs and own.is_folder and theirs.is_folder:
                    waiting.append((name, is_whole))
                elif (stat.S_ISCHR(own.mode) if own else is_whole and not looks_secret(target / name)) and theirs:
                    yield from [name] * (changed > max(since, 0 if theirs.is_folder else theirs.changed))
