"""The descriptor of a provider: all that the rest of ivralo knows about it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from os import environ
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from ivralo.runtime.models.messages import Endpoint, Model, Progress
from ivralo.runtime.models.transport.address import Address, find_address, find_key

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel

ADDRESS_VARIABLE = "IVRALO_BASE_URL"
KEY_VARIABLE = "IVRALO_API_KEY"
"""These two serve whichever provider the settings name, ahead of its own variables."""


class Offer(NamedTuple):
    """A model that the user could choose now."""

    model: str
    note: str


class Finding(NamedTuple):
    """A line of `ivralo doctor`."""

    mark: Literal["ok", "note", "FIX"]
    text: str


class Provider(ABC):
    name: str
    """What comes before the colon in a model's name. It is also the name of the provider's file."""
    key_variable: str | None = None
    """The variable that holds its key. Commands never see it."""
    needs_name = True
    """False if the provider's name alone stands for a default model."""
    downloads = False
    """Opening a model may download it, so a repository's files cannot choose one."""
    rank = 50
    """Its place among the offers, lowest first."""

    @abstractmethod
    def check(self, name: str, endpoint: Endpoint) -> None:
        """Raise `UsageProblem` for wrong settings, without using the network."""

    @abstractmethod
    def open(
        self, name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
    ) -> AbstractAsyncContextManager[Model]:
        """Get the model ready, and keep it so until the block ends."""

    @abstractmethod
    async def offers(self, endpoint: Endpoint, home: Path) -> Sequence[Offer]:
        """The models that would work on this machine. It pays for nothing and downloads nothing."""

    @abstractmethod
    async def examine(self, name: str, endpoint: Endpoint, home: Path) -> Finding:
        """Say whether the model would work. It pays for nothing and downloads nothing."""

    def variables(self) -> tuple[str, ...]:
        """The variables that a job needs in its environment to reach the same server with the same key."""
        return ()

    def absolute(self, name: str) -> str:
        """The name in a form that means the same model in any folder."""
        return name


class HttpProvider(Provider):
    """A provider whose models are on a server. A subclass fills in the attributes and defines `model`."""

    address_variable: str
    default_address = ""
    generic = False
    """It is the one to suggest for a server of which only the address is known."""
    suggested: tuple[str, ...] = ()
    """The models to offer a user who has its key."""

    @abstractmethod
    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        """Make the model's client, without using the network. Raises `UsageProblem` for wrong settings."""

    def address(self, endpoint: Endpoint) -> Address:
        return find_address(endpoint.base_url, self.address_variable, self.default_address)

    def key(self, endpoint: Endpoint) -> str | None:
        """The key to send. The provider's own service needs one; another server that speaks its protocol may not."""
        required = self.key_variable is not None and self.is_official(self.address(endpoint))
        return find_key(endpoint.api_key, self.key_variable, required)

    def is_official(self, address: Address) -> bool:
        return bool(self.default_address) and address.host == Address.parse(self.default_address).host

    def variables(self) -> tuple[str, ...]:
        return tuple(filter(None, [ADDRESS_VARIABLE, KEY_VARIABLE, self.address_variable, self.key_variable]))

    def check(self, name: str, endpoint: Endpoint) -> None:
        self.model(name, endpoint)

    @asynccontextmanager
    async def open(
        self, name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
    ) -> AsyncIterator["StreamingModel"]:
        yield await self.negotiate(self.model(name, endpoint))

    async def negotiate(self, model: "StreamingModel") -> "StreamingModel":
        """Ask the server what must be known before the first request, and return the client to use."""
        return model

    async def offers(self, endpoint: Endpoint, home: Path) -> Sequence[Offer]:
        if not (self.key_variable and environ.get(self.key_variable)):
            return ()
        return [Offer(f"{self.name}:{name}", f"paid for by your {self.key_variable}") for name in self.suggested]

    async def examine(self, name: str, endpoint: Endpoint, home: Path) -> Finding:
        model = await self.negotiate(self.model(name, endpoint))
        server = model.address.authority
        if (served := await model.served_models()) is None:
            doubt = "so only a request can check the name and key"
            return Finding("note", f"{model.name}: {server} answers but lists no models, {doubt}")
        if {name, f"{name}:latest"} & set(served):
            return Finding("ok", f"{model.name} is served by {server}")
        return self.unlisted(name, server, served)

    def unlisted(self, name: str, server: str, served: list[str]) -> Finding:
        """What it means that the server does not list the model. Many take an alias, or any name at all."""
        from difflib import get_close_matches

        advice = f"If requests fail, use one such as: {', '.join(get_close_matches(name, served, 3, 0)) or 'none'}"
        return Finding("note", f"{self.name}:{name}: {server} answers, but does not list that name. {advice}")
