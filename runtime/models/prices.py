"""What a model's tokens cost: by the user's own prices, or by the table of genai-prices, which is slow to import."""

import functools
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from attrs import frozen

from ivralo.runtime.models.messages import Usage
from ivralo.runtime.models.transport.address import Address

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_CLOSED_MODEL = re.compile(r"(?:^|/)((?:claude-|gpt-\d|o\d|gemini-|grok-)[^/]*)$", re.IGNORECASE)
"""Only their makers run these, so a gateway is taken to pass on the maker's price. Open weights have none."""


class Tariff(Protocol):
    @property
    def window(self) -> int | None: ...

    def cost(self, usage: Usage) -> float:
        """In dollars."""


@frozen
class Price:
    """In dollars for a million tokens."""

    input: float
    output: float
    cached: float | None = None
    """For input that is read from the provider's cache. By default, the same as `input`."""

    @property
    def window(self) -> None:
        return None

    def cost(self, usage: Usage) -> float:
        cached = self.input if self.cached is None else self.cached
        fresh = usage.input - usage.cache_read
        return (fresh * self.input + usage.cache_read * cached + usage.output * self.output) / 1e6


@frozen
class Seller:
    """How to find a model in the table: by the address of a known service, else by its maker's name for it."""

    name: str
    url: str | None
    makers_name: str | None


def seller_at(address: Address, name: str) -> Seller | None:
    url = None if address.loopback else f"https://{address.host}{address.path}/"
    makers_name = found[1] if (found := _CLOSED_MODEL.search(name)) else None
    return Seller(name, url, makers_name) if url or makers_name else None


@frozen
class _Listed:
    provider: "Provider"
    model: "ModelInfo"

    @property
    def window(self) -> int | None:
        return self.model.context_window

    def cost(self, usage: Usage) -> float:
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.input,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.output,
        )
        return float(self.model.calc_price(counts, self.provider).total_price)


@functools.cache
def look_up(seller: Seller) -> Tariff | None:
    from genai_prices import Usage, calc_price

    if seller.name.endswith(":free"):
        return Price(0, 0)
    for name, url in (seller.url and seller.name, seller.url), (seller.makers_name, None):
        if name:
            with suppress(LookupError):
                found = calc_price(Usage(input_tokens=1000, output_tokens=1000), name, provider_api_url=url)
                if found.total_price:  # An entry with no prices is not free.
                    return _Listed(found.provider, found.model)
    return None
