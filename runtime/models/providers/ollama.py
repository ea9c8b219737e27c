"""Ollama, by its own API. Its compatible one cannot set the window, and drops the oldest messages without a word."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from ivralo.runtime.models.descriptor import MOST_OFFERED, Finding, HttpProvider, Offer
from ivralo.runtime.models.listing import Listed
from ivralo.runtime.models.messages import Endpoint
from ivralo.runtime.models.prices import Seller
from ivralo.runtime.models.transport.address import Address

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel

PORT = 11434
DEFAULT_WINDOW = 32_768
"""Ollama's own default, 4,096 on most machines, is spent by the first file read."""


class Ollama(HttpProvider):
    name = "ollama"
    address_variable = "OLLAMA_HOST"
    rank = 80

    def address(self, endpoint: Endpoint) -> Address:
        """The server's root. As for Ollama itself, the address may leave out the scheme, the host or the port."""
        url = endpoint.base_url or os.environ.get(self.address_variable, "").strip()
        if "://" not in url:
            host, slash, path = url.partition("/")
            host = f"127.0.0.1{host}" if host[:1] in ("", ":") else host
            url = f"http://{host}{'' if re.search(r':[0-9]+$', host) else f':{PORT}'}{slash}{path}"
        return _root(Address.parse(url, "base_url" if endpoint.base_url else self.address_variable))

    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        from ivralo.runtime.models.protocols.ollama import OllamaModel

        window = endpoint.window or DEFAULT_WINDOW
        return OllamaModel(f"{self.name}:{name}", name, self.address(endpoint), self.key(endpoint), window)

    async def negotiate(self, model: "StreamingModel") -> "StreamingModel":
        from ivralo.runtime.models.protocols.ollama import check_version

        await check_version(model)
        return model

    async def in_place_of(self, chat: "StreamingModel") -> "StreamingModel | None":
        """The same model by Ollama's own API, if its port or its list looks like Ollama's and it proves to be so."""
        tagged = ":" in chat.listed.name and chat.listed.owner and chat.listed.window is None
        if not (chat.address.port == PORT or tagged):
            return None
        from ivralo.runtime.models.protocols.ollama import OllamaModel, check_version

        model = OllamaModel(chat.name, chat.wire_name, _root(chat.address), chat.api_key, chat.window or DEFAULT_WINDOW)
        model.extra_headers = chat.extra_headers
        return model if await check_version(model) else None

    async def offers(self, endpoint: Endpoint, home: Path) -> Sequence[Offer]:
        served = await self.client("", endpoint).served_models() or []
        return [Offer(f"{self.name}:{model.name}", "in your running Ollama") for model in served[:MOST_OFFERED]]

    def seller(self, name: str, endpoint: Endpoint) -> Seller | None:
        return None

    def unlisted(self, name: str, address: Address, served: list[Listed]) -> Finding:
        return Finding(
            "FIX", f"{self.name}:{name} is not in the Ollama at {address.authority}. Run: ollama pull {name}"
        )


def _root(address: Address) -> Address:
    return evolve(address, path=address.path.removesuffix("/v1").removesuffix("/api"))


PROVIDER = Ollama()
