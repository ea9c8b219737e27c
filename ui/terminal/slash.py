"""Slash commands, and `!COMMAND`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ivralo.runtime.errors import Problem
from ivralo.runtime.front_matter import resembles
from ivralo.ui.terminal.completion import SlashCommand
from ivralo.ui.terminal.lines import DIM
from ivralo.ui.terminal.menu import ModelMenu
from ivralo.ui.text import instance_line

if TYPE_CHECKING:
    from ivralo.actors.extensions.commands.loading import Command
    from ivralo.ui.terminal.driver import Driver


def carry_out(driver: Driver, line: str) -> None:
    if line.startswith("!"):
        return _shell(driver, line[1:].strip())
    name, rest = _split(line)
    name = next((known for known, one in COMMANDS.items() if one.synonym == name.lower()), name.lower())
    if name not in COMMANDS:
        return driver.spawn(lambda: _from_file(driver, name, line))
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
    from ivralo.actors.extensions.commands.loading import find_command

    if find_command(found := await offer_files(driver), name[1:]):
        return driver.queue(line)
    known = [*own_names(), *(f"/{one}" for one in found)]
    nearest = [one for one in known if resembles(name[:60], one) or (len(name) > 3 and one.startswith(name))]
    advice = f"Did you mean {nearest[0]}?" if nearest else "/help lists them."
    raise Problem(f"no command is called {name:.40}. {advice}")


def _in(module: str, name: str) -> Callable[..., None]:
    """A command whose module loads the session's code, which must wait until the prompt is on the screen."""
    return lambda *given: getattr(importlib.import_module(f"{__package__}.{module}"), name)(*given)


def _instances(driver: Driver, words: str) -> None:
    session, (action, rest) = driver.session, _split(words)
    handle, text = _split(rest)

    async def stop() -> None:
        driver.say_ended(await session.stop(handle.lower()))

    match action.lower(), handle.lower(), text:
        case "", _, _:
            driver.say("\n".join(map(instance_line, session.instances())) or "No instance is open.")
        case "stop", "all", "" if not session.instances():
            driver.say("No instance is open.")
        case "stop", _, "" if handle:
            driver.spawn(stop)
        case "tell", _, _ if text:
            if not session.tell(handle, text):
                raise Problem(f"instance {handle} has already finished, and did not get it")
        case _:
            raise Problem("use /instances, /instances stop N, /instances stop all or /instances tell N TEXT")


def _why(driver: Driver, claim: str) -> None:
    from ivralo.ui.chain import chain_lines

    if not claim:
        raise Problem("give the claim to follow, as in /why deploy 41 broke the job")
    lines = chain_lines(driver.session.why(claim))
    driver.view(lambda view: view.transcript.outline(lines))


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
    from ivralo.ui.terminal.choice import find_options

    if model:
        return driver.use_model(model)
    launch = driver.launch
    current = driver.session.model if launch.settings.model else None
    title = f"The model is {current}" if current else "Choose a model; it is saved for next time"

    async def offer() -> None:
        options = await find_options(launch.home, launch.settings, current)
        driver.view(lambda view: view.open(ModelMenu(view, title, options)))

    return driver.spawn(offer)


def _effort(driver: Driver, word: str) -> None:
    session = driver.session
    if word:
        session.set_effort(word)
        driver.launch.flags["effort"] = session.effort  # For the sessions after this one.
    advice = ", until you leave." if word else ". /effort takes low, medium or high."
    driver.say(f"The effort is {session.effort or 'the usual one of the model'}{advice}", DIM)


def _cost(driver: Driver) -> None:
    from ivralo.ui.costs import cost_lines

    lines = cost_lines(driver.session.spending())
    driver.view(lambda view: view.transcript.outline(lines))


def _check(driver: Driver, command: str) -> None:
    session = driver.session
    if command:
        session.set_check("" if command.lower() == "off" else command)
        driver.launch.flags["check"] = session.world.check or None
    said = f"Every coder's patch here is checked with: {session.check}\n/check off forgets it."
    driver.say(said if session.check else "No check is set. /check CMD sets one, such as /check pytest -q", DIM)


def _plan(driver: Driver, words: str) -> None:
    session = driver.session
    session.set_planning(on := {"": not session.planning, "off": False}.get(words.lower(), True))
    driver.say("Plan mode: nothing is changed until you accept a plan." if on else "Plan mode is off.", DIM)
    if words.lower() not in ("", "on", "off"):
        driver.send(words)


def _permissions(driver: Driver, words: str) -> None:
    found, (action, number) = driver.session.permissions(), _split(words)
    if not words:
        lines = [f"{at}. {one.allows} · {one.origin}" for at, one in enumerate(found, 1)]
        return driver.say("\n".join([*lines, "/permissions remove N takes one away."]) if lines else "Everything asks.")
    if action.lower() != "remove" or number not in map(str, range(1, len(found) + 1)):
        raise Problem("use /permissions to list the rules, and /permissions remove N with a number from that list")
    (chosen := found[int(number) - 1]).remove()
    return driver.say(f"Removed: {chosen.allows} · {chosen.origin}", DIM)


def _open(driver: Driver, words: str) -> None:
    session, (specialist, brief) = driver.session, _split(words)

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


def _undo(driver: Driver) -> None:
    async def work() -> None:
        driver.say(await driver.session.undo())

    driver.begin("Undoing", work)


def _compact(driver: Driver) -> None:
    async def work() -> None:
        if not await driver.session.compact():
            driver.say("There is nothing to compact yet.", DIM)

    driver.begin("Compacting", work)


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


def _split(text: str) -> tuple[str, str]:
    first, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return first, rest


COMMANDS: dict[str, SlashCommand] = {
    "/instances": SlashCommand(
        "list the open instances; stop N|all; tell N TEXT",
        _instances,
        takes_words=True,
        actions={"stop": "stop one and all that it opened", "tell": "send one a message"},
        handle_actions={"stop": {"all": "every instance"}, "tell": {}},
    ),
    "/open": SlashCommand("open an instance yourself: SPECIALIST BRIEF", _open, takes_words=True),
    "/check": SlashCommand("show or set the command that coders' patches must pass", _check, takes_words=True),
    "/plan": SlashCommand("turn plan mode on or off", _plan, takes_words=True),
    "/permissions": SlashCommand(
        "list the standing approvals; remove N", _permissions, takes_words=True, actions={"remove": "take one away"}
    ),
    "/why": SlashCommand("follow a CLAIM down to its evidence", _why, takes_words=True),
    "/changeset": SlashCommand(
        "show the gathered edits; open, accept or discard",
        _changeset,
        takes_words=True,
        actions={"open": "gather edits without asking", "accept": "keep them", "discard": "restore the files"},
    ),
    "/undo": SlashCommand("take back the last turn's changes to files", _undo),
    "/rewind": SlashCommand("go back to just before an earlier turn", _in("going_back", "offer_turns")),
    "/resume": SlashCommand("go on with another session", _in("going_back", "offer_sessions"), takes_words=True),
    "/diff": SlashCommand("show what this session has changed", _in("inspecting", "show_diff")),
    "/context": SlashCommand("show what fills the model's window", _in("inspecting", "show_context")),
    "/copy": SlashCommand("copy the last answer", _in("inspecting", "copy_answer")),
    "/handoff": SlashCommand("draft a brief, and start a clean session from it", _handoff),
    "/model": SlashCommand("show the model, or switch to PROVIDER:NAME", _model, takes_words=True),
    "/effort": SlashCommand(
        "show or set how hard the model reasons",
        _effort,
        takes_words=True,
        actions={"low": "quick and cheap", "medium": "the middle", "high": "slow and thorough"},
    ),
    "/cost": SlashCommand("what the session has cost, by agent and model", _cost),
    "/compact": SlashCommand("replace the earlier conversation by a summary", _compact),
    "/new": SlashCommand("end this session and start another", lambda driver: driver.restart(), synonym="/clear"),
    "/help": SlashCommand("commands and keys", _help),
    "/exit": SlashCommand(
        "end the session and leave", lambda driver: driver.view(lambda view: view.leave()), synonym="/quit"
    ),
}
