"""Anthropic, and other servers that speak its Messages API."""

from typing import TYPE_CHECKING

from attrs import evolve

from ivralo.runtime.models.descriptor import HttpProvider
from ivralo.runtime.models.messages import Endpoint

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel


class Anthropic(HttpProvider):
    name = "anthropic"
    address_variable = "ANTHROPIC_BASE_URL"
    default_address = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"
    suggested = ("claude-sonnet-4-5",)

    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        from ivralo.runtime.models.protocols.anthropic import AnthropicModel

        address = self.address(endpoint)
        address = evolve(address, path=address.path.removesuffix("/v1"))
        model = AnthropicModel(f"{self.name}:{name}", name, address, self.key(endpoint), endpoint.window)
        model.recovers_calls = not self.is_official(address)
        return model


PROVIDER = Anthropic()
