"""The filters and merge drivers that a patch needs on a machine where they cannot be confined, and so need a yes."""

import os
import re
import shlex
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import frozen

from ivralo.runtime.git import drivers
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.trees import attribute_values
from ivralo.runtime.objects.snapshots import version_of

WARNING = "They cannot be confined here, so they run with all your rights, as they do when you run git yourself."


@frozen(order=True)
class Program:
    """What a yes is given to. Once a script that the command names has changed, it is another program."""

    key: str
    command: str
    scripts: tuple[tuple[str, str | None], ...]
    """The files of the user's work tree that the command names, with their versions."""


async def needed(top: Path, *work_trees: Git) -> frozenset[Program]:
    """The programs that the attributes of these work trees select. Empty where they can be confined."""
    found: list[drivers.Driver] = []
    for git in work_trees:
        configured = [driver for driver in await git.list_drivers() if driver.is_needed]
        if not configured or await drivers.bubblewrap(top):
            continue
        names = set((await git.run("ls-files", "-z", "--cached", "--others", "--exclude-standard")).names)
        used = {("merge", (await git.run("config", "merge.default", check=False)).line)}
        for kind in {driver.kind for driver in configured}:
            used |= {(kind, name) for name in (await attribute_values(git, kind, names)).values()}
        found += [driver for driver in configured if (driver.kind, driver.name) in used]
    return await trio.to_thread.run_sync(lambda: frozenset(_program(top, one.key, one.command) for one in found))


@asynccontextmanager
async def allowing(top: Path, approved: Collection[Program]) -> AsyncIterator[None]:
    """Within the block, git may start those of the programs that are still what was approved."""
    now = await trio.to_thread.run_sync(lambda: {_program(top, one.key, one.command) for one in approved})
    with drivers.allowing(program.command for program in now if program in approved):
        yield


def listing(programs: Iterable[Program]) -> str:
    """One line for each, as git's settings have it."""
    return "\n".join(f"{program.key} = {program.command}" for program in sorted(programs))


def why_needed(programs: Iterable[Program]) -> str:
    """The start of a refusal."""
    commands = "; ".join(listing(programs).splitlines())
    return f"this repository needs git to run programs that cannot be confined here without bubblewrap ({commands})"


def _program(top: Path, key: str, command: str) -> Program:
    words = re.split(r"""[\s;&|()<>"'=]+""", command)
    with suppress(ValueError):
        words += shlex.split(command)
    places = {Path(os.path.realpath(top / word)) for word in words}
    scripts = (place for place in sorted(places) if place.is_relative_to(top) and os.path.isfile(place))
    return Program(key, command, tuple((str(place), version_of(place)) for place in scripts))
