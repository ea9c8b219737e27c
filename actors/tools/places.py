"""What the tools that act on the checkout share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ivralo.runtime.errors import Refusal
from ivralo.runtime.git.tracking import is_secret

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent

T = TypeVar("T")


class Showing:
    """Lets a call remember what its dialog showed, so that nothing else is carried out."""

    def same_as_shown(self, plan: T) -> T:
        if vars(self).setdefault("shown", plan) != plan:
            raise Refusal("the repository changed while the call waited. Make the call again")
        return plan


class Pinning:
    """Lets a call remember where its path led, so that a link changed during a dialog cannot redirect it."""

    def pin(self, place: Path) -> Path:
        if vars(self).setdefault("pinned", place) != place:
            raise Refusal("a link on that path changed while the call waited. Make the call again")
        return place


def place_to_read(agent: Agent, path: str) -> Path:
    place = agent.checkout.resolve(path)
    # A skill that is not committed is missing from a coder's worktree.
    if os.path.isabs(path) and not os.path.exists(place) and _in_skill(agent, real := Path(os.path.realpath(path))):
        return real
    return place


def is_shared(agent: Agent, place: Path) -> bool:
    return agent.checkout.holds(place) or _in_skill(agent, place)


async def why_private(agent: Agent, place: Path) -> str:
    """Why reading `place` is not the agent's by right; empty if it is."""
    if not is_shared(agent, place):
        if agent.checkout.in_home(place):
            return f"{place} is ivralo's own data"
        # Models often put a slash or an invented folder before a relative path.
        tails = (Path(*place.parts[start:]) for start in range(1, len(place.parts)))
        meant = next((tail for tail in tails if os.path.lexists(agent.checkout.root / tail)), None)
        return f"{place} is outside the checkout" + (f", whose own file is named {meant}" if meant else "")
    if await is_secret(agent.checkout, place):
        return f"{agent.checkout.name(place)} is an untracked secrets file"
    return ""


async def require_existing(agent: Agent, place: Path) -> None:
    if not os.path.lexists(place):
        from ivralo.runtime.git.listing import missing

        raise await missing(agent.checkout, place)


def _in_skill(agent: Agent, place: Path) -> bool:
    return any(place.is_relative_to(folder) for folder in agent.world.skill_folders)
