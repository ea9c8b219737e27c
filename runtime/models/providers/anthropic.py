"""Anthropic, and other servers that speak its Messages API."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from attrs import evolve

from ivralo.runtime.models.descriptor import HttpProvider
from ivralo.runtime.models.listing import Listed
from ivralo.runtime.models.messages import Endpoint
from ivralo.runtime.models.transport.address import find_key, headers_in

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel

TOKEN_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
HEADERS_VARIABLE = "ANTHROPIC_CUSTOM_HEADERS"
WORKSPACE_VARIABLE = "ANTHROPIC_WORKSPACE_ID"


class Anthropic(HttpProvider):
    name = "anthropic"
    address_variable = "ANTHROPIC_BASE_URL"
    default_address = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"
    private_variables = (TOKEN_VARIABLE, HEADERS_VARIABLE, WORKSPACE_VARIABLE)

    def credentials(self) -> tuple[str, ...]:
        return *super().credentials(), TOKEN_VARIABLE

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        token = None if find_key(endpoint.api_key, self.key_variable) else find_key(None, TOKEN_VARIABLE)
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        workspace = {"anthropic-workspace-id": named} if (named := find_key(None, WORKSPACE_VARIABLE)) else {}
        return bearer | workspace | headers_in(HEADERS_VARIABLE) | super().headers(endpoint)

    def worth_offering(self, served: Sequence[Listed]) -> list[str]:
        """The newest of each line, which the list has first. Sonnet leads, as the usual balance of price and skill."""
        lines = {re.sub(r"[-\d]+", "", model.name): model.name for model in reversed(served)}
        newest = [model.name for model in served if model.name in lines.values()]
        return sorted(newest, key=lambda name: "sonnet" not in name)

    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        from ivralo.runtime.models.protocols.anthropic import AnthropicModel

        address = self.address(endpoint)
        address = evolve(address, path=address.path.removesuffix("/v1"))
        model = AnthropicModel(f"{self.name}:{name}", name, address, self.key(endpoint), endpoint.window)
        model.recovers_calls = not self.is_official(address)
        return model


PROVIDER = Anthropic()
