"""Changing files."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve, frozen

from ivralo.actors.events import FileChange, FilesChanged
from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool, argument
from ivralo.actors.tools.places import Pinning, require_existing
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.tracking import is_secret
from ivralo.runtime.models.messages import ToolHint
from ivralo.runtime.text import cut

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent
    from ivralo.runtime.files.editing import Original

_ECHOED_DIFF = 1500


@frozen
class _Plan:
    place: Path
    original: Original | None
    known: bool
    """Whether the agent has seen the whole file as it is."""
    data: bytes
    diff: str
    shown: bool = False
    """Whether the user saw the diff and said yes to it."""


class _Editing(Pinning):
    grants = frozenset({"code.edit"})
    effect = Effect.EDIT
    path: str
    plan: _Plan

    def subject(self) -> str:
        return self.path

    async def changed(self, agent: Agent, place: Path, data: bytes | None, known: bool) -> bytes:
        """The file's new content, given its present one."""
        raise NotImplementedError

    async def intent(self, agent: Agent) -> Intent:
        plan = vars(self)["plan"] = await self._plan(agent)
        return Intent(plan.diff, "diff", on_yes=lambda: vars(self).update(plan=evolve(plan, shown=True)))

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.runtime.files.editing import load
        from ivralo.runtime.files.folder_lock import folder_lock

        plan = self.plan
        name = agent.checkout.name(self.pin(agent.checkout.writable(self.path)))
        with ExitStack() as held:
            await trio.to_thread.run_sync(held.enter_context, folder_lock(plan.place.parent, create=not plan.original))
            if await in_thread(load, plan.place, name) != plan.original:
                if plan.shown:
                    raise Refusal(
                        f"{name} changed while the call waited, so nothing was written. Read it and try again"
                    )
                # A standing approval covers any edit. Under the lock, no other ivralo can overtake this plan too.
                plan = await self._plan(agent)
            return await self._write(agent, plan)

    async def _write(self, agent: Agent, plan: _Plan) -> Outcome:
        from ivralo.runtime.files.editing import save
        from ivralo.runtime.files.reading import digest_of

        name = agent.checkout.name(plan.place)
        if not plan.diff:
            return Outcome(f"{name} already has that content, so nothing changed.", "unchanged")
        before, after = await trio.to_thread.run_sync(save, agent.world.snapshots, plan.place, plan.original, plan.data)
        agent.emit(FilesChanged(agent.run, (FileChange(name, before, after),), agent.in_workspace))
        if plan.known:
            agent.known_files[plan.place] = digest_of(plan.data)
        hunks = plan.diff.split("\n", 2)[-1]
        added, removed = (f"\n{hunks}".count(f"\n{sign}") for sign in "+-")
        # The model sees what a loose quote really did.
        echo = cut(f"Changed {name}:\n{hunks}", min(_ECHOED_DIFF, agent.max_chars), "read_file shows it.")
        return Outcome(echo if plan.original else f"Created {name}.", f"+{added} -{removed}", diff=plan.diff)

    async def _plan(self, agent: Agent) -> _Plan:
        from ivralo.runtime.files.editing import load
        from ivralo.runtime.files.reading import digest_of
        from ivralo.runtime.objects.diffs import unified_diff

        place = self.pin(agent.checkout.writable(self.path))
        name = agent.checkout.name(place)
        if self.path.endswith("/"):
            raise Problem(f"{self.path} names a folder: give the path of a file, and its folders are made as needed")
        original = await in_thread(load, place, name)
        present = original.data if original else None
        known = not present or agent.known_files.get(place) == digest_of(present)
        # A diff, or even the answer to whether a quote matches, would give its content away.
        if not known and await is_secret(agent.checkout, place):
            raise Refusal(f"{name} is an untracked secrets file: it can be changed only after read_file has shown it")
        data = await self.changed(agent, place, present, known)
        return _Plan(place, original, known, data, await in_thread(unified_diff, name, present, data))


@frozen
class EditFile(_Editing, Tool):
    """Replace one piece of text in a file."""

    name = "edit_file"
    hint = ToolHint(
        "edit", "To fix code: read_file first, then edit_file with the wrong line as old and the right line as new."
    )

    path: str
    old: str = argument("text copied from the file")
    new: str = argument("what to put in its place")

    async def changed(self, agent: Agent, place: Path, data: bytes | None, known: bool) -> bytes:
        from ivralo.runtime.files.editing import replaced

        if self.old:
            await require_existing(agent, place)
        elif data:
            raise Problem("`old` is empty. To add text, give a line next to it as `old`, and both as `new`")
        result = await in_thread(replaced, data or b"", self.old, self.new)
        if result == data:
            raise Problem("that would change nothing: `old` is the text as it is now, and `new` as it should be")
        return result


@frozen
class WriteFile(_Editing, Tool):
    """Create a file, or replace all of one that you have read."""

    name = "write_file"

    path: str
    content: str

    async def changed(self, agent: Agent, place: Path, data: bytes | None, known: bool) -> bytes:
        from ivralo.runtime.files.editing import replaced

        if not known:
            name = agent.checkout.name(place)
            raise Refusal(f"you have not read all of {name} as it now is. Call read_file first, or use edit_file")
        return await in_thread(replaced, data or b"", None, self.content)
