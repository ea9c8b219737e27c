"""The descriptor of a provider: all that the rest of ivralo knows about it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from os import environ
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from ivralo.runtime.models.listing import Listed, find_listed
from ivralo.runtime.models.messages import Endpoint, Model, ModelError, Progress
from ivralo.runtime.models.prices import Seller, seller_at
from ivralo.runtime.models.transport.address import Address, checked_headers, find_address, find_key

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel

ADDRESS_VARIABLE = "IVRALO_BASE_URL"
KEY_VARIABLE = "IVRALO_API_KEY"
"""These two serve whichever provider the settings name, ahead of its own variables."""
LISTING_SECONDS = 4
MOST_OFFERED = 4
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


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
    private_variables: tuple[str, ...] = ()
    """Others that go with its requests, such as extra headers. Commands never see them either."""
    needs_name = True
    """False if the provider's name alone stands for a default model."""
    downloads = False
    """Opening a model may download it, so a repository's files cannot choose one."""
    free = False
    """Its models cost nothing."""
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

    def seller(self, name: str, endpoint: Endpoint) -> Seller | None:
        """Under whom the price table may have the model. It uses no network."""
        return None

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
    """Models to offer ahead of the others that its server lists."""

    @abstractmethod
    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        """Make the model's client, without using the network. Raises `UsageProblem` for wrong settings."""

    def address(self, endpoint: Endpoint) -> Address:
        return find_address(endpoint.base_url, self.address_variable, self.default_address)

    def key(self, endpoint: Endpoint) -> str | None:
        """The key to send. The provider's own service needs one; another server that speaks its protocol may not."""
        required = self.key_variable is not None and self.is_official(self.address(endpoint))
        in_headers = any(name.lower() in _KEY_HEADERS for name in self.headers(endpoint))
        return find_key(endpoint.api_key, self.key_variable, required and not in_headers)

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        """Those to send beside the protocol's own, or in their place."""
        return checked_headers(endpoint.headers, "[headers] in the settings")

    def client(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        model = self.model(name, endpoint)
        model.extra_headers = {header.lower(): value for header, value in self.headers(endpoint).items()}
        return model

    def seller(self, name: str, endpoint: Endpoint) -> Seller | None:
        return seller_at(self.address(endpoint), name)

    def is_official(self, address: Address) -> bool:
        return bool(self.default_address) and address.is_under(Address.parse(self.default_address).host)

    def variables(self) -> tuple[str, ...]:
        own = (self.address_variable, self.key_variable, *self.private_variables)
        return tuple(filter(None, [ADDRESS_VARIABLE, KEY_VARIABLE, *own]))

    def check(self, name: str, endpoint: Endpoint) -> None:
        self.client(name, endpoint)

    @asynccontextmanager
    async def open(
        self, name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
    ) -> AsyncIterator["StreamingModel"]:
        import trio

        from ivralo.runtime.models.transport.lookup import recall, remember

        model = self.client(name, endpoint)
        # A generic server's list adds nothing to a window that is set.
        if (listed := recall(home, model.address, name)) is None and not (endpoint.window and self.generic):
            # What is wrong with the server or the key, the request itself will say.
            with trio.move_on_after(LISTING_SECONDS), suppress(ModelError):
                served = await model.served_models() or []
                # llama.cpp answers to any name with its one model.
                only = (one for one in served if one.owner == "llamacpp" and len(served) == 1)
                listed = find_listed(name, served) or next(only, Listed(name))
                remember(home, model.address, name, listed)
        model.adopt(listed or Listed(name))
        yield await self.negotiate(model)

    async def negotiate(self, model: "StreamingModel") -> "StreamingModel":
        """Ask the server what else must be known before the first request, and return the client to use."""
        return model

    async def offers(self, endpoint: Endpoint, home: Path) -> Sequence[Offer]:
        import trio

        given = next((name for name in self.credentials() if environ.get(name)), None)
        if given is None:
            return ()
        paid, served = f"paid for by your {given}", None
        try:
            with trio.move_on_after(LISTING_SECONDS):
                served = await self.client("", endpoint).served_models()
        except ModelError as error:
            paid = error.detail or str(error)
        usable = [model for model in served or () if model.lifecycle == "active"]
        first = [name for name in self.suggested if served is None or find_listed(name, usable)]
        names = list(dict.fromkeys([*first, *self.worth_offering(usable)]))[:MOST_OFFERED]
        return [Offer(f"{self.name}:{name}", paid) for name in names or [""]]

    def credentials(self) -> tuple[str, ...]:
        """The variables of which one is enough to use it."""
        return (self.key_variable,) if self.key_variable else ()

    def worth_offering(self, served: Sequence[Listed]) -> list[str]:
        """The names of those that can do an agent's work, the best choice first."""
        return [model.name for model in sorted(served, key=lambda model: -model.created)]

    async def examine(self, name: str, endpoint: Endpoint, home: Path) -> Finding:
        model = await self.negotiate(self.client(name, endpoint))
        server = model.address.authority
        if not (served := await model.served_models()) and (served is None or self.generic):
            doubt = "so only a request can check the name and key"
            return Finding("note", f"{model.name}: {server} answers but lists no models, {doubt}")
        listed = find_listed(name, served)
        if listed is None or listed.lifecycle == "retired":
            return self.unlisted(name, model.address, [one for one in served if one.lifecycle != "retired"])
        if listed.lifecycle == "deprecated":
            return Finding("note", f"{model.name} is served by {server}, but is soon to be retired")
        return Finding("ok", f"{model.name} is served by {server}")

    def unlisted(self, name: str, address: Address, served: list[Listed]) -> Finding:
        """What it means that the server does not list the model."""
        from difflib import get_close_matches

        nearest = ", ".join(get_close_matches(name, [model.name for model in served], 3, 0)) or "none"
        # llama.cpp takes any name, and Azure lists what could be deployed, not what is.
        if address.is_azure or any(model.owner == "llamacpp" for model in served):
            return Finding(
                "note", f"{self.name}:{name}: {address.authority} answers; only a request can check the name"
            )
        return Finding("FIX", f"{self.name}:{name} is not served by {address.authority}. Use one such as: {nearest}")
