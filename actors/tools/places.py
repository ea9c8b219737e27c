"""What the tools that act on the checkout share."""

from __future__ import annotations

import os
from pathlib import Path

from ivralo.actors.tools.context import Context
from ivralo.runtime.git.tracking import is_secret

LINK = "a link on that path"


def place_to_read(context: Context, path: str) -> Path:
    place = context.checkout.resolve(path)
    # A skill that is not committed is missing from a coder's worktree.
    if os.path.isabs(path) and not os.path.exists(place) and _in_skill(context, real := Path(os.path.realpath(path))):
        return real
    if context.checkout is not context.workspace and not os.path.lexists(place) and context.checkout.holds(place):
        return _users_dependency(context, place.relative_to(context.checkout.root)) or place
    return place


def _users_dependency(context: Context, name: Path) -> Path | None:
    """A worktree has installed packages only for its commands, so file tools read the user's."""
    from ivralo.runtime.worker.dependencies import dependency_of

    folder, workspace = dependency_of(context.workspace.root, name), context.workspace.root
    if folder and not any((context.checkout.root / folder).glob("*")) and (workspace / name).exists():
        return Path(os.path.realpath(workspace / name))
    return None


def is_shared(context: Context, place: Path) -> bool:
    checkout = context.checkout
    return (
        checkout.holds(place) or _in_skill(context, place) or checkout.in_added(place) or is_installed(context, place)
    )


def is_installed(context: Context, place: Path) -> bool:
    """Whether it is a dependency's or a toolchain's, and none of the checkout's own."""
    if context.checkout.holds(place) or context.checkout.in_home(place):
        return False
    from ivralo.runtime.sandbox.credentials import holds_credentials
    from ivralo.runtime.sandbox.toolchains import is_installed_code
    from ivralo.runtime.worker.dependencies import dependency_of

    workspace = context.workspace.root
    if place.is_relative_to(workspace):
        return dependency_of(workspace, place.relative_to(workspace)) is not None and not holds_credentials(place)
    return is_installed_code(place, workspace) and not holds_credentials(place)


async def why_private(context: Context, place: Path) -> str:
    """Why reading `place` is not the agent's by right; empty if it is."""
    if not is_shared(context, place):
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
