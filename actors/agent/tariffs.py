"""The price of each model of a session."""

import trio

from ivralo.actors.events import UNKNOWN_COST, Cost
from ivralo.actors.settings import Settings, provider_of
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models import providers
from ivralo.runtime.models.messages import Usage
from ivralo.runtime.models.prices import Price, Seller, Tariff, look_up


class Tariffs:
    """The table is first read while a reply streams, so that it delays no request."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._required = False
        self._sellers: dict[str, Seller | None] = {}
        self._listed: dict[str, Tariff | None] = {}
        self._begun: set[str] = set()

    def require(self, *models: str) -> None:
        """From now on, refuse a model that has no price."""
        self._required = True
        for model in models:
            self.check(model)

    def check(self, model: str) -> None:
        if self._required and self._tariff(model) is None:
            raise UsageProblem(
                f"--max-cost cannot be kept, as the price of {model} is unknown. Give it under [prices] in the "
                f'settings: [prices."{model}"] with input, cached and output, in dollars for a million tokens'
            )

    def prefetch(self, model: str) -> None:
        if model not in self._begun:
            self._begun.add(model)
            if self._seller(model):
                trio.lowlevel.start_thread_soon(lambda: self.read_table(model), lambda _: None)

    def read_table(self, model: str) -> Tariff | None:
        """It blocks, the first time."""
        if model not in self._listed:
            self._listed[model] = look_up(seller) if (seller := self._seller(model)) else None
        return self._listed[model]

    def has_read(self, model: str) -> bool:
        return model in self._listed or not self._seller(model)

    def window(self, model: str) -> int | None:
        """None until the table has been read."""
        return listed.window if (listed := self._listed.get(model)) else None

    def cost(self, model: str, usage: Usage) -> Cost:
        return Cost(tariff.cost(usage)) if (tariff := self._tariff(model)) else UNKNOWN_COST

    def _tariff(self, model: str) -> Tariff | None:
        if own := self._settings.prices.get(model):
            return own
        free = any(one.free for one in providers.descriptors() if one.name == provider_of(model))
        return Price(0, 0) if free else self.read_table(model)

    def _seller(self, model: str) -> Seller | None:
        if model not in self._sellers:
            try:
                provider, name = providers.find(model)
                self._sellers[model] = provider.seller(name, self._settings.endpoint(model))
            except UsageProblem:  # A program's own model has no provider.
                self._sellers[model] = None
        return self._sellers[model]
