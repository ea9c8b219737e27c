"""Running a check on a project with some files replaced, and knowing for how long each result is true."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

import trio
from attrs import Factory, define, evolve, field, frozen

from ivralo.runtime.copying import copy_to, is_same
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import walk
from ivralo.runtime.files.tree import Tree, parents_of, state_of, within
from ivralo.runtime.git.trees import joined
from ivralo.runtime.programs import shell_program
from ivralo.runtime.proof.diff import Files
from ivralo.runtime.proof.reporting import Reporting
from ivralo.runtime.proof.results import Results
from ivralo.runtime.proof.sides import is_about_tests, is_code
from ivralo.runtime.sandbox.credentials import is_in_package
from ivralo.runtime.sandbox.places import installed
from ivralo.runtime.text import clip
from ivralo.runtime.worker.confinement import OFFLINE
from ivralo.runtime.worker.layer import Layer
from ivralo.runtime.worker.process import Exit
from ivralo.runtime.worker.proxy import Network
from ivralo.runtime.worker.sandbox import Plan, open_sandbox

CHECK_SECONDS = 600
KEPT_OUTPUT = 12_000
_MOST_REMEMBERED, _MOST_DROPPED = 16, 3
_STAGE = 'git -C "$1" update-index --add --remove -z --stdin <"$2"'
_MOST_RESTLESS, _LARGEST_RESTLESS = 200, 64 << 20

Mark = tuple[int, int, frozenset[tuple[str, int]]]
"""A moment: the lengths of the logs of the project's tree and the worktree's, and what is installed elsewhere."""
_Key = tuple[str, frozenset[object]]


@frozen(eq=False)
class Run:
    ending: Exit
    seconds: float
    output: str
    results: Results
    mark: Mark
    written: frozenset[str]
    rewritten: frozenset[str]
    """The files about tests that it changed or deleted."""
    unread: frozenset[str]
    """Of the files that it was given, those that it surely never read."""
    shortfalls: tuple[str, ...]
    refused: tuple[str, ...]
    """A line on each host that it could not reach."""
    began: float

    @property
    def ok(self) -> bool:
        return not (self.ending.code or self.ending.why)

    @property
    def failures(self) -> set[str]:
        return set(self.results.having("failed"))


@frozen
class Maker:
    """How new runs are made."""

    network: Callable[[], Network]
    mark: Mark
    """Of a look before them."""
    seconds: float = 0
    is_humble: bool = False
    """Whether they give way to other programs."""
    present: Files = Factory(dict)
    """The project's own versions, which git's index may have. A run with others gets those staged instead."""


@define(eq=False)
class Runs:
    """The runs of checks on one checkout's files. One on the same bytes as an earlier one is not repeated."""

    plan: Plan
    """With no network if they are not confined."""
    _worktree: Tree | None = field(init=False)
    _known: dict[_Key, list[Run]] = Factory(dict)
    _locks: defaultdict[object, trio.Lock] = Factory(lambda: defaultdict(trio.Lock))
    _offline: set[str] = Factory(set)
    """The commands that do better when they are told that there is no network."""
    _installed: frozenset[tuple[str, int]] = frozenset()
    _restless: dict[str, None] = Factory(dict)
    """Untracked files that have changed under a run, such as a server's log. Later runs get a copy of each."""

    def __attrs_post_init__(self) -> None:
        self._worktree = Tree(self.plan.worktree.path) if self.plan.worktree else None

    @property
    def top(self) -> Path:
        return (self._worktree or self.plan.project.tree).top

    async def look(self) -> Mark:
        """Find all that has changed: in ignored files, installed packages and submodules too."""
        async with (project := self.plan.project).lock:
            await project.refresh(lambda _: True)
            if self._worktree:
                await trio.to_thread.run_sync(self._worktree.scan)
            self._installed = await trio.to_thread.run_sync(installed, os.environ, project.top)
            self._installed |= await trio.to_thread.run_sync(_code_in, self.plan.workspace.added, project.top)
            return len(project.tree.log), len(self._worktree.log) if self._worktree else 0, self._installed

    async def still_hold(self, runs: Iterable[Run]) -> bool:
        await self.look()
        return not any([await self.outdating(run) for run in runs])

    async def outdating(self, run: Run) -> set[str]:
        """The files that have changed from the run's start until the last look, unless it never read them."""
        async with (project := self.plan.project).lock:
            names = set(project.tree.log[run.mark[0] :]) - project.hidden
            if self._worktree:
                ignored = await project.ignored() if names else set()
                names = {name for name in names if within(name, ignored)}.union(self._worktree.log[run.mark[1] :])
            data = set(filter(self._is_data, names))
        self._restless = dict.fromkeys([*data, *self._restless][:_MOST_RESTLESS])
        # A build's input can matter by its time alone, so only a log that a program holds open is let off.
        logs = set(filter(project.is_held_open, data & run.unread))
        return names - logs | {folder for folder, _ in self._installed ^ run.mark[2]}

    async def of(self, command: str, files: Files, least: int, make: Maker) -> list[Run]:
        """The runs on these bytes that still hold, after making new ones until there are `least`."""
        key: _Key = command, frozenset(files.items())
        if len(runs := await self._holding(key)) < least:
            async with self._locks[key]:
                runs = await self._holding(key)
                while len(runs) < least:
                    runs = self._known[key] = [*runs, await self.run(command, files, make)]
        for old in [one for one in self._known if one[1]][:-_MOST_REMEMBERED]:
            del self._known[old]
        return runs

    async def run(self, command: str, files: Files, make: Maker) -> Run:
        """One new run. If it fails after it was refused a host, it is tried offline: a cache may do."""
        run = await self._undisturbed(command, files, make, is_offline := command in self._offline)
        if not run.ok and run.refused and not is_offline and not make.network().is_closed:
            offline = await self._undisturbed(command, files, make, True)
            if offline.ok or len(offline.results.outcomes) > len(run.results.outcomes):
                self._offline.add(command)
                return offline
        return run

    async def _holding(self, key: _Key) -> list[Run]:
        return [run for run in self._known.get(key, ()) if not await self.outdating(run)]

    def _is_data(self, name: str) -> bool:
        """Whether it is an untracked file of the user's that is no code, and small enough to copy."""
        state = self.plan.project.tree.get(name)
        is_plain = bool(state and stat.S_ISREG(state.mode) and 0 < state.size <= _LARGEST_RESTLESS)
        is_own = self._worktree and self._worktree.get(name)
        return is_plain and not (is_own or is_code(name) or name in self.plan.project.tracked)

    async def _undisturbed(self, command: str, files: Files, make: Maker, offline: bool) -> Run:
        """A run during which no secrets file has appeared. An overlay would show that.

        It would also show a file that came and went, which no later look finds. Then it is run once more.
        """
        project = self.plan.project
        for number in range(_MOST_DROPPED):
            began = time.time_ns()
            hidden, (run, new) = set(project.hidden), await self._run(command, files, make, offline)
            async with project.lock:
                await project.refresh()
                new += sorted(name for name in project.hidden - hidden if os.path.isfile(project.top / name))
                was_visited = len(project.tree.log) == make.mark[0] and project.tree.has_stirred(began)
            if not (new or (was_visited and not number)):
                return run
        raise Problem(f"secrets files such as {new[0]} kept appearing while it ran")

    async def _run(self, command: str, files: Files, make: Maker, offline: bool) -> tuple[Run, list[str]]:
        """Also gives the secrets that were saved meanwhile outside the project."""
        project, network = self.plan.project, self.plan.network and make.network()
        async with project.lock:
            # Unconfined, an environment would lead the tests to the user's own files.
            hidden = dict.fromkeys(() if network else await project.ignored())
        plan = evolve(self.plan, network=network, lands=False, record=None, fixed=hidden)
        began = trio.current_time()
        async with open_sandbox(plan) as sandbox:
            layer, reporting = sandbox.layer, Reporting(sandbox.layer.folder / "proof", sandbox.inside("proof"))
            copied = await trio.to_thread.run_sync(self._fix, layer, files, reporting, set(project.environments))
            async with reporting.listening(), sandbox.running() as worker:
                await trio.to_thread.run_sync(_renew, layer, files, copied, now := time.time_ns())
                launch, program = worker.launch, shell_program(command, plan.workspace.root)
                extra = reporting.variables(launch.environment, launch.view or project.top)
                extra |= OFFLINE if offline else {}
                others = [name for name in make.present.keys() & files.keys() if files[name] != make.present[name]]
                if network and (others := [name for name in others if not within(name, project.repositories)]):
                    (reporting.folder / "others").write_bytes(joined(others))
                    staging = shell_program(_STAGE, plan.workspace.root)
                    staging += ["sh", str(launch.view or project.top), str(reporting.inside / "others")]
                    await worker.start(staging, CHECK_SECONDS).wait()
                    await trio.to_thread.run_sync(_renew, layer, files, copied, now)  # Git has read them.
                job = worker.start(["nice"] * make.is_humble + program, make.seconds or CHECK_SECONDS, extra=extra)
                ending = await job.wait()
            await sandbox.settle(closing=True)
            seconds, is_whole, output = trio.current_time() - began, job.output.is_whole, job.output.take()
            async with project.lock:
                written = frozenset(await trio.to_thread.run_sync(layer.writes, False))
                tests = {name: layer.source(name) for name in written & project.tracked if is_about_tests(name)}

            def conclude() -> Run:
                places = [*(layer.written / name for name in written), *map(Path, walk(layer.folder / "root/tmp"))]
                unread = frozenset(_unread(layer, [*files, *copied]))
                rewritten = (name for name, old in tests.items() if old and not is_same(layer.written / name, old))
                results, text = reporting.conclude(output, is_whole, places), clip(output, KEPT_OUTPUT)
                told = tuple(launch.shortfalls), tuple(network.take_failures() if network else ()), began
                return Run(ending, seconds, text, results, make.mark, written, frozenset(rewritten), unread, *told)

            return await trio.to_thread.run_sync(conclude), await sandbox.uncovered()

    def _fix(self, layer: Layer, files: Files, reporting: Reporting, environments: Iterable[str]) -> list[str]:
        """Say what the layer shows in place of the project's files. Gives the logs that were copied."""
        reporting.prepare()
        copied, top = [], self.plan.project.top
        for name in list(self._restless) if self.plan.network else ():
            with suppress(OSError, Problem):
                if name not in files and name not in self.plan.project.hidden:
                    copy_to(top / name, layer.folder / "restless" / name)
                    layer.fixed[name] = layer.folder / "restless" / name
                    copied += [name] * self.plan.project.is_held_open(name)  # The others keep their times.
        for name in environments if self.plan.network else ():
            for packages in (top / name).glob("lib/python*/site-packages"):
                if packages.resolve() == packages:
                    layer.fixed[f"{packages.relative_to(top)}/{reporting.python_hook.name}"] = reporting.python_hook
        layer.fixed |= _as_fixed(files, self.top)
        return copied


def _code_in(folders: Iterable[Path], top: Path) -> frozenset[tuple[str, int]]:
    """The code in these folders beside the project, less installed packages, with the time of each file."""
    found, waiting = set(), [str(folder) for folder in folders]
    while waiting:
        trio.from_thread.check_cancelled()
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for one in (one for one in entries if one.name[0] != "." and one.path != str(top)):
                if one.is_dir(follow_symlinks=False):
                    waiting += [one.path] * (not is_in_package(f"{one.path}/"))
                elif is_code(one.name):
                    found.add((one.path, one.stat(follow_symlinks=False).st_mtime_ns))
    return frozenset(found)


def _as_fixed(files: Files, top: Path) -> dict[str, Path | None]:
    """None stands for a file that is gone, and for a folder that this leaves empty."""
    fixed = {name: version.place if version else None for name, version in files.items()}
    needed = {folder for name, version in files.items() if version for folder in parents_of(name)}
    emptied = {folder for name, version in files.items() if not version for folder in parents_of(name)}
    for folder in sorted(emptied - needed - fixed.keys() - {""}, reverse=True):
        with suppress(OSError):
            if all(f"{folder}/{one}" in fixed for one in os.listdir(top / folder)):
                fixed[folder] = None
    return {name: place for name, place in fixed.items() if name not in needed}


def _renew(layer: Layer, files: Files, copied: Collection[str], now: int) -> None:
    """Make these files the newest, in their order, so that builds redo them. None of them has been read yet."""
    for number, name in enumerate([*copied, *files]):
        if (own := state_of(layer.written / name)) and stat.S_ISREG(own.mode) and layer.fixed.get(name):
            modified, other = now + 1000 * number, layer.project.tree.get(name)
            # Python trusts its bytecode if the size and the second are the same.
            if name in files and other and (other.size, other.modified // 10**9) == (own.size, modified // 10**9):
                modified += 10**9 - modified % 10**9
            os.utime(layer.written / name, ns=(0, modified), follow_symlinks=False)
            layer.agree({name: state_of(layer.written / name)})


def _unread(layer: Layer, names: Iterable[str]) -> list[str]:
    """Empty on a disk that does not note reads."""
    (probe := layer.folder / "probe").write_bytes(b"x")
    os.utime(probe, (0, time.time()))
    probe.read_bytes()
    found = []
    for name in names if probe.stat().st_atime else ():
        with suppress(OSError):
            if (about := os.lstat(layer.written / name)).st_size and not about.st_atime:
                found.append(name)
    return found
