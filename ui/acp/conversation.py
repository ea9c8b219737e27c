"""One session of an editor: its prompts, its commands and its cancelling."""

from collections.abc import Awaitable, Callable

import trio

from ivralo.actors.session import Session
from ivralo.actors.session.overview import changes_of
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Json
from ivralo.ui.acp.content import Prompt, read_prompt, shown
from ivralo.ui.acp.updates import STOP_REASONS, Updates
from ivralo.ui.text import summary_lines
from ivralo.ui.text_commands import TEXT_COMMANDS, TextCommand, split_word

MODES = [
    {"id": "default", "name": "Default", "description": "Changes ask you first"},
    {"id": "plan", "name": "Plan", "description": "Nothing is changed until you accept a plan"},
]


async def _plan(session: Session, _: str) -> str:
    session.set_planning(not session.planning)
    return f"Plan mode is {'on' if session.planning else 'off'}."


async def _model(session: Session, model: str) -> str:
    if model:
        session.set_model(model)
    return f"The model is {session.model}."


async def _open(session: Session, words: str) -> str:
    if not (parts := split_word(words))[1]:
        raise Problem("use /open SPECIALIST BRIEF, as in /open code-engineer fix the failing test")
    return await session.open(*parts)


async def _diff(session: Session, _: str) -> str:
    return await changes_of(session) or "This session has changed no file."


COMMANDS = TEXT_COMMANDS | {
    "plan": TextCommand("turn plan mode on or off", _plan),
    "model": TextCommand("show the model, or switch it", _model, "PROVIDER:NAME"),
    "open": TextCommand("open an instance yourself", _open, "SPECIALIST BRIEF"),
    "diff": TextCommand("show what this session has changed", _diff),
}


class Conversation:
    def __init__(self, session: Session, updates: Updates) -> None:
        self.session, self.updates = session, updates
        self.closing, self.closed = trio.Event(), trio.Event()
        self._prompts: set[trio.CancelScope] = set()
        self._turn = trio.StrictFIFOLock()

    def modes(self) -> Json:
        return {"modes": {"currentModeId": "plan" if self.session.planning else "default", "availableModes": MODES}}

    async def offer_commands(self) -> None:
        rows = [(name, one.about, one.hint) for name, one in COMMANDS.items()]
        rows += [
            (name, one.description, one.hint or "words")
            for name, one in (await self.session.commands(COMMANDS)).items()
        ]
        commands = [
            {"name": name, "description": about, "input": {"hint": hint} if hint else None}
            for name, about, hint in rows
        ]
        self.updates.send(self.session.id, "available_commands_update", availableCommands=commands)

    def prompt(self, blocks: object) -> Callable[[], Awaitable[Json]]:
        """From now on a cancel reaches it, though its work has yet to start."""
        self._prompts.add(scope := trio.CancelScope())

        async def work() -> Json:
            try:
                with scope:
                    async with self._turn:
                        reason = await self._answer(
                            await trio.to_thread.run_sync(read_prompt, blocks, self.session.workspace)
                        )
                if scope.cancel_called:
                    await self.session.stop_working()
                return {"stopReason": "cancelled" if scope.cancel_called else reason}
            finally:
                self._prompts.discard(scope)

        return work

    def cancel(self) -> None:
        for scope in self._prompts:
            scope.cancel()

    async def _answer(self, prompt: Prompt) -> str:
        name, words = split_word(prompt.typed)
        if name.startswith("/") and (command := COMMANDS.get(name[1:].lower())):
            if words and not command.hint:
                raise Problem(f"{name} takes nothing after it")
            self._say_as_it_is(await command.run(self.session, words) or "Done.")
            return "end_turn"
        text = prompt.typed + prompt.attached or "See the image." * bool(prompt.images)
        ended = await self.session.turn(text, images=prompt.images, typed=prompt.typed)
        if ended.status == "failed":
            self.session.retract(text)
            raise Problem(ended.reason)
        if ended.status != "done" or ended.summary.kept or ended.summary.open:
            self._say_as_it_is("\n".join(filter(None, [ended.reason, *summary_lines(ended.summary)])))
        return STOP_REASONS[ended.status]

    def _say_as_it_is(self, text: str) -> None:
        self.updates.say(f"\n\n{shown(text, '')[0]['content']['text']}\n")
