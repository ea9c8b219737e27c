"""Looking into the repository."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from attrs import frozen

from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool, argument
from ivralo.actors.tools.places import Pinning
from ivralo.runtime.errors import Refusal
from ivralo.runtime.models.messages import ToolHint

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent


@frozen
class GitInspect(Pinning, Tool):
    """Look at git. log lists recent commits and their changes, show gives one commit, diff uncommitted changes."""

    name = "git_inspect"
    hint = ToolHint("history", 'To find which commit changed or broke something: git_inspect {"view": "log"}')
    grants = frozenset({"code.read"})
    effect = Effect.READ

    view: Literal["status", "diff", "log", "show", "blame"]
    ref: str = argument("a commit or branch", "")
    path: str = ""

    def subject(self) -> str:
        return " ".join(filter(None, (self.view, self.ref, self.path)))

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.runtime.git.git_directory import foreign_place
        from ivralo.runtime.git.history import History

        place = self._place(agent)
        if foreign := await foreign_place(agent.checkout.workspace):
            return Intent(private=f"this repository's .git leads to {foreign}, which is outside the checkout")
        # An old commit or a stash may hold a secrets file that is untracked now, or gone.
        if await History(agent.checkout, (), agent.max_chars).is_secret(place, self._parts()[0]):
            return Intent(private=f"{agent.checkout.name(place)} is an untracked secrets file")
        return Intent()

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.runtime.git.history import open_history

        history = await open_history(agent.checkout, agent.checkout.name(self._place(agent)), agent.max_chars)
        ref, _, line = self._parts()
        match self.view:
            case "status":
                shown = await history.status()
            case "diff":
                shown = await history.diff(ref)
            case "log":
                shown = await history.log(ref)
            case "show":
                shown = await (history.file(ref) if ":" in self.ref else history.show(ref))
            case "blame":
                shown = await history.blame(ref, line)
        return Outcome(shown.text, shown.summary)

    def _parts(self) -> tuple[str, str, int]:
        """The revision, path and first line, from the forms `COMMIT:PATH` and `PATH:LINE`."""
        ref, _, path = self.ref.strip().partition(":")
        path = path or self.path
        if self.view == "blame" and (numbered := re.fullmatch(r"(.+):([0-9]{1,9})", path)):
            return ref, numbered[1], max(int(numbered[2]), 1)
        return ref, path, 1

    def _place(self, agent: Agent) -> Path:
        _, path, _ = self._parts()
        place = self.pin(agent.checkout.resolve(path))
        if not agent.checkout.holds(place):
            raise Refusal(f"{path} is outside the checkout, and git_inspect sees only what is inside")
        return place
