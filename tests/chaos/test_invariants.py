"""A real session under random orders of everything that a model, a provider and a user can do.

`IVRALO_TEST_STEPS=100000 pytest tests/chaos -s` runs it for longer.
"""

import itertools
import os
import queue
import threading
from collections import Counter
from random import Random

import pytest
import trio
import trio.testing
from hypothesis import HealthCheck, Phase, seed, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import ivralo
from ivralo.runtime.models.messages import Assistant
from tests.chaos.auditor import Auditor
from tests.chaos.provider import PRICES, Provider
from tests.support.scripted import call, open_instance

STEPS = int(os.environ.get("IVRALO_TEST_STEPS", 3000))
LIMITS = {"max_depth": 3, "max_instances": 6, "max_streams": 3, "max_workers": 2, "max_steps": 6}
SPECIALISTS = ["incident-investigator"] * 8 + ["librarian", "librarian", "github-clerk", "code-engineer"]
ACTS = ["open"] * 6 + ["tell", "collect"] * 2 + ["close", "any", "read", "write", "daemon", "delegate", "colleague"]
MOVES = {"reply": 24, "answer": 7, "type": 4, "fault": 3, "tell": 3, "dialog": 4, "esc": 1, "stop": 1, "wait": 1}
picks = st.integers(0, 255)
counter = itertools.count(1)


def pick(choices, number):
    return choices[number % len(choices)] if choices else None


class Driver:
    """Lives in the Trio thread."""

    def __init__(self, workspace, nursery, clock, provider, totals):
        self.workspace, self.nursery, self.clock, self.provider, self.totals = (
            workspace,
            nursery,
            clock,
            provider,
            totals,
        )
        self.turning = False

    async def hold_session(self, task_status):
        async with ivralo.open_session(self.workspace, attended=True) as self.session:
            self.auditor, self.leave, self.left = Auditor(self.session, self.provider), trio.Event(), trio.Event()
            with self.session.listen(self.auditor):
                async with trio.open_nursery() as self.turns:
                    task_status.started()
                    await self.leave.wait()
                    self.session.interrupt()
                self.summary = await self.session.end()
        self.left.set()

    async def end(self):
        self.leave.set()
        await self.left.wait()
        await self.settle()
        self.auditor.check_ended(self.summary)
        assert self.provider.connections == 0, "a socket outlived the session"
        self.totals.update(who.kind for who in self.auditor.runs.values())

    async def new(self):
        await self.end()
        await self.nursery.start(self.hold_session)

    async def settle(self):
        await trio.testing.wait_all_threads_completed()
        await trio.testing.wait_all_tasks_blocked()
        if self.auditor.faults:
            raise self.auditor.faults[0]

    async def step(self, move, a, b, acts, ticks):
        """Only `ticks` of the scheduler pass before the next step, so that they race. None waits for rest."""
        await getattr(self, move)(a, b, acts)
        self.totals["steps"] += 1
        if ticks is None:
            await self.settle()
            self.auditor.check_at_rest()
        for _ in range(ticks or 0):
            await trio.lowlevel.checkpoint()

    async def type(self, a, b, acts):
        async def turn():
            await self.session.turn(text)
            self.turning = False

        text = f"typed <{next(counter)}>"
        if self.turning:
            self.session.steer(text)
        else:
            self.turning = True
            self.turns.start_soon(turn)

    async def reply(self, a, b, acts):
        if not (pending := pick(self.provider.pending, a)):
            return await (self.dialog if self.session.questions() else self.type)(a, b, acts)
        await self.provider.reply(pending, self.calls(pending.request, acts))

    async def answer(self, a, b, acts):
        await self.reply(a, b, [])

    async def fault(self, a, b, acts):
        if pending := pick(self.provider.pending, a):
            match pick(["stall", "stall", "drop", 400, 401, 429, 503], b):
                case "stall":
                    await self.provider.stall(pending)
                case "drop":
                    await self.provider.drop(pending, self.calls(pending.request, acts))
                    await self.wait(0, 0, [])
                case status:
                    await self.provider.refuse(pending, status)
                    await self.wait(0, 0, []) if b % 3 else None

    async def tell(self, a, b, acts):
        if run := pick(list(self.auditor.runs)[-5:], a):
            self.auditor.accepted.add(text := f"told <{next(counter)}>")
            if not self.session.tell_run(run, text):
                self.auditor.accepted.remove(text)

    async def dialog(self, a, b, acts):
        if question := pick(self.session.questions(), a):
            self.session.answer(question.id, pick(["y", *question.keys], b))

    async def esc(self, a, b, acts):
        self.session.interrupt()
        if b % 2:
            self.turns.start_soon(self.session.stop, "all")

    async def stop(self, a, b, acts):
        if instance := pick(self.session.instances(), a):
            await self.session.stop(instance.handle)
            assert instance.run not in self.auditor.working

    async def wait(self, a, b, acts):
        await self.settle()
        self.clock.jump(pick([5, 31, 700], a))

    def calls(self, request, acts):
        """A model that uses whatever handles it has seen, and sometimes others."""
        own = sum(one.name == "run_instance" for m in request.messages if isinstance(m, Assistant) for one in m.calls)
        handles = [one.handle for one in self.session.instances()][-own - 2 :]
        return [self.call(act, number, pick(handles, number) or 1) for act, number in acts] if request.tools else []

    def call(self, act, number, handle):
        text, wait, specialist = f"text <{next(counter)}>", number % 5 < 2, pick(SPECIALISTS, number)
        return {
            "open": open_instance(text, specialist, wait=wait),
            "tell": call("tell_instance", handle=handle, text=text),
            "collect": call("instance_report", handle=handle, wait=not wait),
            "any": call("instance_report", handle="any", wait=not wait),
            "close": call("close_instance", handle=handle),
            "read": call("read_file", path="README.md"),
            "write": call("write_file", path=f"new{number % 3}.txt", content=text),
            "daemon": call("run_command", command=f"setsid sleep {os.getpid()}.{next(counter)} &", background=wait),
            "delegate": call("delegate", member=pick(["incident-investigator", "code-engineer"], number), task=text),
            "colleague": call("ask_member", member=specialist, question=text),
        }[act]


class Chaos(RuleBasedStateMachine):
    driving, limits, moves, acts = Driver, LIMITS, MOVES, ACTS

    def __init__(self, workspace, home, totals):
        super().__init__()
        self.workspace, self.home, self.totals = workspace, home, totals
        self.thread, self.numbers = None, itertools.count()

    @initialize(order=picks)
    def begin(self, order):
        started, self.crashes = queue.Queue(), []

        def run():
            trio._core._run._r.seed(order)
            try:
                trio.run(self.main, clock := trio.testing.MockClock(rate=1), started, clock=clock)
            except BaseException as crash:
                self.crashes.append(crash)
                started.put(None)

        self.thread = threading.Thread(target=run, daemon=True)
        self.thread.start()
        self.token = started.get()

    async def main(self, clock, started):
        provider = Provider()
        async with trio.open_nursery() as self.nursery:
            (listener,) = await self.nursery.start(
                lambda task_status: trio.serve_tcp(provider.serve, 0, host="127.0.0.1", task_status=task_status)
            )
            config = f'model = "chat:any"\nbase_url = "http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"\n'
            config += '[prices."chat:any"]\n' + "".join(f"{key} = {n}\n" for key, n in PRICES.items()) + "[limits]\n"
            (self.home / "config.toml").write_text(config + "".join(f"{key} = {n}\n" for key, n in self.limits.items()))
            self.driver = self.driving(self.workspace, self.nursery, clock, provider, self.totals)
            await self.nursery.start(self.driver.hold_session)
            started.put(trio.lowlevel.current_trio_token())

    def in_trio(self, function, *arguments):
        async def bounded():
            with trio.fail_after(800):  # Past the longest jump of the clock.
                await function(*arguments)

        try:
            trio.from_thread.run(bounded, trio_token=self.token)
        finally:
            assert not self.crashes

    @rule(
        moves=st.integers(0, 2**64),
        ticks=st.sampled_from([None] * 6 + [0, 1, 2, 3, 5, 8]),
    )
    def step(self, moves, ticks):
        """Hypothesis favours small values, which would leave the tree shallow; so a move is spread from one number."""
        random = Random(f"{moves} {next(self.numbers)}")
        if random.random() < 0.01:
            return self.in_trio(self.driver.new)
        (move,) = random.choices(list(self.moves), list(self.moves.values()))
        acts = [(random.choice(self.acts), random.randrange(240)) for _ in range(random.randint(1, 3))]
        self.in_trio(self.driver.step, move, random.randrange(240), random.randrange(240), acts, ticks)

    def teardown(self):
        if self.thread:
            try:
                self.in_trio(self.driver.end)
            finally:
                if not self.crashes:
                    self.token.run_sync_soon(self.nursery.cancel_scope.cancel)
                self.thread.join(60)


def run_chaos(machine, workspace, home, monkeypatch, steps, examples=10, length=150):
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    totals = Counter()
    options = settings(
        max_examples=examples,
        stateful_step_count=length,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for batch in itertools.takewhile(lambda _: totals["steps"] < steps, itertools.count()):
        run_state_machine_as_test(seed(batch)(lambda: machine(workspace, home, totals)), settings=options)
    print(dict(totals))
    return totals


@pytest.mark.timeout(max(600, STEPS // 5))
def test_the_rules_hold_under_chaos(workspace, home, monkeypatch):
    totals = run_chaos(Chaos, workspace, home, monkeypatch, STEPS)
    assert min(totals[kind] for kind in ("instance", "member", "colleague")) > 0
