"""Slash commands, and `!COMMAND`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ivralo.runtime.errors import Problem
from ivralo.ui.terminal.completion import SlashCommand
from ivralo.ui.terminal.lines import DIM
from ivralo.ui.terminal.model_menu import ModelMenu
from ivralo.ui.text_commands import TEXT_COMMANDS, split_word

if TYPE_CHECKING:
    from ivralo.actors.extensions.commands.loading import Command
    from ivralo.ui.terminal.driver import Driver


def carry_out(driver: Driver, line: str) -> None:
    if line.startswith("!"):
        return _shell(driver, line[1:].strip())
    name, rest = split_word(line)
    name = next((known for known, one in COMMANDS.items() if one.synonym == name.lower()), name.lower())
    if name not in COMMANDS:
        return driver.in_order(lambda: _from_file(driver, name, line))
    if (command := COMMANDS[name]).takes_words:
        return command.run(driver, rest)
    if rest:
        raise Problem(f"{name} takes nothing after it")
    return command.run(driver)


def own_names() -> list[str]:
    """No file's command takes one of these."""
    return [name for known, one in COMMANDS.items() for name in (known, one.synonym) if name]


async def offer_files(driver: Driver) -> Mapping[str, Command]:
    """Read the commands that are files, and have the prompt suggest them."""
    found = await driver.session.commands([name[1:] for name in own_names()])
    rows = {
        f"/{name}": SlashCommand(f"{one.hint} · " * bool(one.hint) + one.description, driver.send, from_file=True)
        for name, one in found.items()
    }
    driver.view(lambda view: view.set_commands(COMMANDS | rows))
    return found


async def _from_file(driver: Driver, name: str, line: str) -> None:
    from ivralo.actors.extensions.commands.loading import find_command, nearest_name

    if find_command(found := await offer_files(driver), name[1:]):
        return driver.queue(line)
    nearest = nearest_name(name[1:], [*(one[1:] for one in own_names()), *found])
    advice = f"Did you mean /{nearest}?" if nearest else "/help lists them."
    raise Problem(f"no command is called {name:.40}. {advice}")


def _imported_late(module: str, name: str) -> Callable[..., None]:
    """A command whose module loads the session's code, which must wait until the prompt is on the screen."""
    return lambda *given: getattr(importlib.import_module(f"{__package__}.{module}"), name)(*given)


def _text(name: str, **more: Any) -> SlashCommand:
    command = TEXT_COMMANDS[name]

    def run(driver: Driver, words: str = "") -> None:
        async def work() -> None:
            if text := await command.run(session, words):
                driver.view(lambda view: view.transcript.outline(text.split("\n")))

        session = driver.session
        driver.begin(command.job, work) if command.job else driver.in_order(work)

    return SlashCommand(command.about, run, takes_words=bool(command.hint), **more)


def _changeset(driver: Driver, word: str) -> None:
    session, action = driver.session, word.lower() or "show"

    async def work() -> None:
        text = await session.changeset(action)  # type: ignore[arg-type]
        if action == "show":
            driver.view(lambda view: view.show_diff(text))
        else:
            driver.say(text)

    if action not in ("show", "open", "accept", "discard"):
        raise Problem("use /changeset, /changeset open, /changeset accept or /changeset discard")
    driver.begin("Working on the changeset", work)


def _model(driver: Driver, model: str) -> None:
    from ivralo.ui.terminal.model_options import find_options

    if model:
        return driver.use_model(model)
    launch = driver.launch
    current = driver.session.model if launch.settings.model else None
    title = f"The model is {current}" if current else "Choose a model; it is saved for next time"

    async def offer() -> None:
        options = await find_options(launch.home, launch.settings, current)
        driver.view(lambda view: view.open(ModelMenu(view, title, options)))

    return driver.spawn(offer)


def _plan(driver: Driver, words: str) -> None:
    session = driver.session
    session.set_planning(on := {"": not session.planning, "off": False}.get(words.lower(), True))
    driver.say("Plan mode: nothing is changed until you accept a plan." if on else "Plan mode is off.", DIM)
    if words.lower() not in ("", "on", "off"):
        driver.send(words)


def _open(driver: Driver, words: str) -> None:
    session, (specialist, brief) = driver.session, split_word(words)

    async def work() -> None:
        driver.say(await session.open(specialist, brief), DIM)

    if brief:
        return driver.begin("Opening", work)
    if specialist or not (refused := session.refused_opening()):
        raise Problem("use /open SPECIALIST BRIEF, as in /open code-engineer fix the failing test")
    text = "/open {} {}".format(*refused)
    return driver.view(
        lambda view: view.edit_brief(
            text, "opens it", lambda one, line: one.command(f"/open {line.removeprefix('/open')}")
        )
    )


def _shell(driver: Driver, command: str) -> None:
    import trio

    session = driver.session

    async def work() -> None:
        try:
            outcome = await session.shell(command)
        except trio.Cancelled:
            driver.view(lambda view: view.transcript.output(view.team.main.printed, failed=True))
            raise
        driver.view(lambda view: view.transcript.output(outcome.text, outcome.failed))

    if not command:
        raise Problem("give a command after the !, as in !git status")
    driver.begin("Running your command", work)


def _handoff(driver: Driver) -> None:
    async def work() -> None:
        if not (brief := await driver.session.draft_handoff()):
            raise Problem("the model wrote no brief: try /handoff again")
        driver.view(lambda view: view.edit_brief(brief, "starts a clean session", lambda one, text: one.restart(text)))

    driver.begin("Drafting a brief", work)


def _help(driver: Driver) -> None:
    async def work() -> None:
        if driver.launch.settings.model:
            await offer_files(driver)
        driver.view(lambda view: view.transcript.help(view.commands))

    driver.spawn(work)


COMMANDS: dict[str, SlashCommand] = {
    "/instances": _text(
        "instances",
        actions={"stop": "stop one and all that it opened", "tell": "send one a message"},
        handle_actions={"stop": {"all": "every instance"}, "tell": {}},
    ),
    "/open": SlashCommand("open an instance yourself: SPECIALIST BRIEF", _open, takes_words=True),
    "/check": _text("check"),
    "/plan": SlashCommand("turn plan mode on or off", _plan, takes_words=True),
    "/permissions": _text("permissions", actions={"remove": "take one away"}),
    "/why": _text("why"),
    "/changeset": SlashCommand(
        "show the gathered edits; open, accept or discard",
        _changeset,
        takes_words=True,
        actions={"open": "gather edits without asking", "accept": "keep them", "discard": "restore the files"},
    ),
    "/undo": _text("undo"),
    "/rewind": SlashCommand("go back to just before an earlier turn", _imported_late("going_back", "offer_turns")),
    "/resume": SlashCommand(
        "go on with another session", _imported_late("going_back", "offer_sessions"), takes_words=True
    ),
    "/diff": SlashCommand("show what this session has changed", _imported_late("inspecting", "show_diff")),
    "/context": SlashCommand("show what fills the model's window", _imported_late("inspecting", "show_context")),
    "/copy": SlashCommand("copy the last answer", _imported_late("inspecting", "copy_answer")),
    "/handoff": SlashCommand("draft a brief, and start a clean session from it", _handoff),
    "/model": SlashCommand("show the model, or switch to PROVIDER:NAME", _model, takes_words=True),
    "/effort": _text(
        "effort",
        actions={"low": "quick and cheap", "medium": "the middle", "high": "slow and thorough"},
    ),
    "/cost": _text("cost"),
    "/compact": _text("compact"),
    "/new": SlashCommand("end this session and start another", lambda driver: driver.restart(), synonym="/clear"),
    "/help": SlashCommand("commands and keys", _help),
    "/exit": SlashCommand(
        "end the session and leave", lambda driver: driver.view(lambda view: view.leave()), synonym="/quit"
    ),
}
