"""The filters and merge drivers that a patch needs on a machine where they cannot be confined, and so need a yes."""

from collections.abc import Awaitable, Callable

import trio

from ivralo.runtime.errors import Refusal
from ivralo.runtime.git import drivers
from ivralo.runtime.git.claims import within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.patches import PATCH_SECONDS
from ivralo.runtime.git.trees import attribute_values
from ivralo.runtime.text import encodable

WARNING = "They cannot be confined here, so they run with all your rights, as they do when you run git yourself."


async def approve(ask: Callable[[str], Awaitable[object]], *work_trees: Git) -> None:
    """Get a yes for the programs that these work trees need, unless they have one or can be confined.

    `ask` is given a line for each, as git's settings have it, and raises `Refusal` for a no.
    """
    with within(PATCH_SECONDS, "reading git's attributes"):
        programs = {program for git in work_trees for program in await _needed(git)} - drivers.approved.get()
    if lines := sorted(encodable(f"{driver.key} = {driver.command}") for driver, _ in programs):
        try:
            await ask("\n".join(lines))
        except Refusal as refusal:
            why = "this repository needs git to run programs that cannot be confined here without bubblewrap"
            raise Refusal(f"{why} ({'; '.join(lines)}): {refusal}") from None
        drivers.approved.get().update(programs)


async def _needed(git: Git) -> list[drivers.Program]:
    """The programs that the work tree's attributes select. Empty where they can be confined."""
    top, configured = git.origin or git.folder, [driver for driver in await git.list_drivers() if driver.is_needed]
    if not configured or await drivers.bubblewrap(top):
        return []
    names = set((await git.run("ls-files", "-z", "--cached", "--others", "--exclude-standard")).names)
    used = {("merge", (await git.run("config", "merge.default", check=False)).line)}
    for kind in {driver.kind for driver in configured}:
        used |= {(kind, name) for name in (await attribute_values(git, kind, names)).values()}
    found = [driver for driver in configured if (driver.kind, driver.name) in used]
    return await trio.to_thread.run_sync(lambda: [driver.as_program(top) for driver in found])
