"""The one sandbox: programs run on a layer of the project, and what they write lands as they go.

While nothing runs in it, nothing is mounted, and the next command gets a fresh view. While something does, a task lands
its writes and passes on the edits that are made outside.
"""

import os
import stat
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import Factory, define, evolve, frozen

from ivralo.runtime.environment import user_environment
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.files.folders import delete
from ivralo.runtime.files.scratch import KEEP, open_scratch
from ivralo.runtime.files.tree import State, state_of, within
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.ignoring import matching_rules
from ivralo.runtime.git.mirror import make_private, staged_only, stamp_of, users_settings
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.home import user_folder
from ivralo.runtime.resources import Resources, open_nursery
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.mounts import SHOWN
from ivralo.runtime.text import listed, one_line
from ivralo.runtime.tracebacks import explain
from ivralo.runtime.worker.confinement import Machine, Overlay, can_mount, explain_failure
from ivralo.runtime.worker.landing import Lander, Recorder
from ivralo.runtime.worker.layer import Layer
from ivralo.runtime.worker.process import CannotStart, Launch, Worker, open_worker
from ivralo.runtime.worker.project import Project
from ivralo.runtime.worker.proxy import Network
from ivralo.runtime.worker.watches import lost_watches

_FIRST_PAUSE, _PAUSE = 1.0, 0.25
_REST = 20
"""Between two looks at a running sandbox, it waits this many times as long as the quicker of the last two took."""


def not_mapped(top: Path) -> str:
    return (
        f"Not mapped: in commands, {top} does not mean their own files. "
        "A test that reaches the code through that path, as an editable install does, does not test the change."
    )


@frozen
class Plan:
    """What a sandbox shows, and what becomes of its writes."""

    project: Project
    workspace: Checkout
    network: Network | None
    """None for a copy that is not confined at all."""
    worktree: Worktree | None = None
    fixed: Mapping[str, Path | None] = Factory(dict)
    scripts: tuple[Path, ...] = ()
    """Files of the user's outside the project, to show as well."""
    lands: bool = True
    record: Recorder | None = None
    hooks: Sequence[str] = ()
    """The commands of the user's own hooks, which run unasked. Their scripts may not be changed."""
    tell: Callable[[str], None] = lambda _: None
    """Gets a sentence on each write that did not land."""


@define(eq=False)
class Sandbox:
    plan: Plan
    layer: Layer
    _machine: Machine
    _lander: Lander | None
    _resources: Resources
    _worker: Worker | None = None
    _users: int = 0
    _lock: trio.Lock = Factory(trio.Lock)
    _started: trio.Event = Factory(trio.Event)
    _shortfalls: list[str] = Factory(list)
    _stamps: dict[str, object] = Factory(dict)
    """Of each repository, when its private one was made."""
    _named: set[str] = Factory(set)
    _fetched: set[str] = Factory(set)
    """The real git directories that the worker sees."""
    _older: set[str] = Factory(set)
    _strays: set[tuple[str, int]] = Factory(set)
    _index: State | None = None
    _covered: set[tuple[Path, int]] | None = None
    """The secrets outside the project that the worker's mounts hide."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Worker]:
        """A worker that sees the files as they are now. When the block is left, its writes so far have landed."""
        async with self._lock:
            try:
                await self._settle(starting=True)
                if self._worker and (dead := sorted(self.layer.dead)):
                    await self._end_programs(f"{listed(dead)} was removed or replaced while one of them was in it")
                if self._worker and (lost := await self._lost_watches(self._worker)):
                    await self._end_programs(f"{listed(lost)} was made anew, and one of them still watched the old")
                worker = self._worker = self._worker or await self._start()
            except (CannotStart, OSError) as failure:
                raise Refusal(explain_failure(failure)) from None
            if older := sorted(self.layer.contested - self._older):
                self.plan.tell(
                    f"Commands see an older copy of {listed(older, 10)}, which changed outside while a program in the "
                    "sandbox had it open for writing. They get the present one once that program has closed it."
                )
            self._older = set(self.layer.contested)
            self._users += 1
            # What it writes over these, it has seen. Only an older program may not have.
            earlier, self.layer.passed_in = self.layer.passed_in, set()
            self._started.set()
        try:
            yield worker
        finally:
            self._users -= 1
            await self.settle()
            self.layer.passed_in |= earlier if self._worker else set()

    async def settle(self, closing: bool = False) -> None:
        """Land what has been written, and pass on what has changed outside."""
        with trio.CancelScope(shield=True):
            async with self._lock:
                try:
                    await self._settle(closing)
                except (Problem, OSError) as error:
                    self.plan.tell(
                        f"What was written has not landed yet: {explain(error)}. It is in {self.layer.written}"
                    )
                if self._lander and not self._users:
                    for note in [*self._lander.take_notes(), *self._not_shown(), *await self._not_kept()]:
                        self.plan.tell(note)

    def _not_shown(self) -> list[str]:
        """A sentence on the secrets files that the main agent's programs have newly gone without."""
        project, landed = self.plan.project, self.layer.landed
        states = {name: state_of(project.top / name) for name in project.hidden - self._named if self.plan.record}
        new = [name for name, one in states.items() if one and stat.S_ISREG(one.mode) and landed.get(name) != one]
        self._named.update(new := sorted(name for name in new if os.path.basename(name) != ".git"))
        return [f"Hidden from the sandbox, as untracked secrets files: {listed(new, 10)}."] if new else []

    async def _not_kept(self) -> list[str]:
        """A sentence on each kind of change that programs have newly made where it does not last."""
        layer, found = self.layer, dict[str, set[str]]()
        with suppress(OSError, Problem):
            before, self._strays = self._strays, await trio.to_thread.run_sync(self._machine.strays)
            why = "Nothing outside the project lasts" + ", unless a command runs outside the sandbox" * bool(
                self.plan.record
            )
            found[why] = {name for name, _ in self._strays - before}
            if self.plan.worktree:
                gone = {name for name in layer.removed & layer.ignored if not os.path.lexists(layer.target.top / name)}
                found["A patch holds no ignored files"] = {f"the deletion of {name}" for name in gone - self._named}
                self._named |= gone
                if (state := state_of(index := layer.folder / "staging/0/index")) != self._index:
                    self._index, staged = (
                        state,
                        await staged_only(self.plan.worktree.git, index, layer.folder / "index"),
                    )
                    found["A patch holds files, and not the index"] = {f"what is staged for {name}" for name in staged}
        return [f"Not kept: {listed(sorted(names), 10)}. {why}." for why, names in found.items() if names]

    async def follow(self) -> None:
        """Settle now and then, for as long as programs run."""
        while True:
            await self._started.wait()
            self._started, pause, took = trio.Event(), _FIRST_PAUSE, 0.0
            while self._worker:
                await trio.sleep(pause)
                if self._started.is_set() and self._users:
                    break
                began = trio.current_time()
                await self.settle()
                before, took = took, trio.current_time() - began
                pause = max(_PAUSE, _REST * min(before, took))

    async def _settle(self, closing: bool = False, starting: bool = False) -> None:
        layer, keep = self.layer, self.layer.folder / KEEP
        if self._worker and (closing or self._worker.is_lost or not (self._users or self._worker.is_busy)):
            with trio.CancelScope(shield=True):
                await self._resources.close_and_wait(Worker)
            self._worker = None
        if self._lander and keep.exists():
            with trio.CancelScope(shield=True):
                await self._lander.land(is_running=self._worker is not None)
            if not self._worker:
                keep.unlink()
        if self._worker and self._lander:
            async with layer.project.lock:
                await layer.look(is_mounted=True)
                self._fetched |= layer.project.fetched - layer.fixed.keys()
                closed = sorted(name for name in self._fetched - layer.project.fetched if layer.project.tree.get(name))
                if not closed:
                    await self._make_repositories()
                if not (closed or self._worker.is_lost) and (layer.outdated or starting):
                    view = os.dup(self._worker.view)  # The worker's own is closed with it, which can be any moment.
                    try:
                        await trio.to_thread.run_sync(layer.update, view, True, self._worker.remount)
                    except OSError:
                        if not (layer.dead or self._worker.is_lost):  # Otherwise the next command gets a new view.
                            raise
                    finally:
                        os.close(view)
                await trio.to_thread.run_sync(layer.note_settled)
            if closed:
                await self._end_programs(f"{listed(closed)} now holds work of the user's, and becomes read-only")
            elif bare := await self.uncovered():
                await self._end_programs(f"{listed(bare)} must be hidden anew")

    async def uncovered(self) -> list[str]:
        """The secrets outside the project that have been saved since the latest worker started."""
        if self._covered is None:
            return []
        return sorted(str(place) for place, _ in (await self._machine.survey()).covered() - self._covered)

    async def _lost_watches(self, worker: Worker) -> list[str]:
        async with self.layer.project.lock:
            if worker.is_lost or self.layer.is_copy:
                return []
            return sorted(await trio.to_thread.run_sync(lost_watches, self.layer.target, worker.view))

    async def _end_programs(self, why: str) -> None:
        await self._settle(closing=True)
        self.plan.tell(f"The sandbox's running programs were ended, since {why}. Start those that are needed again.")

    async def _start(self) -> Worker:
        layer, machine, project = self.layer, self._machine, self.plan.project
        while True:
            async with project.lock:
                await layer.look(is_mounted=False)
                if project.foreign and not layer.is_copy:
                    self._fall_back(f"{min(project.foreign)} has another owner or group")
                await self._make_repositories()
                self._fetched = set(project.fetched)
                await layer.reset()
            if self._lander:
                (layer.folder / KEEP).touch()
            try:
                return await self._resources.get(Worker, self._open)
            except CannotStart as failure:
                if machine.copied is not None or not self._is_mapped:
                    raise
                if layer.is_copy:
                    await self._copy_caches()
                else:
                    self._fall_back(one_line(str(failure)))

    def _fall_back(self, why: str) -> None:
        self.layer.become_copy()
        self._shortfalls.append(f"Copied: commands run on a plain copy of the project, which is slower ({why}).")

    async def _copy_caches(self) -> None:
        if empty := await trio.to_thread.run_sync(self._machine.copy_caches, await self._machine.survey()):
            self._shortfalls.append(f"Empty: {listed(list(map(str, empty)))}, which are too large to copy.")

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Worker]:
        plan, layer, top = self.plan, self.layer, self.plan.project.top
        view = top if self._is_mapped else layer.written
        # Bytecode that the project does not ignore would end up in the patch.
        is_tidy = not plan.worktree or await matching_rules(top, plan.worktree.path, ["__pycache__/a.pyc"])
        launch = Launch(
            view / plan.workspace.root.relative_to(top),
            {} if is_tidy else {"PYTHONDONTWRITEBYTECODE": "1"},
            shortfalls=self._shortfalls + ([] if self._is_mapped or plan.record else [not_mapped(top)]),
            view=view,
        )
        opening: AbstractAsyncContextManager[Worker]
        if plan.network is None:
            opening = open_worker(evolve(launch, environment=user_environment()))
        else:
            mounts = await self._machine.survey()
            own: dict[Path, tuple[str, Path] | Overlay] = {
                view: ("--bind", layer.written) if layer.is_copy else (layer.lowers, layer.written),
                self.inside("git"): (SHOWN, layer.folder / "git"),
                self.inside("staging"): ("--bind", layer.folder / "staging"),
            }
            if (reports := layer.folder / "proof").exists():  # A pipe takes writes on a read-only mount too.
                own[self.inside("proof")] = SHOWN if self._is_mapped else "--bind", reports
            own |= {script: (SHOWN, places.real(script)) for script in plan.scripts if not mounts.shows(script)}
            if not self._is_mapped:
                if self._machine.copied is None:
                    await self._copy_caches()
                # A script of an environment names its interpreter by the workspace's path.
                readable = [top] if plan.record else [top / name for name in await plan.project.ignored()]
                own |= {place: (SHOWN, place) for place in readable if places.real(place) == place}
                own |= {top / name: ("--tmpfs", top / name) for name in plan.project.hidden}
            opening = self._machine.open(launch, plan.network, own)
        async with opening as worker:
            self._covered = self._machine.mounts.covered() if self._machine.mounts else None
            yield worker

    @property
    def _is_mapped(self) -> bool:
        """Whether the view can be shown at the project's own path."""
        return can_mount() and self.plan.network is not None

    def inside(self, name: str) -> Path:
        """Where its programs find the layer's folder of that name."""
        return Path("/run", name) if self._is_mapped else self.layer.folder / name

    async def _make_repositories(self) -> None:
        """Put a link to a private repository in place of each `.git`. A coder's own is made once."""
        plan, layer, project = self.plan, self.layer, self.plan.project
        real = project.fetched - layer.fixed.keys() if self._worker else project.fetched
        private = {name for name, own in project.repositories.items() if own and f"{name}/.git" not in real}
        for folder in sorted(private):
            is_coders = plan.worktree is not None and not folder
            is_shown = within(folder, layer.ignored) or (folder in project.tracked and layer.target.get(folder))
            if plan.worktree and folder and (not is_shown or folder in layer.removed):
                continue
            if self._stamps.get(folder) == (stamp := is_coders or stamp_of(project.top / folder)):
                continue
            key, name = str(list(self._stamps | {folder: None}).index(folder)), os.path.join(folder, ".git")
            git = plan.worktree.git if plan.worktree and is_coders else Git(project.top / folder)
            staging = layer.folder / "staging" / key, self.inside("staging") / key
            for stale in (new := layer.folder / "git/new", layer.folder / "git/old", staging[0]):
                await delete(stale)
            try:
                if await project.has_private_history(folder):
                    raise Problem("its history holds a secrets file")
                # With a writable index, `git checkout` would change the user's files and only then fail.
                await make_private(git, project.home, new, self.inside("git") / key, None if plan.record else staging)
            except (Problem, ValueError) as error:
                self._shortfalls.append(
                    f"No git: {project.top / name} cannot be read ({one_line(explain(error), 200)})."
                )
                layer.fixed[name] = None
            else:
                with suppress(FileNotFoundError):
                    new.with_name(key).rename(new.with_name("old"))
                new.rename(new.with_name(key))
                if not (link := layer.folder / f"link-{key}").is_symlink():
                    link.symlink_to(self.inside("git") / key)
                self._index = state_of(staging[0] / "index") if is_coders else self._index
                layer.fixed[name] = link
            self._stamps[folder] = stamp
        for folder in self._stamps.keys() - private:
            self._stamps[folder] = None
            layer.fixed.pop(os.path.join(folder, ".git"), None)


@asynccontextmanager
async def open_sandbox(plan: Plan) -> AsyncIterator[Sandbox]:
    """When the block is left, its programs have ended and their writes have landed."""
    project = plan.project
    async with open_scratch(project.home) as folder, open_nursery() as nursery:
        for name in ("git", "staging"):
            (folder / name).mkdir()
        layer = Layer(folder, project, plan.worktree, dict(plan.fixed), not can_mount() or plan.network is None)
        text, rules = users_settings(await Git(project.top).settings())
        machine = Machine(
            folder, project.top, project.home, plan.workspace.added, {user_folder() / ".gitconfig": text}, rules
        )
        root = None if plan.worktree else plan.workspace.root
        lander = Lander(layer, root, plan.record, plan.hooks) if plan.lands else None
        sandbox = Sandbox(plan, layer, machine, lander, Resources(nursery))
        if lander:
            nursery.start_soon(sandbox.follow)
        project.uppers.update([layer.written] if lander and root else ())
        try:
            yield sandbox
        finally:
            project.uppers.discard(layer.written)
            await sandbox.settle(closing=True)
            nursery.cancel_scope.cancel()
