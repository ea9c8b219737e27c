"""What the tools that act on the checkout share."""

from __future__ import annotations

import os
from pathlib import Path

from ivralo.actors.tools.context import Context
from ivralo.runtime.git.checkout import is_secret

LINK = "a link on that path"


async def place_to_read(context: Context, path: str) -> Path:
    place, checkout = context.checkout.resolve(path), context.checkout
    # A skill that is not committed is missing from a coder's worktree.
    if os.path.isabs(path) and not os.path.exists(place) and _in_skill(context, real := Path(os.path.realpath(path))):
        return real
    if checkout is not context.workspace and not os.path.lexists(place) and checkout.holds(place):
        # Its commands see the user's ignored files too.
        users = context.workspace.resolve(str(place.relative_to(checkout.root)))
        return (
            users
            if os.path.exists(users) and await _is_layered(context, context.workspace.root / checkout.name(place))
            else place
        )
    return place


async def _is_layered(context: Context, place: Path) -> bool:
    """Whether it is an ignored file of the workspace."""
    workspace = context.workspace
    return workspace.holds(place) and bool(await workspace.git.ignored([workspace.name(place)]))


async def _is_shared(context: Context, place: Path) -> bool:
    checkout = context.checkout
    if checkout.holds(place) or _in_skill(context, place) or checkout.in_added(place):
        return True
    from ivralo.runtime.sandbox.credentials import holds_credentials
    from ivralo.runtime.sandbox.toolchains import is_installed_code

    if checkout.in_home(place) or holds_credentials(place):
        return False
    return is_installed_code(place, context.workspace.root) or await _is_layered(context, place)


async def why_private(context: Context, place: Path) -> str:
    """Why reading `place` is not the agent's by right; empty if it is."""
    if not await _is_shared(context, place):
        if context.checkout.in_home(place):
            return f"{place} is ivralo's own data"
        # Models often put a slash or an invented folder before a relative path.
        tails = (Path(*place.parts[start:]) for start in range(1, len(place.parts)))
        meant = next((tail for tail in tails if os.path.lexists(context.checkout.root / tail)), None)
        return f"{place} is outside the checkout" + (f", whose own file is named {meant}" if meant else "")
    if await is_secret(context.checkout, place):
        return f"{context.checkout.name(place)} is an untracked secrets file"
    return ""


async def require_existing(context: Context, place: Path) -> None:
    if not os.path.lexists(place):
        from ivralo.runtime.git.listing import missing

        raise await missing(context.checkout, place)


def _in_skill(context: Context, place: Path) -> bool:
    return any(place.is_relative_to(skill.folder) for skill in context.skills.values())
