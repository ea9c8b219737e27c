"""What follows from having read the web or an account. Everything here is pure."""

import re
from collections.abc import Container

from ivralo.actors.events import Kind, Taint
from ivralo.actors.tools.base import Effect, Intent
from ivralo.runtime.errors import Refusal

_ADDRESS = re.compile(r"https?://[^\s<>\"`\]]+", re.IGNORECASE)


def check_taint(effect: Effect, taint: Taint, kind: Kind) -> None:
    if effect is Effect.OPEN and "web" in taint:
        raise Refusal(
            "this run has read the web, so it sets no other agent to work. "
            + ("Do the work yourself, or tell" if kind == "main" else "Say so in your answer, and tell")
            + " the user that /handoff starts a clean session"
        )


def could_leak(effect: Effect, intent: Intent, taint: Taint, known: Container[str]) -> bool:
    """Whether the call would carry words that a model chose, after outside text, to someone else's server."""
    if effect is Effect.FETCH:
        return bool(taint) and intent.address not in known
    return effect is Effect.SEARCH and "account" in taint


def addresses_in(text: str) -> tuple[str, ...]:
    """Each address as it stands, and without the punctuation that may belong to the sentence around it."""
    found: dict[str, None] = {}
    for address in _ADDRESS.findall(text):
        bare = address.rstrip(".,;:!?'*")
        found.update(dict.fromkeys([address, bare, bare.removesuffix(")"), bare.rstrip(").,;:!?")]))
    return tuple(found)
