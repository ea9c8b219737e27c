"""A task's `setup`: a command that runs confined, with the public network and without keys."""

import re
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from pathlib import Path

from attrs import Factory, define

from ivralo.actors.settings import Sandbox, load_settings
from ivralo.runtime.environment import confined_environment
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.hosts import Host
from ivralo.runtime.programs import shell_program
from ivralo.runtime.sandbox.credentials import installed_folder
from ivralo.runtime.worker.confinement import check_confinement
from ivralo.runtime.worker.process import Launch, open_worker
from ivralo.runtime.worker.project import Project
from ivralo.runtime.worker.proxy import Leave
from ivralo.runtime.worker.sandbox import Plan, open_sandbox

SETUP_SECONDS = 1800


@define
class _PublicNetwork:
    _sandbox: Sandbox
    failures: dict[str, None] = Factory(dict)
    is_closed = False

    @property
    def forwards(self) -> list[Host]:
        return self._sandbox.forwards

    async def admit(self, host: Host) -> Leave:
        if self._sandbox.allows(host):
            return "entry"
        if host.is_private:
            raise Refusal("it needs an entry in allow_hosts under [sandbox] in the settings")
        return "yes"

    def passage(self, host: Host, leave: Leave) -> AbstractContextManager[object]:
        return nullcontext()

    def connected(self, host: Host) -> None:
        pass

    def failed(self, host: Host, why: str) -> None:
        self.failures[f"\nThe sandbox did not let it reach {host}: {why}"] = None


async def set_up(command: str, folder: Path, home: Path) -> list[str]:
    """Gives a sentence on each write that was held back. Raises `Problem` if it fails."""
    settings, checkout = load_settings(home), Checkout(folder, folder, home)
    network, notes = _PublicNetwork(settings.sandbox), list[str]()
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
        raise Problem(f"setup {how}: {job.output.take().strip()[-2000:]}{''.join(list(network.failures)[:5])}")
    await _ignore_packages(checkout)
    return notes


async def _ignore_packages(checkout: Checkout) -> None:
    """Checks and coders are then given them as installed packages, and git does not read them all."""
    names = (await checkout.git.run("ls-files", "-z", "--others", "--exclude-standard", "--directory")).names
    packages = [name for name in names if name.endswith("/") and installed_folder(checkout.root, Path(name))]
    (rules := checkout.root / ".git/info/exclude").parent.mkdir(exist_ok=True)
    rules.write_text("".join("/" + re.sub(r"[*?\[\\]", r"\\\g<0>", name) + "\n" for name in packages), errors="replace")
