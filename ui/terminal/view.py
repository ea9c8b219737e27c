"""Everything on the screen, and what the session's events do to it. It belongs to the screen's thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from attrs import evolve, frozen
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching

from ivralo.actors import events as e
from ivralo.actors.record.record import total
from ivralo.runtime.text import count, listed
from ivralo.ui.terminal.activity import ENDING, Status
from ivralo.ui.terminal.browser import Browser
from ivralo.ui.terminal.card import Card, FilePicker
from ivralo.ui.terminal.chooser import Choice, Chooser
from ivralo.ui.terminal.completion import SlashCommand, Suggestion, is_command, suggest
from ivralo.ui.terminal.dialog import OWN, READING, Dialogs
from ivralo.ui.terminal.diffs import detail_lines
from ivralo.ui.terminal.lines import ACCENT, DIM, Line
from ivralo.ui.terminal.model_menu import ModelMenu
from ivralo.ui.terminal.post import Orders, Post
from ivralo.ui.terminal.prompt import Editor, Prompt
from ivralo.ui.terminal.team import Run, Team
from ivralo.ui.terminal.transcript import Transcript
from ivralo.ui.text import visible

LONG_JOB = 10
"""Seconds of work after which its end rings the bell."""
FLASH = 2
REDRAWN_TURNS = 20


class Layer(Protocol):
    """It stands in for the prompt, and has the keys until it is closed."""

    @property
    def keys(self) -> Line: ...

    def press(self, key: str) -> None: ...

    def lines(self, width: int, height: int) -> list[Line]: ...


@frozen
class Field:
    """A short text that is asked for."""

    label: str
    take: Callable[[str], None]
    card: Card | None = None
    """The question that it belongs to."""


@frozen
class Brief:
    """A text that a model wrote, while the user reads and edits it in the prompt."""

    does: str
    """What Enter does with it, such as `opens it`."""
    take: Callable[[Orders, str], None]
    displaced: str
    """What was in the prompt before."""


class View:
    def __init__(
        self, driver: Post[Orders], commands: Mapping[str, SlashCommand], history: Path, width: Callable[[], int]
    ) -> None:
        self.driver = driver
        self.commands = commands
        self.width = width
        self.team = Team("")
        self.status = Status()
        self.transcript = Transcript(width)
        self.prompt = Prompt(history, self._suggest)
        self.dialogs = Dialogs(lambda: bool(self.layers) or not (self.prompt.buffer.text or is_searching()))
        self.layers: list[Layer] = []
        self.field: Field | None = None
        self.field_buffer = Editor()
        self.brief: Brief | None = None
        self.sendable_at = 0.0
        self.model = ""
        self.planning = False
        self.window: tuple[int, int | None] = 0, None
        self.files: tuple[str, ...] = ()
        self.flashed = "", 0.0
        self.bell = ""
        """Why the user is wanted, until that has been rung."""
        self.clipboard = ""
        self.closing = False

    def begin(self, session: str, past: Sequence[e.Event], cost: e.Cost) -> None:
        """A session is open. `past` is what its main agent has done before, and `cost` what all have spent."""
        self.team, self.window = Team(session), (0, None)
        self.layers.clear()
        self.transcript.answer = None
        turns = [index for index, event in enumerate(past) if isinstance(event, e.TaskStarted)]
        start = turns[-REDRAWN_TURNS] if len(turns) > REDRAWN_TURNS else 0
        if start:
            earlier = count(len(turns) - REDRAWN_TURNS, "earlier turn")
            self.transcript.say(f"{earlier}: Ctrl+O opens them, and ivralo show {session} prints them.", DIM)
        self.recall(past[:start])
        for event in past[start:]:
            if isinstance(event, e.TurnEnded):  # What was open then has ended since, or is listed anew.
                event = evolve(event, summary=evolve(event.summary, open=()))
            self.transcript.show(event, self.team.main, self.team.apply(event))
            if isinstance(event, e.Replied | e.Compacted):
                self.window = total(event.usage) if isinstance(event, e.Replied) else 0, None
        self.team.tokens = sum(event.summary.tokens for event in past if isinstance(event, e.TurnEnded))
        self.team.cost = cost

    def recall(self, events: Sequence[e.Event]) -> None:
        """Learn of earlier work, whose tokens are already counted."""
        counted = self.team.tokens, self.team.cost
        for event in events:
            self.team.apply(event)
        self.team.tokens, self.team.cost = counted

    def apply(self, event: e.Event) -> None:
        step = self.team.apply(event)
        run = self.team.runs.get(event.run, self.team.main)
        self.status.apply(event)
        self.transcript.show(event, run, step)
        match event:
            case e.Asked(question=question):
                self.bell = f"A question waits: {question.title}"
                self.dialogs.add(Card(question, lambda *answer: self.driver(lambda d: d.answer(question.id, *answer))))
            case e.Settled():
                self.dialogs.withdraw(event.question)
                self._drop_stale_field()
            case e.Heard(origin="user") if run is self.team.main and event.text in self.status.unread:
                self.status.unread.remove(event.text)
            case e.Planning():
                self.planning = event.on
            case e.TurnEnded():
                self.give_back(event.undelivered)
            case e.Reported():
                self.dialogs.withdraw(None)
                awaited = run.fate or self.team.main.working or run.who.parent != self.team.main.who.run
                if run.who.kind == "instance" and not awaited and self.status.job != ENDING:
                    self.bell = f"Report ready: {run.who.label}"
                    self.transcript.say(f"Report ready: {run.who.label}. The agent can collect it next turn.", ACCENT)

    def set_job(self, job: str) -> None:
        if self.status.job and time.monotonic() - self.status.began > LONG_JOB:
            self.bell = self.bell or "The work has ended"
        self.status.job, self.status.began, self.status.preparing = job, time.monotonic(), None
        self.team.main.printed = ""

    def set_model(self, model: str) -> None:
        self.model = model
        self.layers = [layer for layer in self.layers if not isinstance(layer, ModelMenu)]

    def set_planning(self, on: bool) -> None:
        self.planning = on

    def set_window(self, window: tuple[int, int | None]) -> None:
        self.window = window

    def set_commands(self, commands: Mapping[str, SlashCommand]) -> None:
        self.commands = commands

    def copy(self, text: str) -> None:
        self.clipboard = text

    def set_files(self, files: tuple[str, ...]) -> None:
        self.files = files

    def show_diff(self, text: str) -> None:
        self.transcript.put("note", detail_lines(text, "diff", self.width()))

    def give_back(self, texts: Sequence[str]) -> None:
        """Return to the prompt what the model never got."""
        for text in reversed(texts):
            self.prompt.give_back(text)
            if text in self.status.unread:
                self.status.unread.remove(text)

    def offer_again(self, text: str) -> None:
        if not self.prompt.buffer.text:
            self.prompt.give_back(text)

    def edit_brief(self, brief: str, does: str, take: Callable[[Orders, str], None]) -> None:
        """Have the user read a text that a model wrote. Nothing in it stays unseen."""
        self.brief = Brief(does, take, self.prompt.buffer.text)
        self.prompt.set("".join(mark if _shows(mark) else ascii(mark)[1:-1] for mark in visible(brief)), 0)
        if self.brief.displaced:
            self.sendable_at = time.monotonic() + READING  # An Enter that comes now was meant for that text.

    def end_brief(self) -> None:
        self.prompt.set(self.brief.displaced if self.brief else "")
        self.brief = None

    def submit(self) -> None:
        if not self.prompt.buffer.text.strip():
            return
        typed = self.prompt.take().strip()
        text = self.prompt.expand(typed)
        self.dialogs.sent()
        if brief := self.brief:
            self.end_brief()
            self.driver(lambda driver: brief.take(driver, text))
        elif is_command(typed, self.commands):
            self.transcript.echo(text)
            self.driver(lambda driver: driver.command(text))
        else:
            self.status.unread.append(text)
            self.driver(lambda driver: driver.send(text))

    def settle(self) -> None:
        """The key that was held is an answer."""
        press = self.dialogs.release()
        if (card := press.card) is None or card is not self.dialogs.card:
            self.flash(f"The question changed, so that {press.key} did not count")
        elif press.key == "f":
            self.layers.append(FilePicker(card, lambda files: self._choose_files(card, files)))
        elif press.key == "r":
            self.ask_text(
                "Send it back. What should the coder change?", lambda note: self._send_back(card, note), card=card
            )
        elif press.key == "y" and card.takes_text("y"):
            self.ask_text("Your answer", lambda text: self.dialogs.answer(card, "y", text) if text else None, card=card)
        elif press.key == "n" and card is not self.dialogs.own:
            label = "No. Give the agent a reason, or just press Enter"
            self.ask_text(label, lambda reason: self.dialogs.answer(card, "n", reason), card=card)
        else:
            self.dialogs.answer(card, press.key)

    def leave(self) -> None:
        coders = [run for run in self.team.working.values() if run.is_coder]
        if not coders:
            return self.driver(lambda driver: driver.quit())
        heading = f"{count(len(coders), 'coder')} {'is' if len(coders) == 1 else 'are'} still working. Leave anyway?"
        leave = "leave; unfinished work is kept", lambda: self.driver(lambda driver: driver.quit())
        return self.confirm(
            heading, listed([run.who.label for run in coders], 4), {"y": leave, "n": ("stay", lambda: None)}
        )

    def confirm(
        self,
        heading: str,
        title: str,
        answers: Mapping[str, tuple[str, Callable[[], object]]],
        kind: e.QuestionKind = "undo",
        lapsed: Callable[[], bool] = bool,
    ) -> None:
        """Ask a question of the terminal's own. Each key comes with its meaning and its effect."""
        keys = {key: meaning for key, (meaning, _) in answers.items()}

        def answer(key: str, *_: object) -> None:
            answers[key][1]()

        self.dialogs.add(Card(e.Question(OWN, kind, heading, "", title, "", "text", keys), answer, lapsed))

    def choose(self, title: str, does: str, choices: Sequence[Choice]) -> None:
        self.open(Chooser(title, does, choices, lambda: self.layers.clear()))

    def interrupt(self) -> None:
        # Asked from here, the question need not wait for a busy Trio thread. Only that knows of the newest instances.
        asked = self.ask_about_instances()
        self.transcript.hurry()
        self.driver(lambda driver: driver.interrupt(asked))

    def ask_about_instances(self) -> bool:
        if running := self.team.running_instances():
            are = "is" if len(running) == 1 else "are"
            self.ask_to_stop(running, f"{count(len(running), 'instance')} {are} still running", everything=True)
        return bool(running)

    def ask_to_stop(self, runs: Sequence[Run], heading: str, *, everything: bool = False) -> None:
        def stop() -> None:
            self.driver(lambda driver: driver.stop(None if everything else runs[0].who.run))

        names = listed([run.who.label for run in runs], 4)
        them = "them" if len(runs) > 1 else "it"
        keep = f"keep {them}" + (", to collect in a later turn" if everything else "")
        answers = {"s": (f"stop {them}", stop), "k": (keep, lambda: None)}
        self.confirm(heading, names, answers, "stop", lambda: not any(run.working for run in runs))

    def ask_text(self, label: str, take: Callable[[str], None], text: str = "", card: Card | None = None) -> None:
        self.field = Field(label, take, card)
        self.field_buffer.reset(Document(text))

    def open(self, layer: Layer) -> None:
        self.layers = [layer]

    def browse(self, run: str) -> None:
        self.driver(lambda driver: driver.read(run))

    def open_transcript(self, run: str, events: Sequence[e.Event]) -> None:
        self.layers.append(Browser(self.team, self.browse, run, events))

    def flash(self, text: str) -> None:
        self.flashed = text, time.monotonic() + FLASH

    def close(self) -> None:
        self.closing = True

    def _choose_files(self, card: Card, files: list[str]) -> None:
        self.layers.pop()
        self.dialogs.answer(card, "f", files=files)

    def _send_back(self, card: Card, note: str) -> None:
        if note:
            self.dialogs.answer(card, "r", note)

    def _drop_stale_field(self) -> None:
        self.layers = [one for one in self.layers if not isinstance(one, FilePicker) or one.card in self.dialogs.cards]
        if self.field and self.field.card and self.field.card not in self.dialogs.cards:
            self.field = None
            self.prompt.give_back(self.field_buffer.text)
            self.flash("That question is no longer open")

    def _suggest(self, typed: str) -> list[Suggestion]:
        instances = (run for run in self.team.runs.values() if run.who.handle and not run.fate)
        return suggest(typed, self.commands, {str(run.who.handle): run.who.label for run in instances}, self.files)


def _shows(mark: str) -> bool:
    selects_a_form = "\U000e0100" <= mark <= "\U000e01ef"
    return mark in "\n\t" or (mark.isprintable() and not selects_a_form)
