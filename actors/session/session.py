"""A session: the tree of agents as a program, a command or a terminal sees it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from attrs import evolve

from ivralo.actors import events as e
from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.compaction import compact, window_used
from ivralo.actors.agent.consulting import set_planning
from ivralo.actors.agent.messages import USER, Tell, Wording
from ivralo.actors.agent.prompt import check_in_words, model_of, next_request
from ivralo.actors.agent.resident import load_extensions
from ivralo.actors.extensions.commands.loading import Command, load_commands
from ivralo.actors.extensions.discovery import find_places
from ivralo.actors.extensions.library import MOST_NOTICES
from ivralo.actors.policy.dialogs import Permission
from ivralo.actors.record.summary import Spent, spending
from ivralo.actors.session.on_behalf import draft_handoff, open_for, refused_opening, run_shell
from ivralo.actors.session.turns import Turns
from ivralo.actors.settings import parse_effort
from ivralo.actors.tools.base import Outcome
from ivralo.runtime.actor import Stop
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.models.messages import Effort, Image, Json, Model
from ivralo.runtime.resources import open_nursery

if TYPE_CHECKING:
    from ivralo.actors.record.event_queue import EventQueue
    from ivralo.actors.why.trace import Chain


MOST_PROMPT = 4_000_000


def check_prompt(prompt: str) -> None:
    """Raise `UsageProblem` if it is empty or too long."""
    if not prompt.strip():
        raise UsageProblem("the prompt is empty: say what you want done")
    if len(prompt) > MOST_PROMPT:
        raise UsageProblem(f"the prompt is over {MOST_PROMPT:,} characters: put the text in a file and name that")


class Session:
    """Runs turns, answers dialogs and controls instances. Use it from the Trio thread that opened it."""

    def __init__(self, main: Agent, announced: bool) -> None:
        self.main = main
        self.world = main.world
        self.id = main.run
        self.workspace = main.checkout.workspace
        self._turns = Turns(main, announced)
        self._complaints: list[str] = []

    @property
    def model(self) -> str:
        return self.world.models.name

    @contextmanager
    def listen(self, listener: Callable[[e.Event], None]) -> Iterator[None]:
        """Call `listener` with each event as it happens. It must be quick.

        Before the first turn, it is first given the notices from the opening of the session.
        If it raises, the turn is stopped, and the error comes out when the block is left.
        """
        errors: list[Exception] = []

        def guarded(event: e.Event) -> None:
            # An error let into an agent's ending would leave those who wait for its report waiting for ever.
            try:
                listener(event)
            except Exception as error:
                errors[:] = errors or [error]
                self.interrupt()

        self.world.listeners = [*self.world.listeners, guarded]
        try:
            for notice in list(self.world.early_notices or ()):
                guarded(notice)
            yield
        finally:
            self.world.listeners = [other for other in self.world.listeners if other is not guarded]
        if errors:
            raise errors[0]

    @contextmanager
    def events(self) -> Iterator[EventQueue]:
        """Every event from now on. They queue up until they are read; only `Printed` is dropped for a slow reader."""
        from ivralo.actors.record.event_queue import EventQueue

        with EventQueue(self.world.home) as queue, self.listen(queue.put):
            yield queue

    async def turn(
        self, prompt: str, *, images: Sequence[Image] = (), last: bool = False, typed: str = "", drafted: bool = False
    ) -> e.TurnEnded:
        """Send a message and wait for the answer. After a `last` turn no instance is left.

        `typed` and `drafted` are those of `Wording`.
        """
        check_prompt(prompt)
        return await self._turns.run(prompt, images, last, Wording(typed, drafted))

    def steer(self, text: str, images: Sequence[Image] = (), typed: str = "", drafted: bool = False) -> bool:
        """Give the main agent a message at its next step. False if no turn is running: send it as one."""
        return self.main.tell(Tell(text, USER, origin="user", images=images, wording=Wording(typed, drafted)))

    def retract(self, text: str) -> bool:
        """Take a message out of the conversation, as after a failed turn. False once a reply has followed it."""
        return self._turns.retract(text)

    def interrupt(self, by: str = USER) -> None:
        """Stop the turn. Instances go on."""
        if task := self.main.next_task:
            task.stop(Stop(by))

    def questions(self) -> list[e.Question]:
        return self.world.dialogs.waiting

    def answer(self, question: int, key: str, reason: str = "", files: Sequence[str] = ()) -> bool:
        """Answer a dialog; False if it was withdrawn. `r` takes its note as `reason`, and `f` takes `files`."""
        return self.world.dialogs.answer(question, key, reason, files)

    async def open(self, specialist: str, brief: str) -> str:
        """Open an instance for the main agent, which is told of its handle. It works after a read of the web too."""
        return await self._turns.errand(lambda: open_for(self.main, specialist, brief))

    def refused_opening(self) -> tuple[str, str] | None:
        """The specialist and the brief of the latest call that was refused after a read of the web."""
        return refused_opening(self.world)

    @property
    def check(self) -> str:
        return self.world.users_check

    def set_check(self, command: str) -> None:
        """Remember the check for every coder in this project. An empty one forgets it."""
        self.world.gate.project.change(lambda old: evolve(old, check=command))
        self.world.check = self.world.check and command
        if self.main.opening:
            self.main.post_note(check_in_words(self.world) or "The user has no check any more.")

    @property
    def planning(self) -> bool:
        return self.world.gate.planning

    def set_planning(self, on: bool) -> None:
        """While it is on, no agent changes anything. The user's acceptance of a plan turns it off."""
        if on != self.planning:
            self._turns.announce()
            set_planning(self.main, on)

    def permissions(self) -> list[Permission]:
        return self.world.dialogs.permissions()

    def require_answer(self, schema: Json) -> None:
        """Have each turn answer in JSON that fits this JSON Schema, or else fail."""
        from ivralo.actors.session.answers import AnswerCheck

        self._turns.announce()
        self.world.end_checks.append(check := AnswerCheck(schema))
        self.main.post_note(check.instruction)

    def instances(self) -> list[e.Instance]:
        """The open ones, at any depth."""
        return [handle.view() for handle in self.world.open_handles()]

    def tell(self, handle: int | str, text: str) -> bool:
        """Give an instance a message at its next step. False if it has already finished."""
        return self.tell_run(self._open_instance(handle).run, text)

    def tell_run(self, run: str, text: str) -> bool:
        agent = self.world.agents.get(run)
        return bool(agent and agent.tell(Tell(text, USER, origin="user")))

    async def stop(self, handle: int | str) -> list[e.Instance]:
        """Stop an instance and all that it opened, or `"all"`. Returns those that ended."""
        return await self.stop_run(self.id if handle == "all" else self._open_instance(handle).run, task=False)

    async def stop_run(self, run: str, *, task: bool = True) -> list[e.Instance]:
        """Stop the instances at and below any run, and with `task` what that run itself is doing."""
        below = {run} | {agent.run for agent in self.world.agents.values() if run in (a.run for a in agent.lineage())}
        chosen = [handle for handle in self.world.open_handles() if handle.who.run == run or handle.who.parent in below]
        tasks = [handle.task for handle in chosen if handle.task]
        if task and (agent := self.world.agents.get(run)) and agent.next_task:
            tasks.append(agent.next_task)
        for one in tasks:
            one.stop(Stop(USER))
        for handle in chosen:
            handle.close(f"closed by {USER}", self.world.emit)
        for one in tasks:
            await one.collect()
        return [handle.view() for handle in chosen]

    async def stop_working(self) -> list[e.Instance]:
        """Stop every instance that is working, all at once. Reports that are ready stay so."""
        ended: dict[int, e.Instance] = {}

        async def stop(run: str) -> None:
            ended.update({one.handle: one for one in await self.stop_run(run)})

        async with open_nursery() as nursery:
            for instance in (one for one in self.instances() if one.status == "working"):
                nursery.start_soon(stop, instance.run)
        return [ended[handle] for handle in sorted(ended)]

    async def end(self) -> e.Summary:
        """End whatever is still open, and say how. Leaving `open_session` does the same in silence."""
        return await self._turns.end()

    def set_model(self, model: str | Model) -> None:
        self.world.models.switch(model, self._turns.busy)

    @property
    def effort(self) -> Effort | None:
        return self.world.models.effort

    def set_effort(self, effort: str) -> None:
        self.world.models.effort = parse_effort(effort)

    def spending(self) -> list[Spent]:
        """What each agent has spent on each model, in the whole session."""
        return spending(self.world.archive, self.id)

    def cost(self) -> e.Cost:
        """Of the whole session."""
        return sum((one.cost for one in self.spending()), e.Cost())

    async def window(self) -> tuple[int, int | None]:
        """The tokens in the main agent's window, and its size if that is known."""
        if self.main.opening is None:
            return 0, None
        model = await model_of(self.main)
        return window_used(self.main, next_request(self.main)), self.world.models.window(model)

    async def prepare(self) -> None:
        """Load the extensions now, as the first turn would. That may ask about trust."""
        if not self.world.library.tools:
            await self._turns.errand(lambda: load_extensions(self.main))

    async def commands(self, taken: Collection[str] = ()) -> dict[str, Command]:
        """The commands that a typed prompt may start with. The names in `taken` are the caller's own."""
        self.world.own_commands, complaints = taken, list[str]()
        found = await in_thread(load_commands, find_places(self.workspace, self.world.home), complaints.append, taken)
        for complaint in (one for one in complaints[:MOST_NOTICES] if one not in self._complaints):
            self.world.emit(e.Notice(self.id, complaint))
        self._complaints = complaints
        return found

    async def compact(self) -> bool:
        """Replace the main agent's earlier steps by a summary. False if there was nothing to compact."""
        if not self.main.record.history:
            return False

        async def work() -> bool:
            await load_extensions(self.main)
            return await compact(self.main, await model_of(self.main), next_request(self.main))

        return await self._turns.errand(work)

    async def draft_handoff(self) -> str:
        """A brief for a clean session. It may carry web text, so a person must read it before it is used."""
        return await self._turns.errand(lambda: draft_handoff(self.main))

    async def shell(self, command: str) -> Outcome:
        """Run the user's own command. The main agent is shown it in the next turn."""
        return await self._turns.errand(lambda: run_shell(self.main, command))

    async def undo(self) -> str:
        """Take back the edits and patches of the latest turn that still has some."""
        from ivralo.actors.coding.undo import undo

        return await self._turns.errand(lambda: undo(self.main))

    async def rewind(self, turn: int, restore: bool) -> tuple[str, str]:
        """Stop every instance, and store a copy of this session that ends just before that turn, counted from 1.

        Gives the copy's id, and with `restore` what became of the files.
        """
        from ivralo.actors.session.rewind import rewind

        async def work() -> tuple[str, str]:
            await self.stop("all")
            return await rewind(self.main, turn, restore)

        return await self._turns.errand(work)

    async def changeset(self, action: Literal["show", "open", "accept", "discard"]) -> str:
        from ivralo.actors.coding.undo import changeset

        return await self._turns.errand(lambda: changeset(self.main, action))

    def pace(self, lagging: Callable[[], bool]) -> None:
        """Hold each agent before its next request for as long as a screen says that it is `lagging`."""
        self.world.lagging = lagging

    def why(self, claim: str) -> Chain:
        from ivralo.actors.why.trace import trace

        return trace(self.world.archive, self.id, claim)

    def history(self, run: str | None = None) -> list[e.Event]:
        """The stored events of a run; by default, of the main agent's."""
        return self.world.archive.events(run or self.id)

    def check_stored(self) -> None:
        """Raise `Problem` if some events could not be stored, unless the latest turn has failed for that reason."""
        if not (self._turns.latest_failed and self.world.writer.fault):
            self.world.writer.check_stored(self.id)

    def _open_instance(self, handle: int | str) -> e.Instance:
        instances = self.instances()
        for instance in instances:
            if str(instance.handle) == str(handle).strip():
                return instance
        listing = ", ".join(f"{one.label} ({one.fate})" for one in instances) or "none"
        raise Problem(f"no instance {handle!s:.40} is open. Open: {listing}")
