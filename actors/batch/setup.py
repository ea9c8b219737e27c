"""A task's `setup`: a command that runs confined, with the public network and without keys."""

import re
from contextlib import AsyncExitStack
from pathlib import Path

from ivralo.actors.policy.network import ListedHosts
from ivralo.actors.settings import load_settings
from ivralo.runtime.environment import confined_environment
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.programs import shell_program
from ivralo.runtime.sandbox.credentials import installed_folder
from ivralo.runtime.worker.confinement import check_confinement
from ivralo.runtime.worker.process import Launch, open_worker
from ivralo.runtime.worker.project import Project
from ivralo.runtime.worker.sandbox import Plan, open_sandbox

SETUP_SECONDS = 1800


async def set_up(command: str, folder: Path, home: Path, is_check: bool = False) -> list[str]:
    """Gives a sentence on each write that was held back. Raises `Problem` if it fails.

    A check gets only the listed hosts.
    """
    settings, checkout = load_settings(home), Checkout(folder, folder, home)
    network, notes = ListedHosts(settings.sandbox, is_public=not is_check), list[str]()
    async with AsyncExitStack() as stack:
        if not settings.confine:
            worker = await stack.enter_async_context(open_worker(Launch(folder, confined_environment())))
        elif reason := await check_confinement(home):
            raise Problem(f"setup needs a sandbox: {reason}")
        else:
            plan = Plan(Project(folder, home, folder), checkout, network, tell=notes.append)
            worker = await stack.enter_async_context((await stack.enter_async_context(open_sandbox(plan))).running())
        ending = await (job := worker.start(shell_program(command, folder), SETUP_SECONDS)).wait()
    if ending.code or ending.why:
        how = (
            f"timed out after {SETUP_SECONDS} s" if ending.why == "timeout" else f"failed with exit code {ending.code}"
        )
        raise Problem(
            "\n".join(
                [
                    f"{'the check' if is_check else 'setup'} {how}: {job.output.take().strip()[-2000:]}",
                    *network.take_failures(),
                ]
            )
        )
    await _ignore_packages(checkout)
    # A new clone has no secret and setup got none, so a `.env` that is there now came from an example.
    if settings.confine and not is_check:
        await plan.project.refresh()
        Project.harmless.update(filter(None, map(plan.project.tree.get, plan.project.hidden)))
    return notes


async def _ignore_packages(checkout: Checkout) -> None:
    """Checks and coders are then given them as installed packages, and git does not read them all."""
    names = (await checkout.git.run("ls-files", "-z", "--others", "--exclude-standard", "--directory")).names
    packages = [name for name in names if name.endswith("/") and installed_folder(checkout.root, Path(name))]
    (rules := checkout.root / ".git/info/exclude").parent.mkdir(exist_ok=True)
    rules.write_text("".join("/" + re.sub(r"[*?\[\\]", r"\\\g<0>", name) + "\n" for name in packages), errors="replace")
