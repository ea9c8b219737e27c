"""What follows from having read the web or an account. Everything here is pure."""

import re
from collections.abc import Container
from urllib.parse import unquote

from ivralo.actors.events import Effect, Taint
from ivralo.actors.policy.grants import Role
from ivralo.actors.policy.intent import Intent
from ivralo.runtime.errors import Refusal

_ADDRESS = re.compile(r"https?://(?:\[[\da-f:.]+\])?[^\s<>\"`\]]*", re.IGNORECASE)


class AfterWeb(Refusal):
    """Refused because the run has read the web."""


def check_taint(effect: Effect, taint: Taint, role: Role, assumed: str = "") -> None:
    if effect is Effect.OPEN and "web" in taint:
        raise AfterWeb(
            f"this run has read the web, so it sets no other agent to work{assumed}\n"
            + ("Do the work yourself, or tell" if role.faces_user else "Say so in your answer, and tell")
            + " the user that /open lets them read your brief and open it themselves, and that /handoff starts a "
            + "clean session."
        )


def could_leak(effect: Effect, intent: Intent, taint: Taint, known: Container[str]) -> bool:
    """Whether the call would carry words that a model chose, after outside text, to someone else's server."""
    if effect is Effect.FETCH:
        return bool(taint) and intent.address is not None and intent.address not in known
    return effect is Effect.SEARCH and "account" in taint


def addresses_in(text: str) -> tuple[str, ...]:
    """Each address as it stands, and without the punctuation that may belong to the sentence around it.

    A fragment is dropped, since no server gets to see it.
    """
    found: dict[str, None] = {}
    for written in _ADDRESS.findall(text):
        address = written.partition("#")[0]
        inside = _up_to_closing_bracket(address)
        found.update(dict.fromkeys([address, inside, inside.rstrip(".,;:!?'*")]))
    return tuple(found)


def without_echoes(text: str, query: str) -> str:
    """An engine may hand a query back as an address, which does not make it one that came from outside."""
    asked = unquote(query).casefold()

    def keep(found: re.Match[str]) -> str:
        forms = (unquote(form).casefold().partition("://")[2].rstrip("/") for form in addresses_in(found[0]))
        return "" if any(form in asked for form in forms) else found[0]

    return _ADDRESS.sub(keep, text)


def _up_to_closing_bracket(address: str) -> str:
    """Tells `[a link](https://x/a_(b))` from the text after it."""
    depth = 0
    for bracket in re.finditer(r"[()]", address):
        depth += 1 if bracket[0] == "(" else -1
        if depth < 0:
            return address[: bracket.start()]
    return address
