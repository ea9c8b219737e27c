"""OpenAI, and other servers that speak its Responses API."""

from typing import TYPE_CHECKING

from ivralo.runtime.models.descriptor import HttpProvider
from ivralo.runtime.models.messages import Endpoint

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel


class OpenAI(HttpProvider):
    name = "openai"
    address_variable = "OPENAI_BASE_URL"
    default_address = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"
    suggested = ("gpt-5.4",)

    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        from ivralo.runtime.models.protocols.responses import ResponsesModel

        address = self.address(endpoint)
        model = ResponsesModel(f"{self.name}:{name}", name, address, self.key(endpoint), endpoint.window)
        model.recovers_calls = not self.is_official(address)
        return model


PROVIDER = OpenAI()
