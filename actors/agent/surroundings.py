"""What the full system prompt says of the place and time. It is found once for a session, and stored with it."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import trio
from attrs import Factory, define, evolve

from ivralo.actors.events import Event, Oriented
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.programs import repository_top, shell_program
from ivralo.runtime.text import encodable, one_line

STATUS_SECONDS = 1
MOST_CHANGES = 12


@define(eq=False)
class Surroundings:
    _session: str
    _checkout: Checkout
    _emit: Callable[[Event], None]
    facts: Oriented | None = None
    _found: Oriented | None = None
    _looked: trio.Event = Factory(trio.Event)

    async def look(self) -> None:
        """For the background of a session's opening."""
        date, branch, changes = time.strftime("%Y-%m-%d"), "", None
        if repository_top(self._checkout.root):
            with trio.move_on_after(STATUS_SECONDS), suppress(Problem, OSError, ValueError):
                git = evolve(self._checkout.git, filters=False)
                options = ("-sb", "--no-ahead-behind", "--ignore-submodules=all", "--untracked-files=normal")
                listed = await git.run("status", *options, "--", ".", limit=1 << 16)
                heading, *rows = listed.data.decode(errors="replace").splitlines()
                branch = one_line(heading.removeprefix("## ").partition("...")[0], 80)
                changes = [one_line(row, 80) for row in rows[:MOST_CHANGES]] + ["and more"] * bool(rows[MOST_CHANGES:])
        self._found = Oriented(self._session, date, branch, None if changes is None else tuple(changes))
        self._looked.set()

    async def ready(self) -> None:
        if self.facts is None:
            await self._looked.wait()
        if self.facts is None and self._found:
            self.facts = self._found
            self._emit(self.facts)

    async def news(self) -> str:
        """For a resumed session, whose prompt stays as it was."""
        if self.facts:
            await self._looked.wait()
            if (now := self._found) and (now.date, now.branch) != (self.facts.date, self.facts.branch):
                return f"It is now {now.date}." + f" The branch is {now.branch}." * bool(now.branch)
        return ""

    @cached_property
    def _shell(self) -> str:
        return os.path.basename(shell_program("", self._checkout.root)[0])

    def describe(self, in_workspace: bool) -> str:
        assert self.facts
        facts = self.facts
        text = f"Date: {facts.date}. Platform: {sys.platform}. Shell: {self._shell}."
        if in_workspace and facts.changes is not None:
            text += f" When the session began, the branch was {facts.branch} and the status: "
            text += "; ".join(facts.changes) or "clean"
        return encodable(text)
