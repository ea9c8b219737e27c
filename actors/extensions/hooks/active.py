"""The hooks that a session runs: the user's, and a repository's for as long as the user trusts them."""

from collections.abc import Sequence

import trio
from attrs import Factory, define, evolve

from ivralo.actors.extensions.hooks.files import GUARD, Hook, HookFile, Moment
from ivralo.actors.extensions.host import Host
from ivralo.actors.extensions.trust import HOW, Trust
from ivralo.runtime.files.text import in_thread


@define(eq=False)
class Hooks:
    _host: Host
    _files: list[HookFile]
    _agreed: set[Trust] = Factory(set)
    _asking: trio.Lock = Factory(trio.Lock)
    _told: set[str] = Factory(set)

    def declared(self, moment: Moment) -> list[Hook]:
        return [hook for file in self._files for hook in file.hooks if hook.moment == moment]

    @property
    def users_commands(self) -> list[str]:
        """Unlike a repository's hooks, these are trusted whatever becomes of their scripts."""
        return [hook.command for file in self._files for hook in file.hooks if not file.place.repository]

    async def trusted(self, hooks: Sequence[Hook], may_ask: bool) -> list[Hook]:
        """Those that may run now. A guard whose trust has ended comes with a fault: editing it must not lift it."""
        kept = []
        for file in list(self._files):
            if not (own := [hook for hook in hooks if hook.place == file.place]):
                continue
            if await self._is_trusted(file, may_ask):
                kept += own
            elif file in self._files:
                fault = f"{file.place.path} or a script of it has changed since the user trusted it. {HOW}"
                self.tell(f"The hooks do not run: {fault}.")
                kept += [evolve(hook, fault=hook.fault or fault) for hook in own if hook.moment == GUARD]
        return kept

    def tell(self, text: str) -> None:
        """Once, since a broken hook is broken at every call."""
        if text not in self._told:
            self._told.add(text)
            self._host.notice(text)

    async def _is_trusted(self, file: HookFile, may_ask: bool) -> bool:
        if file.place.repository is None:
            return True
        while not ((trust := await in_thread(file.trust)) in self._agreed or trust.given):
            if not (may_ask and self._host.dialogs):
                return False
            async with self._asking:
                if file not in self._files:
                    return False
                if trust in self._agreed or await trust.ask(self._host, file.question(trust)):
                    self._agreed.add(trust)  # The loop looks again: a script may have changed during the dialog.
                    continue
                self._files.remove(file)
                for mark in trust.earlier_marks():
                    mark.unlink(missing_ok=True)
                return False
        return True


async def activate(host: Host, files: list[HookFile]) -> Hooks:
    """Asks about each file that is not trusted. With nobody to ask, one that never was is left out."""
    kept = []
    for file in files:
        if host.dialogs or (trust := await in_thread(file.trust)).given or trust.earlier_marks():
            kept.append(file)
        else:
            host.notice(f"The hooks in {file.place.path} were skipped: it is not trusted. {HOW}.")
    hooks = Hooks(host, list(kept))
    await hooks.trusted([hook for file in kept for hook in file.hooks], may_ask=True)
    return hooks
