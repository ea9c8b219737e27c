"""Any server that speaks Chat Completions."""

import os
from typing import TYPE_CHECKING

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.descriptor import HttpProvider
from ivralo.runtime.models.messages import Endpoint
from ivralo.runtime.models.providers.ollama import PROVIDER as OLLAMA
from ivralo.runtime.models.providers.openai import PROVIDER as OPENAI
from ivralo.runtime.models.transport.address import find_key

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel


class Chat(HttpProvider):
    name = "chat"
    address_variable = OPENAI.address_variable
    key_variable = OPENAI.key_variable
    generic = True

    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        from ivralo.runtime.models.protocols.chat import ChatModel

        usual = os.environ.get(self.address_variable, "")
        if not (url := endpoint.base_url or usual):
            fix = 'set IVRALO_BASE_URL, or base_url = "http://127.0.0.1:8080/v1" in config.toml'
            raise UsageProblem(f"chat:{name} needs its server's address: {fix}")
        address = self.address(endpoint)
        if OPENAI.is_official(address):  # Its current models refuse tools over Chat Completions.
            model = OPENAI.model(name, endpoint)
            model.name = f"{self.name}:{name}"
            return model
        # OpenAI's key must not reach another company merely because both are set up on this machine.
        paired = address.loopback or url.rstrip("/") == usual.rstrip("/")
        key = find_key(endpoint.api_key, self.key_variable if paired else None)
        return ChatModel(f"{self.name}:{name}", name, address, key, endpoint.window)

    async def negotiate(self, model: "StreamingModel") -> "StreamingModel":
        return await OLLAMA.in_place_of(model) or model


PROVIDER = Chat()
