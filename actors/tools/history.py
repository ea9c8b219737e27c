"""Looking into the repository."""

import re
from functools import partial
from pathlib import Path
from typing import Literal

from attrs import frozen

from ivralo.actors.tools.base import (
    Context,
    Effect,
    Intent,
    Outcome,
    Plan,
    Tool,
    argument,
    require_same,
)
from ivralo.actors.tools.places import LINK
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.git.history import History, open_history
from ivralo.runtime.git.repository import foreign_place
from ivralo.runtime.models.messages import ToolHint


@frozen
class GitInspect(Tool):
    """Look at git. log lists recent commits and their changes, show gives one commit, diff uncommitted changes."""

    name = "git_inspect"
    hint = ToolHint("history", 'To find which commit changed or broke something: git_inspect {"view": "log"}')
    grants = frozenset({"code.read"})
    effect = Effect.READ
    evidence = "view"
    shows = "git commit"

    view: Literal["status", "diff", "log", "show", "blame"]
    ref: str = argument("a commit or branch", "")
    path: str = ""
    search: str = argument("for log: only commits that add or remove this text (-S)", "", full_only=True)
    lines: str = argument("for blame, such as 10-40", "", full_only=True)

    def subject(self) -> str:
        return " ".join(filter(None, (self.view, self.ref, self.path, self.search and f"-S {self.search}", self.lines)))

    def named_paths(self) -> tuple[str, ...]:
        return (path,) if (path := self._parts()[1]) else ()

    async def prepare(self, context: Context) -> Plan:
        if (self.search and self.view != "log") or (self.lines and self.view != "blame"):
            raise Problem("search goes with view=log, and lines with view=blame")
        place = self._place(context)
        return Plan(partial(self._inspect, context, place), Intent(private=await self._why_private(context, place)))

    async def _why_private(self, context: Context, place: Path) -> str:
        if foreign := await foreign_place(context.checkout.workspace):
            return f"this repository's .git leads to {foreign}, which is outside the checkout"
        # An old commit or a stash may hold a secrets file that is untracked now, or gone.
        if await History(context.checkout, (), context.max_chars).is_secret(place, self._parts()[0]):
            return f"{context.checkout.name(place)} is an untracked secrets file"
        return ""

    async def _inspect(self, context: Context, place: Path) -> Outcome:
        require_same(place, self._place(context), LINK)
        history = await open_history(context.checkout, context.checkout.name(place), context.max_chars)
        ref, _, lines = self._parts()
        match self.view:
            case "status":
                shown = await history.status()
            case "diff":
                shown = await history.diff(ref)
            case "log":
                shown = await history.log(ref, self.search)
            case "show":
                shown = await (history.file(ref) if ":" in self.ref else history.show(ref))
            case "blame":
                shown = await history.blame(ref, *_span(lines))
        # The other views take any path as a filter, and name in their text the files that they do show.
        one_file = self.view == "blame" or (self.view == "show" and ":" in self.ref)
        return Outcome(shown.text, shown.summary, files=self.named_paths() * one_file, own_lines=shown.own_lines)

    def _parts(self) -> tuple[str, str, str]:
        """The revision, path and lines, also from the forms `COMMIT:PATH` and `PATH:LINES`."""
        ref, _, path = self.ref.strip().partition(":")
        path = path or self.path
        if self.view == "blame" and (numbered := re.fullmatch(r"(.+):([0-9][0-9,-]*)", path)):
            return ref, numbered[1], numbered[2]
        return ref, path, self.lines

    def _place(self, context: Context) -> Path:
        _, path, _ = self._parts()
        place = context.checkout.resolve(path)
        if not context.checkout.holds(place):
            raise Refusal(f"{path} is outside the checkout, and git_inspect sees only what is inside")
        return place


def _span(lines: str) -> tuple[int, int | None]:
    if not (found := re.fullmatch(r"(\d{1,9})?\s*(?:[-,:]\s*(\d{1,9})?)?", lines.strip(), re.ASCII)):
        raise Problem("lines must be a first line and a last, such as 10-40")
    first = max(int(found[1] or 1), 1)
    return first, max(first, int(found[2])) if found[2] else None
