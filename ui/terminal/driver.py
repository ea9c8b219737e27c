"""Trio's side of the terminal: it holds the session, carries out what the user asks, and posts what happens."""

import functools
import importlib
import re
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import trio
from attrs import evolve, frozen

from ivralo.actors import events as e
from ivralo.actors.record.writer import Unstored
from ivralo.actors.session import Session, open_session
from ivralo.actors.settings import Flags, Settings
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.models.messages import Image
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.tracebacks import explain
from ivralo.ui.attachments import named_images
from ivralo.ui.terminal.activity import ENDING
from ivralo.ui.terminal.lines import BAD, DIM, PLAIN
from ivralo.ui.terminal.model_options import save_first_choice
from ivralo.ui.terminal.post import Orders, Post
from ivralo.ui.terminal.relay import Relay
from ivralo.ui.terminal.view import View
from ivralo.ui.text import ended_text, instance_line

TURN = "Working"
_PATHS = re.compile(r"""(?<![^\s(,'"])(?:@['"]?|~?/|file:)[^\s'",]*\w""")


@frozen
class Launch:
    folder: Path
    home: Path
    settings: Settings
    flags: Flags
    resume: str | None


class Driver:
    """The public methods are the screen's orders. None of them blocks or raises."""

    def __init__(
        self,
        launch: Launch,
        view: Post[View],
        carry_out: Callable[["Driver", str], None],
        greet: Callable[["Driver"], Awaitable[object]],
    ) -> None:
        """`carry_out` takes a command's line, and `greet` is run in each session."""
        self._carry_out, self._greet = carry_out, greet
        self._title = ""
        self._ordered: list[Callable[[], Awaitable[object]]] = []
        self.launch = launch
        self.view: Post[View] = view
        self._session: Session | None = None
        self._nursery: trio.Nursery
        self._over = trio.Event()
        """Ends the session, or the first choice of a model."""
        self._quitting = False
        self._exit_code = 0
        self._switched: str | None = None
        self._job: trio.CancelScope | None = None
        self._messages: list[str] = []
        """They wait for the session, or for a job that cannot be steered."""
        self._commands: list[str] = []
        self._drafted = set[str]()
        """Words like paths, from texts that a model may have written. They stay suspect however they come back."""
        self._used = self._replied = False

    @property
    def session(self) -> Session:
        if self._session is None:
            raise Problem("no model is chosen yet: /model shows the choices")
        return self._session

    async def run(self, orders: Post[Orders], signals: Sequence[signal.Signals], resized: Callable[[], None]) -> int:
        """Until the user leaves. `signals` are blocked before and after. Returns the exit code."""
        with trio.open_signal_receiver(*signals) as received:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
            async with open_nursery() as outer:

                async def take_signals() -> None:
                    async for number in received:
                        if number == signal.SIGWINCH:
                            resized()
                        else:
                            self.quit(128 + number)

                self._nursery = outer
                outer.start_soon(take_signals)
                orders.connect(self, trio.lowlevel.current_trio_token().run_sync_soon)
                try:
                    if self.launch.settings.model is None:
                        self.command("/model")
                        await self._over.wait()
                    while not self._quitting:
                        try:
                            await self._hold_session(outer)
                        except Unstored as problem:
                            self.view(lambda view: view.set_job(""))
                            self.warn(str(problem))
                finally:
                    self._quitting = True
                    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
                outer.cancel_scope.cancel()
        return self._exit_code

    def send(self, text: str) -> None:
        ending = self._over.is_set() or (self._job and self._job.cancel_called)
        working = self._session and self._session.main.next_task and not ending and not self._messages
        if working and self.session.steer(text, self._images_in(text), text, self._is_drafted(text)):
            return
        self.queue(text)

    def queue(self, text: str) -> None:
        """As a turn of its own."""
        self._messages.append(text)
        if self.launch.settings.model is None:
            self.command("/model")
        self._start_next_turn()

    def command(self, line: str) -> None:
        if self.launch.settings.model and (self._session is None or self._over.is_set()):
            self._commands.append(line)
        else:
            with self._telling_errors():
                self._carry_out(self, line)

    def interrupt(self, asked: bool) -> None:
        if self._job:
            self._job.cancel()
        waiting, self._messages = self._messages, []
        self.view(lambda view: view.give_back(waiting))
        if not asked:
            self.view(lambda view: view.ask_about_instances())

    def answer(self, question: int, key: str, reason: str, files: Sequence[str] = ()) -> None:
        if self._session:
            self._session.answer(question, key, reason, files)

    def tell(self, run: str, text: str) -> None:
        if not (self._session and self._session.tell_run(run, text)):
            self.warn("it has already finished, and did not get your message")
            self.view(lambda view: view.offer_again(text))

    def stop(self, run: str | None) -> None:
        """Stop a run, or every instance that is working. Reports that are ready stay so."""

        async def stop() -> None:
            self.say_ended(await (self.session.stop_run(run) if run else self.session.stop_working()))

        self.spawn(stop)

    def read(self, run: str) -> None:
        with self._telling_errors():
            events = self._session.history(run) if self._session else []
            self.view(lambda view: view.open_transcript(run, events))

    def list_files(self) -> None:
        async def find() -> None:
            from ivralo.runtime.git.listing import find_files

            folder = self.launch.folder
            files = tuple((await find_files(Checkout(folder, folder, self.launch.home), folder)).tracked)
            self.view(lambda view: view.set_files(files))

        self.spawn(find)

    def use_model(self, model: str) -> None:
        with self._telling_errors():
            if self.launch.settings.model:
                self.session.set_model(model)
                self._switched = model
                self.say(f"The model is now {model}, until you leave.", DIM)
            else:
                self.say(save_first_choice(self.launch.home, self.launch.settings, model), DIM)
                settings, flags = evolve(self.launch.settings, model=model), self.launch.flags | {"model": model}
                self.launch = evolve(self.launch, flags=flags, settings=settings)
                self._over.set()
            self.view(lambda view: view.set_model(model))

    def restart(self, brief: str = "", resume: str | None = None, title: str = "") -> None:
        self.launch, self._title = evolve(self.launch, resume=resume), title or (f"session {resume}" if resume else "")
        self.interrupt(asked=True)
        self._messages = [brief] if brief else []
        self.note_drafted(brief)
        self._over.set()

    def note_drafted(self, text: str) -> None:
        """Remember the paths in a text that a model may have written, so that none of them attaches a file."""
        self._drafted.update(_PATHS.findall(text))

    def quit(self, code: int = 0) -> None:
        self._quitting, self._exit_code = True, self._exit_code or code
        self._over.set()

    def say(self, text: str, style: str = PLAIN) -> None:
        self.view(lambda view: view.transcript.say(text, style))

    def warn(self, text: str) -> None:
        self.view(lambda view: view.transcript.warn(text, BAD))

    def say_ended(self, instances: Sequence[e.Instance]) -> None:
        if instances:
            self.say(ended_text(instances), DIM)

    def in_order(self, work: Callable[[], Awaitable[object]]) -> None:
        """Like `spawn`, but it starts before any work that is ordered later. Trio starts new tasks in either order."""
        self._ordered.append(work)
        self.spawn(lambda: self._ordered.pop(0)())

    def callback(self, work: Callable[[], None]) -> Callable[[], None]:
        """A function for the screen's thread. It has `work` done in this one, unless the session has changed."""
        token, session = trio.lowlevel.current_trio_token(), self._session

        def do() -> None:
            if self._session is session:
                with self._telling_errors():
                    work()

        return lambda: token.run_sync_soon(do)

    def require_idle(self) -> None:
        if self._job:
            raise Problem("wait for the work in progress, or stop it with Esc")

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        if not self._quitting:
            self._nursery.start_soon(self._guarded, work)

    def begin(self, label: str, work: Callable[[], Awaitable[None]]) -> None:
        """Start the one job that has the session to itself, and that Esc stops."""
        self.require_idle()
        scope = self._job = trio.CancelScope()

        async def job() -> None:
            try:
                with scope:
                    await self._guarded(work)
                if scope.cancelled_caught and label != TURN and not self._over.is_set():
                    self.view(lambda view: view.transcript.warn("stopped by the user"))
            finally:
                self._job = None
                self.view(lambda view: view.set_job(""))
            self._start_next_turn()

        self.view(lambda view: view.set_job(label))
        self._nursery.start_soon(job)

    async def _guarded(self, work: Callable[[], Awaitable[object]]) -> None:
        with self._telling_errors():
            await work()

    @contextmanager
    def _telling_errors(self) -> Iterator[None]:
        try:
            yield
        except* Exception as errors:
            self.warn(explain(errors))

    async def _hold_session(self, outer: trio.Nursery) -> None:
        launch, self._over = self.launch, trio.Event()
        async with open_session(launch.folder, attended=True, resume=launch.resume, **launch.flags) as session:
            # The settings' address and key belong to the model that it was opened with, so a switch is made anew.
            if self._switched:
                session.set_model(self._switched)
            self.launch, self._used = (
                evolve(launch, resume=None, flags=launch.flags | {"plan": None}),
                bool(launch.resume),
            )
            with session.listen(self._introduce(session).forward), session.listen(self._follow_main):
                async with open_nursery() as self._nursery:
                    self._session, commands, self._commands = session, self._commands, []
                    for line in commands:
                        self.command(line)
                    self._start_next_turn()
                    self.spawn(lambda: self._greet(self))
                    await self._over.wait()
                    self._nursery.cancel_scope.cancel()
                    self._session, self._nursery = None, outer
                self.view(lambda view: view.set_job(ENDING))
                kept: Flags = {"effort": session.effort, "check": session.world.check or None}
                self.launch = evolve(self.launch, flags=self.launch.flags | kept)
                still_open = {instance.handle for instance in session.instances()}
                summary = await session.end()
                summary = evolve(summary, ended=tuple(one for one in summary.ended if one.handle in still_open))
        self.view(lambda view: view.set_job(""))
        if summary.ended or summary.kept or summary.tokens:
            self.view(lambda view: view.transcript.summarise(summary))
        if self._used:
            self.say(f"To go on with that session: ivralo --resume {session.id}", DIM)
        if not self._quitting:
            self.view(lambda view: view.transcript.divide(self._title or "new session"))

    def _introduce(self, session: Session) -> Relay:
        relay, past, model = Relay(session, self.view), session.history() if self._used else [], session.model
        cost = session.cost() if past else e.Cost()
        self.view(lambda view: view.begin(session.id, past, cost))
        self.view(lambda view: view.set_model(model))
        self.view(functools.partial(View.set_planning, on=session.planning))
        session.pace(relay.is_lagging)
        for instance in session.instances():
            relay.recall(instance.run)
            self.say(f"Open: {instance_line(instance)}", DIM)
        return relay

    def _start_next_turn(self) -> None:
        if self._messages and self._session and not self._job and not self._over.is_set():
            self.begin(TURN, functools.partial(self._turn, self._session, self._messages.pop(0)))

    async def _turn(self, session: Session, text: str) -> None:
        self._replied = False
        if not self._used:
            self.spawn(lambda: trio.to_thread.run_sync(importlib.import_module, "ivralo.ui.terminal.markdown"))
        try:
            images = await trio.to_thread.run_sync(self._images_in, text)
            ended = await session.turn(text, images=images, typed=text, drafted=self._is_drafted(text))
        except Problem:
            self.view(lambda view: view.give_back([text]))
            raise
        if ended.status == "failed" and not self._replied:
            self.view(lambda view: view.give_back([text]))
            session.retract(text)

    def _images_in(self, text: str) -> list[Image]:
        return [] if self._is_drafted(text) else named_images(text, self.launch.folder, self.warn)

    def _is_drafted(self, text: str) -> bool:
        return bool(self._drafted) and not self._drafted.isdisjoint(_PATHS.findall(text))

    def _follow_main(self, event: e.Event) -> None:
        if self._session is None or event.run != self._session.id:
            return
        if isinstance(event, e.TaskStarted):
            self._used = True
        elif isinstance(event, e.Replied | e.Compacted):
            self._replied = True
            self.spawn(self._measure_window)

    async def _measure_window(self) -> None:
        if self._session:
            window = await self._session.window()
            self.view(lambda view: view.set_window(window))
