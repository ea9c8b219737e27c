"""Any server that speaks Chat Completions."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.descriptor import MOST_OFFERED, Finding, HttpProvider, Offer
from ivralo.runtime.models.messages import Endpoint
from ivralo.runtime.models.providers.ollama import PROVIDER as OLLAMA
from ivralo.runtime.models.providers.openai import PROVIDER as OPENAI, azure_key
from ivralo.runtime.models.transport.address import find_key

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel


class Chat(HttpProvider):
    name = "chat"
    address_variable = OPENAI.address_variable
    key_variable = OPENAI.key_variable
    private_variables = OPENAI.private_variables
    generic = True

    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        from ivralo.runtime.models.protocols.chat import ChatModel

        if not (endpoint.base_url or os.environ.get(self.address_variable)):
            fix = 'set IVRALO_BASE_URL, or base_url = "http://127.0.0.1:8080/v1" in config.toml'
            raise UsageProblem(f"chat:{name} needs its server's address: {fix}")
        address = self.address(endpoint)
        if OPENAI.is_official(address):  # Its current models refuse tools over Chat Completions.
            model = OPENAI.model(name, endpoint)
            model.name = f"{self.name}:{name}"
            return model
        key = azure_key(endpoint, address) or find_key(
            endpoint.api_key, self.key_variable if self._is_paired(endpoint) else None
        )
        return ChatModel(f"{self.name}:{name}", name, address, key, endpoint.window)

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        return OPENAI.headers(endpoint) if self._is_paired(endpoint) else super().headers(endpoint)

    async def negotiate(self, model: "StreamingModel") -> "StreamingModel":
        return await OLLAMA.in_place_of(model) or model

    async def offers(self, endpoint: Endpoint, home: Path) -> Sequence[Offer]:
        if not endpoint.base_url:
            return ()
        names = OPENAI.worth_offering(await self.client("", endpoint).served_models() or ())[:MOST_OFFERED]
        return [Offer(f"{self.name}:{name}", "on the server at base_url") for name in names]

    async def examine(self, name: str, endpoint: Endpoint, home: Path) -> Finding:
        from ivralo.runtime.models.transport.lookup import fetch_json

        if (model := self.client(name, endpoint)).address.is_under("openrouter.ai"):  # Its list is open to any key.
            with model.plain_errors():
                await fetch_json(model.root, "/key", model.all_headers())
        return await super().examine(name, endpoint, home)

    def _is_paired(self, endpoint: Endpoint) -> bool:
        """OpenAI's variables must not reach another company merely because both are set up on this machine."""
        usual, address = os.environ.get(self.address_variable, ""), self.address(endpoint)
        same = (endpoint.base_url or usual).rstrip("/") == usual.rstrip("/")
        return same or address.loopback or OPENAI.is_official(address)


PROVIDER = Chat()
