"""A task's `setup`: a command that runs confined, with the public network and without keys."""

import re
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing, nullcontext
from pathlib import Path

from attrs import Factory, define

from ivralo.actors.settings import Sandbox, load_settings
from ivralo.runtime.environment import confined_environment
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.watching import Watch
from ivralo.runtime.hosts import Host
from ivralo.runtime.programs import shell_program
from ivralo.runtime.worker.confinement import check_confinement, open_in_workspace
from ivralo.runtime.worker.dependencies import dependency_of
from ivralo.runtime.worker.process import Launch, Worker, open_worker
from ivralo.runtime.worker.proxy import Leave
from ivralo.runtime.worker.workspace_view import survey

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


async def set_up(command: str, folder: Path, home: Path) -> None:
    """Raises `Problem` if it fails."""
    settings, checkout = load_settings(home), Checkout(folder, folder, home)
    network = _PublicNetwork(settings.sandbox)
    with closing(Watch(checkout)) as watch:
        opening: AbstractAsyncContextManager[Worker]
        if not settings.confine:
            opening = open_worker(Launch(folder, confined_environment()))
        elif reason := await check_confinement():
            raise Problem(f"setup needs a sandbox: {reason}")
        else:
            opening = open_in_workspace(checkout, before := await watch.look(), await survey(checkout, before), network)
        async with opening as worker:
            ending = await (job := worker.start(shell_program(command, folder), SETUP_SECONDS)).wait()
    if ending.code or ending.why:
        how = (
            f"timed out after {SETUP_SECONDS} s" if ending.why == "timeout" else f"failed with exit code {ending.code}"
        )
        raise Problem(f"setup {how}: {job.output.take().strip()[-2000:]}{''.join(list(network.failures)[:5])}")
    await _ignore_packages(checkout)


async def _ignore_packages(checkout: Checkout) -> None:
    """Checks and coders are then given them as installed packages, and git does not read them all."""
    names = (await checkout.git.run("ls-files", "-z", "--others", "--exclude-standard", "--directory")).names
    packages = [name for name in names if name.endswith("/") and dependency_of(checkout.root, Path(name))]
    (rules := checkout.root / ".git/info/exclude").parent.mkdir(exist_ok=True)
    rules.write_text("".join("/" + re.sub(r"[*?\[\\]", r"\\\g<0>", name) + "\n" for name in packages), errors="replace")
