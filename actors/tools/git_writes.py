"""Commits and pushes. They run the user's own git, so hooks and signing apply."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import trio
from attrs import evolve, frozen

from ivralo.actors.events import Kind
from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool, argument
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.text import count

if TYPE_CHECKING:
    from ivralo.actors.agent import Agent

T = TypeVar("T")

_SECONDS = 600
_CARRIERS = frozenset[Kind]({"main", "member"})


class _Shown:
    def same_as_shown(self, plan: T) -> T:
        """The first plan goes to the dialog, and only that one may be carried out."""
        if vars(self).setdefault("shown", plan) != plan:
            raise Refusal("the repository changed while the call waited. Make the call again")
        return plan


@frozen
class GitCommit(_Shown, Tool):
    """Commit these paths; with none, what is staged."""

    name = "git_commit"
    grants = frozenset({"git.commit"})
    effect = Effect.GIT
    carriers = _CARRIERS

    message: str
    paths: tuple[str, ...] = ()

    def subject(self) -> str:
        return self.message.strip().partition("\n")[0]

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.runtime.checkout.publishing import plan_commit
        from ivralo.runtime.worker.process import check_argument

        if not self.message.strip():
            raise Problem("message is empty: say what the commit does")
        check_argument(self.message)
        plan = self.same_as_shown(await plan_commit(agent.checkout, self._paths(agent)))
        quoted = "".join(f"    {line}\n" for line in self.message.strip().splitlines())
        return Intent(f"{quoted}\n{plan.shown}", "diff")

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.commands import run_program
        from ivralo.runtime.checkout.publishing import plan_commit
        from ivralo.runtime.checkout.trees import joined

        git, paths = agent.checkout.git, self._paths(agent)
        plan = self.same_as_shown(await plan_commit(agent.checkout, paths))
        program = ["git", "commit", "--cleanup=whitespace", "-m", self.message, "--"]
        new, committed = joined(plan.untracked), False
        try:
            if new:
                await git.run("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=new)
            outcome = await run_program(agent, [*program, *(f":(literal){path}" for path in paths)], _SECONDS)
            committed = not outcome.failed
        finally:
            if new and not committed:
                with trio.move_on_after(5, shield=True):
                    await git.run(
                        "reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=new, check=False
                    )
        if outcome.failed:
            return outcome
        commit = (await git.run("rev-parse", "--short", "HEAD")).line
        return evolve(outcome, summary=f"{commit}, {count(plan.files, 'file')}")

    def _paths(self, agent: Agent) -> list[str]:
        checkout, names = agent.checkout, []
        for path in self.paths:
            # A link is committed as a link, so the last part is not resolved.
            named = Path(os.path.normpath(checkout.root / path))
            place = named if named == checkout.root else checkout.resolve(str(named.parent)) / named.name
            if not path or not checkout.holds(place):
                raise Refusal(f"{path!r:.200} is not in the checkout; only files there can be committed")
            names.append(checkout.name(place))
        return names


@frozen
class GitPush(_Shown, Tool):
    """Push a branch. It never forces."""

    name = "git_push"
    grants = frozenset({"git.push"})
    effect = Effect.GIT
    carriers = _CARRIERS

    remote: str = ""
    branch: str = argument("by default the current one", "")

    def subject(self) -> str:
        return f"{self.remote} {self.branch}".strip()

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.runtime.checkout.publishing import plan_push

        return Intent(self.same_as_shown(await plan_push(agent.checkout.git, self.remote, self.branch)).shown)

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.commands import run_program
        from ivralo.runtime.checkout.publishing import plan_push, without_logins
        from ivralo.runtime.worker.environment import GITHUB_KEYS

        plan = self.same_as_shown(await plan_push(agent.checkout.git, self.remote, self.branch))
        ref = f"refs/heads/{plan.branch}"
        # The user's credential helper may need these.
        keys = {name: os.environ[name] for name in GITHUB_KEYS if name in os.environ}
        outcome = await run_program(agent, ["git", "push", "--", plan.remote, f"{ref}:{ref}"], _SECONDS, extra=keys)
        summary = outcome.summary if outcome.failed else f"pushed {plan.branch} to {plan.remote}"
        return Outcome(without_logins(outcome.text), summary, outcome.failed)
