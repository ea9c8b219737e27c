"""Commits and pushes. They run the user's own git, so hooks and signing apply."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve, frozen

from ivralo.actors.events import Kind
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
from ivralo.runtime.environment import GITHUB_KEYS
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.git.git import Git
from ivralo.runtime.text import count

if TYPE_CHECKING:
    from ivralo.runtime.git.commits import Commit, Push


_SECONDS = 600
_AGENT_KINDS = frozenset[Kind]({"main", "member"})


@frozen
class GitCommit(Tool):
    """Commit these paths; with none, what is staged."""

    name = "git_commit"
    grants = frozenset({"git.commit"})
    effect = Effect.GIT
    agent_kinds = _AGENT_KINDS

    message: str
    paths: tuple[str, ...] = ()

    def subject(self) -> str:
        return self.message.strip().partition("\n")[0]

    def named_paths(self) -> tuple[str, ...]:
        return self.paths

    async def prepare(self, context: Context) -> Plan:
        from ivralo.runtime.worker.process import check_argument

        if not self.message.strip():
            raise Problem("message is empty: say what the commit does")
        check_argument(self.message)
        plan, warnings = await self._plan(context)
        quoted = "".join(f"    {line}\n" for line in self.message.strip().splitlines())
        intent = Intent(f"{quoted}\n{plan.shown}", "diff", warnings=warnings, always_asks=bool(warnings))
        return Plan(partial(self._commit, context, plan, warnings), intent)

    async def _commit(self, context: Context, plan: Commit, warnings: tuple[str, ...]) -> Outcome:
        from ivralo.runtime.git.trees import joined

        require_same((plan, warnings), await self._plan(context), "the repository")
        git = Git(plan.top, origin=context.checkout.workspace, filters=False)
        program = [*plan.program, "--cleanup=whitespace", "-m", self.message, "--"]
        new, committed = joined(plan.untracked), False
        try:
            if new:
                await git.run("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=new)
            outcome = await context.programs.run([*program, *(f":(literal){path}" for path in plan.paths)], _SECONDS)
            committed = not outcome.failed
        finally:
            if new and not committed:
                with trio.move_on_after(5, shield=True):
                    await git.run("update-index", "--force-remove", "-z", "--stdin", stdin=new, check=False)
        if outcome.failed:
            return outcome
        commit = (await git.run("rev-parse", "--short", "HEAD")).line
        return evolve(outcome, summary=f"{commit}, {count(plan.files, 'file')}")

    async def _plan(self, context: Context) -> tuple[Commit, tuple[str, ...]]:
        from ivralo.actors.policy.provenance import check_git
        from ivralo.runtime.git.commits import plan_commit

        plan = await plan_commit(context.checkout, self._paths(context))
        markers = [f"It holds conflict markers, in {', '.join(plan.conflicted)}."] if plan.conflicted else []
        return (plan, (*markers, *await check_git(context, "commit")))

    def _paths(self, context: Context) -> list[str]:
        checkout, names = context.checkout, []
        for path in self.paths:
            # A link is committed as a link, so the last part is not resolved.
            named = Path(os.path.normpath(checkout.root / path))
            place = named if named == checkout.root else checkout.resolve(str(named.parent)) / named.name
            if not path or not checkout.holds(place):
                raise Refusal(f"{path!r:.200} is not in the checkout; only files there can be committed")
            names.append(checkout.name(place))
        return names


@frozen
class GitPush(Tool):
    """Push a branch. It never forces."""

    name = "git_push"
    grants = frozenset({"git.push"})
    effect = Effect.GIT
    agent_kinds = _AGENT_KINDS

    remote: str = ""
    branch: str = argument("by default the current one", "")

    def subject(self) -> str:
        return f"{self.remote} {self.branch}".strip()

    async def prepare(self, context: Context) -> Plan:
        plan, warnings = await self._plan(context)
        intent = Intent(plan.shown, warnings=warnings, always_asks=bool(warnings))
        return Plan(partial(self._push, context, plan, warnings), intent)

    async def _push(self, context: Context, plan: Push, warnings: tuple[str, ...]) -> Outcome:
        from ivralo.runtime.git.commits import without_logins

        require_same((plan, warnings), await self._plan(context), "the repository")
        ref = f"refs/heads/{plan.branch}"
        # The user's credential helper may need these.
        keys = {name: os.environ[name] for name in GITHUB_KEYS if name in os.environ}
        outcome = await context.programs.run([*plan.program, "--", plan.remote, f"{ref}:{ref}"], _SECONDS, extra=keys)
        summary = outcome.summary if outcome.failed else f"pushed {plan.branch} to {plan.remote}"
        return Outcome(without_logins(outcome.text), summary, outcome.failed)

    async def _plan(self, context: Context) -> tuple[Push, tuple[str, ...]]:
        from ivralo.actors.policy.provenance import check_git
        from ivralo.runtime.git.commits import plan_push

        plan = await plan_push(context.checkout, self.remote, self.branch)
        return (plan, tuple(await check_git(context, "push", plan.addresses)))
