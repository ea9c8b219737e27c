"""The file of tasks. It is read a line at a time, however long it is."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from attrs import evolve, frozen

from ivralo.actors.session import MOST_PROMPT
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.git.cloning import is_address
from ivralo.runtime.models.history import portable
from ivralo.runtime.structuring import structure

MOST_TASKS = 100_000
LONGEST_LINE = 8 << 20
MOST_NAMED = 20


@frozen
class BatchTask:
    id: str
    repo: str
    prompt: str
    ref: str = ""
    setup: str = ""
    check: str = ""


def check_tasks(file: Path) -> dict[str, int]:
    """The line of each id. Raises `UsageProblem`, which names the lines that are wrong."""
    lines: dict[str, int] = {}
    folded: dict[str, int] = {}
    faults: list[str] = []
    for number, line in _lines(file):
        try:
            task = _parse(line, file, Path())
            # Many file systems ignore letter case.
            if (first := folded.setdefault(task.id.casefold(), number)) != number:
                raise Problem(f"the id {task.id!r} is that of line {first} too: give each task its own")
            lines[task.id] = number
        except Problem as problem:
            faults.append(f"line {number}: {problem}")
        if len(lines) > MOST_TASKS:
            faults.append(f"line {number}: a batch has at most {MOST_TASKS:,} tasks: split the file")
        if len(faults) >= MOST_NAMED or len(lines) > MOST_TASKS:
            break
    if faults or not lines:
        raise UsageProblem("\n".join(f"{file}, {fault}" for fault in faults) or f"{file} holds no task")
    return lines


def read_tasks(file: Path, here: Path) -> Iterator[BatchTask]:
    """A relative path starts from the file's folder, or else from `here`."""
    return (_parse(line, file, here) for _, line in _lines(file))


def _lines(file: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with file.open("rb") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(LONGEST_LINE + 1), b""), 1):
                if len(line) > LONGEST_LINE:
                    raise UsageProblem(f"{file}, line {number}: it is over {LONGEST_LINE >> 20} MB: shorten the prompt")
                if line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield number, line
    except OSError as error:
        raise UsageProblem(f"{file}: {error.strerror}. Give the path of a file with one task a line") from None


def _parse(line: bytes, file: Path, here: Path) -> BatchTask:
    try:
        given = portable(json.loads(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise Problem("it is not UTF-8: save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Problem(f"it is not valid JSON ({getattr(error, 'msg', error)}): write each task on one line") from None
    if not isinstance(given, dict):
        raise Problem('it must be an object, such as {"id": "a", "repo": "PATH", "prompt": "..."}')
    given |= {"id": str(given["id"])} if type(given.get("id")) is int else {}
    task = structure({key: value for key, value in given.items() if value is not None}, BatchTask)
    if not re.fullmatch(r"\w[\w.+@=-]*", task.id) or len(task.id.encode()) > 200:
        raise Problem(
            f"the id {task.id!r:.60} is no plain file name: use letters, digits, dots, hyphens and underscores"
        )
    if not task.repo.strip() or not task.prompt.strip() or len(task.prompt) > MOST_PROMPT:
        raise Problem(f"it needs a repo, and a prompt of up to {MOST_PROMPT:,} characters")
    if "\0" in task.repo + task.ref + task.setup + task.check:
        raise Problem("it holds a NUL: leave that out")
    if is_address(task.repo):
        return task
    path = (
        unquote(task.repo.removeprefix("file://")) if task.repo.startswith("file://") else os.path.expanduser(task.repo)
    )
    beside = file.parent / path
    return evolve(task, repo=os.path.abspath(beside if os.path.exists(beside) else here / path))
