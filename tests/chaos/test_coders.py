"""Coders, reviews, checks and attempts in random orders, with one stream and one worker for them all."""

import os

import pytest
import trio

from tests.chaos.test_invariants import STEPS, Chaos, Driver, counter, pick, run_chaos
from tests.support.coding import worktrees
from tests.support.repository import git
from tests.support.scripted import call, open_instance

PATIENCE = 60


class CodersDriver(Driver):
    async def progress(self):
        """Wait until the model or the user is wanted, or nobody works. If that never comes, it is a deadlock."""
        with trio.move_on_after(PATIENCE):
            while self.auditor.working and not (self.provider.pending or self.session.questions()):
                await trio.sleep(0.01)
            return
        raise AssertionError(f"a deadlock of {[self.auditor.runs[run].label for run in self.auditor.working]}")

    async def reply(self, a, b, acts):
        await self.progress()
        await super().reply(a, b, acts)

    async def dialog(self, a, b, acts):
        if question := pick(self.session.questions(), a):
            key = pick(["y", "y", *question.keys], b)
            self.session.answer(question.id, key, f"note <{next(counter)}>", question.files[:1])

    async def end(self):
        while len(self.auditor.runs) % 3 and self.auditor.working:  # Mostly, all is left to finish by itself.
            await self.progress()
            for question in self.session.questions():
                self.session.answer(question.id, "y")
            for pending in list(self.provider.pending):
                await self.provider.reply(pending, [])
        await super().end()
        self.totals.update(self.auditor.seen)
        home = self.session.world.home
        assert set(map(str, worktrees(home))) <= self.auditor.kept, "a worktree is in no report"
        assert not list(home.glob("pending/*"))
        for path in worktrees(home):
            git(self.workspace, "worktree", "remove", "--force", path)
        assert len(git(self.workspace, "worktree", "list").splitlines()) == 1

    def calls(self, request, acts):
        if (
            "run_instance" not in [tool.name for tool in request.tools]
            or "worktree of your own" in request.messages[0].text
        ):
            acts = [(act if number % 11 == 0 else "write", number) for act, number in acts[:1]]
        return super().calls(request, acts)

    def call(self, act, number, handle):
        text, wait = f"text <{next(counter)}>", number % 4 == 0
        check = f"setsid sleep {os.getpid()}.{next(counter)} & test -e new{number % 3}.txt -o {number % 5} -lt 3"
        more = {
            "coder": {"check": check * (number % 2), "base": pick(["head", "workspace"], number // 2)},
            "attempts": {"check": check, "attempts": 2},
            "follow": {"base": handle},
        }
        if act == "review":
            return open_instance(text, base=handle, wait=wait)
        if act == "write":
            return call("write_file", path=f"new{next(counter)}.txt", content=text)
        if act in more:
            return open_instance(text, "code-engineer", wait=wait, **more[act])
        return super().call(act, number, handle)


class CodersChaos(Chaos):
    driving = CodersDriver
    limits = {"max_depth": 2, "max_instances": 4, "max_streams": 1, "max_workers": 1}  # noqa: RUF012
    moves = {"reply": 12, "answer": 12, "dialog": 8, "tell": 1, "esc": 1, "stop": 1}  # noqa: RUF012
    acts = ("coder", "coder", "attempts", "review", "review", "review", "follow", "collect", "close")


@pytest.mark.timeout(max(600, STEPS // 5))
def test_the_rules_hold_for_coders_under_chaos(workspace, home, monkeypatch):
    totals = run_chaos(CodersChaos, workspace, home, monkeypatch, STEPS // 8, examples=3, length=80)
    assert min(totals[kind] for kind in ("attempt", "Checked", "Submitted", "Landed")) > 0
