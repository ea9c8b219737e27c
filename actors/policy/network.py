"""Which hosts one agent's confined programs may reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

import trio
from attrs import Factory, define, evolve

from ivralo.actors.events import Reached, Tainted
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.actors.policy.gate import Caller, Gate, said_no
from ivralo.actors.settings import Sandbox
from ivralo.runtime.errors import Refusal
from ivralo.runtime.hosts import Host
from ivralo.runtime.text import listed

if TYPE_CHECKING:
    from ivralo.runtime.worker.proxy import Leave

_ENTRY = "allow_hosts under [sandbox] in the user's settings"
_WARNING = "A plain yes counts as reading the web: the run then opens no other agent, and its standing approvals lapse."
_MOST_TOLD = 10


@define(eq=False)
class HostGuard:
    """The `Network` of a sandbox."""

    _gate: Gate
    _caller: Caller
    asks: bool = True
    """False for a check's."""
    _allowed: set[Host] = Factory(set)
    _denied: dict[Host, str] = Factory(dict)
    _asking: defaultdict[Host, trio.Lock] = Factory(lambda: defaultdict(trio.Lock))
    _on_trust: set[trio.CancelScope] = Factory(set)
    """The open connections that rest on a list."""
    _failures: dict[Host, str] = Factory(dict)

    @property
    def forwards(self) -> list[Host]:
        return self._gate.settings.sandbox.forwards

    @property
    def is_closed(self) -> bool:
        return not ((self._gate.attended and self.asks) or self._gate.settings.sandbox.hosts or self._project_hosts())

    def rules(self) -> str:
        """For the agent."""
        trusted = [] if self._caller.record.taint else [*self._gate.settings.sandbox.hosts, *self._project_hosts()]
        free = f"they may reach {listed(list(map(str, trusted)))}. For any other host" if trusted else "for any host"
        then = (
            "the user is asked, and a plain yes counts as reading the web"
            if self._gate.attended
            else "they are refused"
        )
        return (
            f"Your commands run in a sandbox with no direct network. Through the proxy in HTTPS_PROXY, {free} {then}. "
            "localhost is the sandbox's own, but for such listed ports. Only what you write in the project lasts, "
            "so declare new dependencies in the project's files. Package caches are warm, so --offline often does."
        )

    async def admit(self, host: Host) -> Leave:
        async with self._asking[_plain(host)]:
            if leave := self._standing(host):
                return leave
            if host.is_private or not (self._gate.attended and self.asks):
                lapsed = f"{_ENTRY} lapsed when this run read the web or an account"
                raise Refusal(lapsed if self._gate.settings.sandbox.allows(host) else f"it needs an entry in {_ENTRY}")
            if _plain(host) in self._denied:
                raise Refusal(self._denied[_plain(host)])
            return await self._ask(_plain(host))

    @contextmanager
    def passage(self, host: Host, leave: Leave) -> Iterator[None]:
        with trio.CancelScope() as scope:
            if leave != "yes":
                self._on_trust.add(scope)
                if self._caller.record.taint:
                    scope.cancel()
            try:
                yield
            finally:
                self._on_trust.discard(scope)
        if scope.cancelled_caught:
            self.failed(host, "the connection was closed when this run read the web or an account")

    def lapse(self) -> None:
        for scope in self._on_trust:
            scope.cancel()

    def connected(self, host: Host) -> None:
        if (name := str(_plain(host))) not in self._caller.record.task.reached:
            self._caller.emit(Reached(self._caller.who.run, name))

    def failed(self, host: Host, why: str) -> None:
        if len(self._failures) < _MOST_TOLD:
            self._failures[_plain(host)] = why

    def take_failures(self) -> list[str]:
        return _taken(self._failures)

    def _standing(self, host: Host) -> Leave | None:
        if not self._caller.record.taint:
            if self._gate.settings.sandbox.allows(host):
                return "entry"
            if _plain(host) in self._project_hosts():
                return "project"
        return "yes" if _plain(host) in self._allowed else None

    def _project_hosts(self) -> list[Host]:
        return [*map(Host.parse, self._gate.project.read().hosts)] if self._gate.attended else []

    async def _ask(self, host: Host) -> Leave:
        trust = (("p", f"trust {host} for this project"),)
        request = ApprovalRequest(
            "host", None, f"Let its command connect to {host}", warnings=(_WARNING,), choices=trust
        )
        answer, caller = await self._gate.decide(self._caller, request), self._caller
        if not answer.yes:
            self._denied[host] = said_no(answer)
            raise Refusal(said_no(answer))
        if answer.key == "p":
            self._gate.project.change(lambda old: evolve(old, hosts=tuple(dict.fromkeys([*old.hosts, str(host)]))))
            if not caller.record.taint:
                return "project"
        elif "web" not in caller.record.taint:
            caller.emit(Tainted(caller.who.run, "web"))
        self._allowed.add(host)
        return "yes"


@define(eq=False)
class ListedHosts:
    """The `Network` of a command that belongs to no agent."""

    _settings: Sandbox
    is_public: bool = False
    """Whether it may also reach any public host."""
    _failures: dict[Host, str] = Factory(dict)

    @property
    def forwards(self) -> list[Host]:
        return self._settings.forwards

    @property
    def is_closed(self) -> bool:
        return not (self.is_public or self._settings.hosts)

    async def admit(self, host: Host) -> Leave:
        if self._settings.allows(host):
            return "entry"
        if host.is_private or not self.is_public:
            raise Refusal(f"it needs an entry in {_ENTRY}")
        return "yes"

    def passage(self, host: Host, leave: Leave) -> AbstractContextManager[object]:
        return nullcontext()

    def connected(self, host: Host) -> None:
        pass

    def failed(self, host: Host, why: str) -> None:
        if len(self._failures) < _MOST_TOLD:
            self._failures[_plain(host)] = why

    def take_failures(self) -> list[str]:
        return _taken(self._failures)


def _taken(failures: dict[Host, str]) -> list[str]:
    return [f"[The sandbox did not let it reach {host}: {failures.pop(host)}.]" for host in list(failures)]


def _plain(host: Host) -> Host:
    """As the user is asked about it: the web's two ports go without saying."""
    return evolve(host, port=None) if host.port in (80, 443) else host
