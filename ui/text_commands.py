"""The slash commands whose whole effect on a screen is a text. The terminal and editors share them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.ui.text import chain_lines, cost_lines, ended_text, instance_line

if TYPE_CHECKING:
    from ivralo.actors.session import Session


@frozen
class TextCommand:
    about: str
    run: Callable[[Session, str], Awaitable[str]]
    hint: str = ""
    """The words that it takes, if any."""
    job: str = ""
    """What a screen says meanwhile, if it needs the session to itself."""


def split_word(text: str) -> tuple[str, str]:
    first, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return first, rest


async def _instances(session: Session, words: str) -> str:
    action, rest = split_word(words)
    handle, text = split_word(rest)
    match action.lower(), handle.lower(), text:
        case "", _, _:
            return "\n".join(map(instance_line, session.instances())) or "No instance is open."
        case "stop", _, "" if handle:
            return ended_text(await session.stop(handle.lower())) or "No instance is open."
        case "tell", _, _ if text:
            if not session.tell(handle, text):
                raise Problem(f"instance {handle} has already finished, and did not get it")
            return ""
    raise Problem("use /instances, /instances stop N, /instances stop all or /instances tell N TEXT")


async def _why(session: Session, claim: str) -> str:
    if not claim:
        raise Problem("give the claim to follow, as in /why deploy 41 broke the job")
    return "\n".join(chain_lines(session.why(claim)))


async def _cost(session: Session, _: str) -> str:
    return "\n".join(cost_lines(session.spending()))


async def _check(session: Session, command: str) -> str:
    if command:
        session.set_check("" if command.lower() == "off" else command)
    said = f"Every coder's patch here is checked with: {session.check}\n/check off forgets it."
    return said if session.check else "No check is set. /check CMD sets one, such as /check pytest -q"


async def _effort(session: Session, word: str) -> str:
    if word:
        session.set_effort(word)
    advice = ", until you leave." if word else ". /effort takes low, medium or high."
    return f"The effort is {session.effort or 'the usual one of the model'}{advice}"


async def _permissions(session: Session, words: str) -> str:
    found, (action, number) = session.permissions(), split_word(words)
    if not words:
        lines = [f"{at}. {one.allows} · {one.origin}" for at, one in enumerate(found, 1)]
        return "\n".join([*lines, "/permissions remove N takes one away."]) if lines else "Everything asks."
    if action.lower() != "remove" or number not in map(str, range(1, len(found) + 1)):
        raise Problem("use /permissions to list the rules, and /permissions remove N with a number from that list")
    (chosen := found[int(number) - 1]).remove()
    return f"Removed: {chosen.allows} · {chosen.origin}"


async def _compact(session: Session, _: str) -> str:
    return "" if await session.compact() else "There is nothing to compact yet."


TEXT_COMMANDS = {
    "instances": TextCommand("list the open instances; stop N|all; tell N TEXT", _instances, "stop N | tell N TEXT"),
    "check": TextCommand("show or set the command that coders' patches must pass", _check, "CMD | off"),
    "permissions": TextCommand("list the standing approvals; remove N", _permissions, "remove N"),
    "why": TextCommand("follow a CLAIM down to its evidence", _why, "CLAIM"),
    "undo": TextCommand("take back the last turn's changes to files", lambda session, _: session.undo(), job="Undoing"),
    "effort": TextCommand("show or set how hard the model reasons", _effort, "low | medium | high"),
    "cost": TextCommand("what the session has cost, by agent and model", _cost),
    "compact": TextCommand("replace the earlier conversation by a summary", _compact, job="Compacting"),
}
