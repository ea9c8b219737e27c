"""The folder that a batch writes: a patch and a line for each task."""

import json
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from attrs import Factory, define

from ivralo.actors.batch.orders import BatchResult
from ivralo.runtime import locks
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.models.messages import Json
from ivralo.runtime.opening import open_folder

RESULTS, RETRIED = "results.jsonl", "retried.jsonl"
_KINDS = ("patch", "saved")


@define
class Results:
    folder: Path
    finished: set[str] = Factory(set)
    """The tasks that an earlier run has done."""
    done: int = 0
    failed: int = 0
    """Those that are not done, or whose check failed."""
    dollars: float = 0.0
    unpriced: bool = False

    def add(self, id: str, result: BatchResult) -> Json:
        """The line comes last, so that a task with one has its patch."""
        kept = {f"{id}.{name}.patch": patch for name, patch in result.kept.items()}
        line = {"id": id, **result.fields, "kept": list(kept)}
        line = {key: value for key, value in line.items() if key != "kept" or kept}
        # A try that never began leaves the last one's files in their place.
        if result.fields["session"] or not (self.folder / f"{id}.patch").exists():
            line |= {"earlier": earlier} if (earlier := self._move_aside(id)) else {}
            for name, patch in {f"{id}.patch": result.patch, **kept}.items():
                _replace(self.folder / name, patch)
            _unpack(result.saved, self.folder.resolve() / f"{id}.saved")
        with (self.folder / RESULTS).open("a") as file:
            file.write(json.dumps(line) + "\n")
        self.count(line, result.dollars)
        return line

    def _move_aside(self, id: str) -> list[str]:
        """Move the last try's patch and saved files out of the way. Gives their new names."""
        places = ([f"retried/{id}.{number}.{kind}" for kind in _KINDS] for number in count(1))
        free = next(names for names in places if not any((self.folder / name).exists() for name in names))
        moved = []
        for kind, name in zip(_KINDS, free, strict=True):
            if (old := self.folder / f"{id}.{kind}").is_dir() or (old.exists() and old.stat().st_size):
                (self.folder / "retried").mkdir(exist_ok=True)
                old.rename(self.folder / name)
                moved.append(name)
        return moved

    def count(self, line: Json, dollars: float) -> None:
        self.done, self.failed = self.done + succeeded(line), self.failed + (not succeeded(line))
        self.dollars, self.unpriced = self.dollars + dollars, self.unpriced or line.get("cost") is None


def succeeded(line: Json) -> bool:
    return line.get("status") == "done" and line.get("check") != "failed"


@contextmanager
def open_results(folder: Path, ids: Collection[str]) -> Iterator[Results]:
    """The lines of these tasks that are not done move to another file, and what they cost still counts."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locks.holding(folder / ".lock") as held:
            if held is None:
                raise Problem(f"another batch is writing to {folder}: wait for it, or give another --out")
            results = Results(folder)
            _sort_earlier_lines(results, ids)
            yield results
    except OSError as error:
        raise Problem(f"cannot write to {folder}: {error.strerror}. Mend that, and run the command again") from None


def _sort_earlier_lines(results: Results, ids: Collection[str]) -> None:
    folder, retried = results.folder, list[bytes]()
    with (draft := folder / f".{RESULTS}").open("wb") as kept:
        for text, line in _lines(folder / RESULTS):
            if line["id"] in ids and line.get("status") != "done":
                retried.append(text)
                continue
            kept.write(text)
            if line["id"] in ids and line["id"] not in results.finished:
                results.finished.add(line["id"])
                results.count(line, line.get("cost") or 0)
    if retried:
        with (folder / RETRIED).open("ab") as file:
            file.writelines(retried)
    draft.replace(folder / RESULTS)
    results.dollars += sum(line.get("cost") or 0 for _, line in _lines(folder / RETRIED) if line["id"] in ids)


def _lines(file: Path) -> Iterator[tuple[bytes, Json]]:
    if not file.exists():
        return
    with file.open("rb") as stream:
        for number, text in enumerate(stream, 1):
            try:
                line = json.loads(text)
                if not isinstance(line["id"], str) or not isinstance(line.get("cost") or 0, int | float):
                    raise TypeError
                yield text.rstrip() + b"\n", line
            except (ValueError, TypeError, LookupError):
                if text.strip() and text.endswith(b"\n"):  # Otherwise a kill cut it short.
                    raise UsageProblem(
                        f"{file}, line {number} is no result: remove it, or give another --out"
                    ) from None


def _unpack(files: dict[str, tuple[int, bytes]], folder: Path) -> None:
    for name, (mode, data) in files.items():
        with open_folder((place := folder / name).parent, create=True):
            if stat.S_ISLNK(mode):
                os.symlink(data, bytes(place))
            else:
                place.touch(mode & 0o777 | 0o600)
                place.write_bytes(data)


def _replace(file: Path, data: bytes) -> None:
    (draft := file.with_name(".patch")).write_bytes(data)
    os.replace(draft, file)
