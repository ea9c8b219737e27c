"""OpenAI, and other servers that speak its Responses API."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ivralo.runtime.models.descriptor import HttpProvider
from ivralo.runtime.models.listing import Listed
from ivralo.runtime.models.messages import Endpoint
from ivralo.runtime.models.transport.address import Address, find_key, headers_in

if TYPE_CHECKING:
    from ivralo.runtime.models.transport.streaming import StreamingModel

HEADER_VARIABLES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
HEADERS_VARIABLE = "OPENAI_CUSTOM_HEADERS"
AZURE_KEY_VARIABLE = "AZURE_OPENAI_API_KEY"
_NO_AGENT = (
    r"audio|realtime|\blive|tts|transcri|whisper|image|dall-e|sora|embed|rerank|moderation|davinci|babbage|^ft:"
    r"|^(chatgpt|gpt-|o\d).*(search|instruct|chat-latest|-pro\b|-\d{4}-\d\d-\d\d$)"
)


def azure_key(endpoint: Endpoint, address: Address) -> str | None:
    return find_key(endpoint.api_key, AZURE_KEY_VARIABLE) if address.is_azure else None


class OpenAI(HttpProvider):
    name = "openai"
    address_variable = "OPENAI_BASE_URL"
    default_address = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"
    private_variables = (*HEADER_VARIABLES.values(), HEADERS_VARIABLE, AZURE_KEY_VARIABLE)

    def key(self, endpoint: Endpoint) -> str | None:
        return azure_key(endpoint, self.address(endpoint)) or super().key(endpoint)

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        named = {header: key for header, variable in HEADER_VARIABLES.items() if (key := find_key(None, variable))}
        return named | headers_in(HEADERS_VARIABLE) | super().headers(endpoint)

    def worth_offering(self, served: Sequence[Listed]) -> list[str]:
        """The list also has models for speech, pictures and embeddings, and dated copies of the others."""
        names = [name for name in super().worth_offering(served) if not re.search(_NO_AGENT, name)]
        return sorted(names, key=lambda name: not name.startswith("gpt-"))

    def model(self, name: str, endpoint: Endpoint) -> "StreamingModel":
        from ivralo.runtime.models.protocols.responses import ResponsesModel

        address = self.address(endpoint)
        model = ResponsesModel(f"{self.name}:{name}", name, address, self.key(endpoint), endpoint.window)
        model.recovers_calls = not self.is_official(address)
        return model


PROVIDER = OpenAI()
