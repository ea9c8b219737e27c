"""What a killed process had not landed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.copying import is_same, move_to
from ivralo.runtime.files.folders import walk
from ivralo.runtime.files.secrets import looks_secret
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.text import listed
from ivralo.runtime.worker.landing import new_saved
from ivralo.runtime.worker.overlays import is_opaque


def salvage(folder: Path, home: Path) -> list[str]:
    """Rescue what had not landed from the layer of a process that died, and say where it is. It blocks."""
    told, since = [], state_of(folder / "since")
    for kind in (kind for kind in ("workspace", "worktree") if since and (folder / kind).is_symlink()):
        target, names, deleted = (folder / kind).readlink(), [], list[str]()
        saved = new_saved(home)
        for files in folder.glob("files/*"):
            deleted += _deletions(files, target, since.changed if since else 0, not (folder / "mask").exists())
            for entry in walk(files):
                name, state = os.path.relpath(entry, files), state_of(entry.path)
                if not (since and state and state.has_content and state.changed > since.changed) or name == ".git":
                    continue
                if not is_same(files / name, target / name):
                    is_newer = not (present := state_of(target / name)) or present.changed < state.changed
                    goes_back = kind == "worktree" and target.exists() and is_newer
                    with suppress(IsADirectoryError, NotADirectoryError):
                        move_to(files / name, (target if goes_back else saved) / name)
                        names += [] if goes_back else [name]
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
