"""Commits and pushes. They run the user's own git, so hooks and signing apply."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve, frozen

from ivralo.actors.events import Kind
from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool, argument
from ivralo.actors.tools.places import Showing
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.text import count

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent
    from ivralo.runtime.git.commits import Commit, Push

_SECONDS = 600
_AGENT_KINDS = frozenset[Kind]({"main", "member"})


@frozen
class GitCommit(Showing, Tool):
    """Commit these paths; with none, what is staged."""

    name = "git_commit"
    grants = frozenset({"git.commit"})
    effect = Effect.GIT
    agent_kinds = _AGENT_KINDS

    message: str
    paths: tuple[str, ...] = ()

    def subject(self) -> str:
        return self.message.strip().partition("\n")[0]

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.runtime.worker.process import check_argument

        if not self.message.strip():
            raise Problem("message is empty: say what the commit does")
        check_argument(self.message)
        plan, warnings = await self._plan(agent)
        quoted = "".join(f"    {line}\n" for line in self.message.strip().splitlines())
        return Intent(f"{quoted}\n{plan.shown}", "diff", warnings=warnings, always_asks=bool(warnings))

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.agent.programs import run_program
        from ivralo.runtime.git.git import Git
        from ivralo.runtime.git.trees import joined

        plan, _ = await self._plan(agent)
        git = Git(plan.top, origin=agent.checkout.workspace, filters=False)
        program = [*plan.program, "--cleanup=whitespace", "-m", self.message, "--"]
        new, committed = joined(plan.untracked), False
        try:
            if new:
                await git.run("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=new)
            outcome = await run_program(agent, [*program, *(f":(literal){path}" for path in plan.paths)], _SECONDS)
            committed = not outcome.failed
        finally:
            if new and not committed:
                with trio.move_on_after(5, shield=True):
                    await git.run("update-index", "--force-remove", "-z", "--stdin", stdin=new, check=False)
        if outcome.failed:
            return outcome
        commit = (await git.run("rev-parse", "--short", "HEAD")).line
        return evolve(outcome, summary=f"{commit}, {count(plan.files, 'file')}")

    async def _plan(self, agent: Agent) -> tuple[Commit, tuple[str, ...]]:
        from ivralo.actors.policy.provenance import check_git
        from ivralo.runtime.git.commits import plan_commit

        plan = await plan_commit(agent.checkout, self._paths(agent))
        markers = [f"It holds conflict markers, in {', '.join(plan.conflicted)}."] if plan.conflicted else []
        return self.same_as_shown((plan, (*markers, *await check_git(agent, "commit"))))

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
class GitPush(Showing, Tool):
    """Push a branch. It never forces."""

    name = "git_push"
    grants = frozenset({"git.push"})
    effect = Effect.GIT
    agent_kinds = _AGENT_KINDS

    remote: str = ""
    branch: str = argument("by default the current one", "")

    def subject(self) -> str:
        return f"{self.remote} {self.branch}".strip()

    async def intent(self, agent: Agent) -> Intent:
        plan, warnings = await self._plan(agent)
        return Intent(plan.shown, warnings=warnings, always_asks=bool(warnings))

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.actors.agent.programs import run_program
        from ivralo.runtime.environment import GITHUB_KEYS
        from ivralo.runtime.git.commits import without_logins

        plan, _ = await self._plan(agent)
        ref = f"refs/heads/{plan.branch}"
        # The user's credential helper may need these.
        keys = {name: os.environ[name] for name in GITHUB_KEYS if name in os.environ}
        outcome = await run_program(agent, [*plan.program, "--", plan.remote, f"{ref}:{ref}"], _SECONDS, extra=keys)
        summary = outcome.summary if outcome.failed else f"pushed {plan.branch} to {plan.remote}"
        return Outcome(without_logins(outcome.text), summary, outcome.failed)

    async def _plan(self, agent: Agent) -> tuple[Push, tuple[str, ...]]:
        from ivralo.actors.policy.provenance import check_git
        from ivralo.runtime.git.commits import plan_push

        plan = await plan_push(agent.checkout, self.remote, self.branch)
        return self.same_as_shown((plan, tuple(await check_git(agent, "push", plan.addresses))))
