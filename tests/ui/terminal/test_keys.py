"""Where each key goes while a question is open: real bytes through the real screen, on a clock that the test moves."""

import asyncio
import os
import random
import time
from types import SimpleNamespace

import pytest
from prompt_toolkit.application.current import set_app
from prompt_toolkit.input import DummyInput
from prompt_toolkit.input.vt100_parser import Vt100Parser

from ivralo.actors import events as e
from ivralo.ui.terminal.output import TerminalOutput
from ivralo.ui.terminal.post import Post
from ivralo.ui.terminal.screen import Screen
from ivralo.ui.terminal.slash import COMMANDS
from tests.support.terminal import CTRL_C, CTRL_O, CTRL_R, CTRL_T, CTRL_U, ENTER, ESC, PAGE_DOWN, TAB, UP

KEYS = {"y": "yes", "n": "no", "a": "always", "w": "in this worktree"}
BACKSPACE, DELETE, LEFT = "\x7f", "\x1b[3~", "\x1b[D"
ORDERS = ("answer", "send", "command", "interrupt", "stop", "tell", "read")


class Desk:
    def __init__(self, screen, loop):
        self.screen, self.view, self.now, self.orders = screen, screen.view, 1000.0, []
        self._loop = loop

    @property
    def draft(self):
        return self.view.prompt.buffer.text

    @property
    def shown(self):
        return "\n".join("".join(text for _, text in line) for line in self.screen._frame.above)

    def ask(self, *numbers):
        for number in numbers:
            detail = "\n".join(f"row {row}" for row in range(30))
            self.view.apply(e.Asked("main", e.Question(number, "send", "agent", "", "Send", detail, "text", KEYS)))
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        self.write("")

    def write(self, text):
        """All of it in one read, as from a program, and then a frame."""

        async def step():
            app = self.screen._app
            with set_app(app):
                Vt100Parser(app.key_processor.feed).feed_and_flush(text)
                app.key_processor.process_keys()
                await self._settle(app)
                self.screen._before(app)

        self._loop.run_until_complete(step())

    def type(self, text, gap=0.12):
        for key in text:
            self.write(key)
            self.wait(gap)

    async def _settle(self, app):
        """Let a lone Esc time out, and the history load."""
        self.view.prompt.buffer.load_history_if_not_yet_loaded()
        for _ in range(3):
            await asyncio.sleep(0)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    def order(name):
        return lambda *arguments: desk.orders.append(arguments[:3] if name == "answer" else (name, *arguments))

    driver = SimpleNamespace(**{name: order(name) for name in ORDERS})
    with open(os.devnull, "w") as nowhere, asyncio.Runner() as runner:
        screen = Screen(
            DummyInput(), TerminalOutput(nowhere), tmp_path / "history", Post(), lambda call: call(driver), COMMANDS
        )
        screen._app.timeoutlen = 0
        desk = Desk(screen, runner.get_loop())
        monkeypatch.setattr(time, "monotonic", lambda: desk.now)
        desk.view.begin("main", [], e.Cost())
        yield desk


def with_an_instance(desk):
    desk.view.apply(e.RunStarted("one", "instance", "reader", "Reader instance 1", "main", 1))
    desk.view.apply(e.TaskStarted("one", "dig", "call"))


@pytest.mark.parametrize("keys", ["y", "a", "w", "y\r", "yy"])
def test_an_answer_given_at_once_counts(desk, keys):
    desk.write("go\r")
    desk.ask(1)
    desk.write(keys)
    desk.wait(0.5)
    assert desk.orders == [("send", "go"), (1, keys[0], "")] and desk.draft == ""


@pytest.mark.parametrize("writes", [["nwrong file\r"], ["n", "wrong file\r"], "nwrong file\r"])
def test_no_with_its_reason_given_at_once(desk, writes):
    desk.write("go\r")
    desk.ask(1)
    desk.type(writes, 0.01)
    assert desk.orders[1:] == [(1, "n", "wrong file")] and desk.draft == ""


def test_a_queue_is_answered_in_quick_succession(desk):
    desk.ask(1, 2, 3, 4)
    desk.wait(1)
    for keys, seconds in (("y", 0.25), ("n\r", 0), ("y", 0.25), ("w", 0.25)):
        desk.write(keys)
        desk.wait(seconds)
    assert desk.orders == [(1, "y", ""), (2, "n", ""), (3, "y", ""), (4, "w", "")] and desk.draft == ""


@pytest.mark.parametrize("waited", [0, 5])
@pytest.mark.parametrize("text", ["wait", "a test too", "yesterday's", "a/b.py"])
def test_a_word_goes_to_the_prompt(desk, text, waited):
    desk.ask(1)
    desk.wait(waited)
    desk.type(text)
    desk.wait(5)
    assert (desk.draft, desk.orders) == (text, [])


def test_a_slow_typist_who_has_not_noticed_the_question_approves_nothing(desk):
    desk.ask(1)
    desk.type("wait", 0.4)
    desk.type(BACKSPACE * 4 + "now", 0.4)
    assert (desk.draft, desk.orders) == ("now", [])


def test_a_stalled_screen_does_not_take_a_word_for_an_answer(desk):
    desk.ask(1)
    desk.write("w")
    desk.now += 2
    desk.write("ait a bit")
    assert (desk.draft, desk.orders) == ("wait a bit", [])


def test_backspace_takes_a_held_key_back(desk):
    desk.ask(1)
    desk.type("w" + BACKSPACE)
    desk.wait(5)
    assert (desk.draft, desk.orders) == ("", [])


@pytest.mark.parametrize(("keys", "answer"), [("y", (1, "y", "")), ("n\r", (1, "n", ""))])
def test_an_answer_right_after_clearing_the_prompt_counts(desk, keys, answer):
    desk.type("draft" + BACKSPACE * 4)
    desk.ask(1)
    desk.type(BACKSPACE + keys)
    desk.wait(1)
    assert (desk.draft, desk.orders) == ("", [answer])


@pytest.mark.parametrize("delay", [0.2, 0.5, 0.66])
def test_a_key_that_is_held_down_answers_one_question(desk, delay):
    desk.ask(1, 2, 3)
    desk.wait(1)
    desk.write("y")
    desk.wait(min(delay, 0.25))
    desk.wait(max(0, delay - 0.25))
    desk.type("y" * 60, 0.03)
    desk.wait(5)
    assert (desk.draft, desk.orders) == ("", [(1, "y", "")])


@pytest.mark.parametrize("before", [True, False])
def test_a_key_for_a_withdrawn_question_never_answers_the_next(desk, before):
    desk.ask(1, 2)
    desk.wait(5)
    desk.write("y" * before)
    desk.view.apply(e.Settled("main", 1, None))
    desk.wait(0.1)
    desk.write("y" * (not before))
    desk.wait(1)
    assert (desk.draft, desk.orders) == ("", []) and "did not count" in desk.view.flashed[0]
    desk.type("a", 0.25)
    assert desk.orders == [(2, "a", "")]


def test_with_a_draft_one_tab_serves_the_queue_and_pages_always_scroll(desk):
    desk.type("also")
    desk.ask(1, 2)
    desk.write(PAGE_DOWN * 3)
    assert "row 29" in desk.shown
    desk.type(TAB + "yy", 0.5)
    desk.ask(3)
    desk.type(" n")
    assert (desk.draft, desk.orders) == ("also n", [(1, "y", ""), (2, "y", "")])


@pytest.mark.parametrize(
    ("writes", "orders"),
    [
        ([ESC, "s"], [("stop", None)]),
        ([ESC + "s"], [("stop", None)]),
        ([ESC, "k"], []),
        ([ESC, "k", "collect it\r"], [("send", "collect it")]),
        ([ESC, "s", "start again\r"], [("stop", None), ("send", "start again")]),
        ([ESC, "s/instances\r"], [("stop", None), ("command", "/instances")]),
        ([ESC, *"keep going\r"], [("send", "keep going")]),
        ([ESC, *"skip the tests\r"], [("send", "skip the tests")]),
    ],
)
def test_what_follows_esc(desk, writes, orders):
    with_an_instance(desk)
    desk.type(writes, 0.05)
    desk.wait(0.25)
    assert desk.orders == [("interrupt", True), *orders] and desk.draft == "" and desk.view.dialogs.card is None


def test_moving_on_in_the_panel_drops_its_question(desk):
    with_an_instance(desk)
    desk.type([CTRL_T, "s", UP, "s"], 1)
    assert desk.orders == [] and "Stop Reader" not in desk.shown


def test_a_reason_that_is_abandoned_is_in_the_history(desk):
    desk.ask(1)
    desk.type([*"nwrong file", CTRL_C, TAB, UP, ENTER])
    assert desk.orders == [("send", "wrong file")]


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_keys_and_questions_answers_one_twice_or_leaves_a_key_held(desk, seed):
    chance, asked = random.Random(seed), 0
    keys = [*"ynawskt x", "yy", "nope\r", ESC, ENTER, TAB, UP, PAGE_DOWN, BACKSPACE, CTRL_R, CTRL_T, CTRL_U, CTRL_U]
    with_an_instance(desk)
    for _ in range(300):
        if chance.random() < 0.1:
            desk.ask(asked := asked + 1)
        if chance.random() < 0.05:
            desk.view.apply(e.Settled("main", chance.randint(1, asked + 1), None))
        desk.write(chance.choice(keys))
        desk.wait(seconds := chance.choice([0, 0.05, 0.3, 2]))
        assert not (seconds == 2 and desk.view.dialogs.held)
    answered = [order[0] for order in desk.orders if isinstance(order[0], int)]
    assert answered and answered == sorted(set(answered))


@pytest.mark.parametrize(("keys", "text"), [(CTRL_O, "wrong file"), (ESC + ENTER, "wrong\n file")])
def test_the_keys_of_the_prompt_leave_a_reason_whole(desk, keys, text):
    desk.ask(1)
    desk.type([*"nwrong", keys, *" file", ENTER])
    assert desk.orders == [(1, "n", text)]


@pytest.mark.parametrize("keys", [BACKSPACE, "\x17", LEFT * 3 + BACKSPACE, LEFT + DELETE])
def test_a_paste_is_deleted_whole(desk, keys):
    desk.type(["see ", "\x1b[200~" + "row\n" * 30 + "\x1b[201~", keys, "this"])
    assert desk.draft == "see this"
