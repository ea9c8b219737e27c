"""The user's yes to a repository's file that starts programs."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from ivralo.actors.events import Waiting
from ivralo.actors.extensions.discovery import Place
from ivralo.actors.extensions.host import Host
from ivralo.actors.policy.approvals import ApprovalRequest, Asker
from ivralo.runtime.files.named_scripts import helpers_of, named_scripts
from ivralo.runtime.files.scripts import Scripts
from ivralo.runtime.objects.snapshots import version_of
from ivralo.runtime.text import listed
from ivralo.runtime.tracebacks import explain

HOW = "To trust it, run ivralo here, send a message and answer yes"

Programs = tuple[tuple[Path, str | None], ...]
"""Files, each with its version."""


def programs_of(command: str, folder: Path, repository: Path) -> Programs:
    """The repository's files that the command may run there."""
    named = named_scripts(command, folder := folder if folder.is_relative_to(repository) else repository)
    reached = dict.fromkeys(Scripts(folder).reached(named, command))
    reached |= {helper.resolve(): None for script in named for helper in helpers_of(script)}
    return tuple((path, version_of(path)) for path in reached if path.is_relative_to(repository))


@frozen
class Trust:
    """It is for one text in one place, with one version of each program."""

    place: Place
    text: str
    programs: Programs

    @property
    def given(self) -> bool:
        return self.place.repository is None or self._mark.exists()

    def earlier_marks(self) -> list[Path]:
        """One for each yes to any text in this place."""
        with suppress(OSError):
            return [mark for mark in self._mark.parent.iterdir() if mark.read_bytes() == self._label]
        return []

    def give(self) -> None:
        self._mark.parent.mkdir(exist_ok=True)
        self._mark.write_bytes(self._label)

    def question(self, title: str, detail: str, warnings: Sequence[str] = ()) -> ApprovalRequest:
        lines = ["They run as you, unconfined. A yes is remembered until the file changes."]
        if programs := [os.path.relpath(path, self.place.repository) for path, _ in self.programs]:
            lines.append(f"They run {listed(programs, 6)} of this repository. A change there asks again too.")
        return ApprovalRequest("trust", None, title, detail, warnings=(*lines, *warnings))

    async def ask(self, host: Host, question: ApprovalRequest) -> bool:
        assert host.dialogs
        host.emit(Waiting(host.session, "your answer", "user"))
        answer = await host.dialogs.ask(question, Asker(host.session, (host.session,), False), "main agent", "")
        if answer.yes:
            try:
                self.give()
            except OSError as error:
                host.notice(f"Your yes holds for this session only: {explain(error)}")
        return answer.yes

    @property
    def _label(self) -> bytes:
        return os.fsencode(self.place.path) + b"\n"

    @property
    def _mark(self) -> Path:
        # The place counts too: `node server.js` is another program in another repository.
        digest = hashlib.sha256(os.fsencode(self.place.path) + b"\0" + self.text.encode())
        for path, version in self.programs:
            digest.update(os.fsencode(f"\0{path}\0{version}"))
        return self.place.home / "trusted" / digest.hexdigest()
