"""Which model each agent speaks to, and its price.

A model is opened at its first use, and closed once a switch leaves it unused.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

import trio

from ivralo.actors.events import UNKNOWN_COST, Cost, Event, Preparing, Replied, Reported, RunStarted
from ivralo.actors.record.record import Record
from ivralo.actors.settings import Settings, model_for, provider_of
from ivralo.actors.specialist import Specialist
from ivralo.runtime.actor import Task
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models import providers
from ivralo.runtime.models.messages import Connection, Model, Progress, Usage
from ivralo.runtime.models.prices import Price, Seller, Tariff, look_up
from ivralo.runtime.models.retry import Backoff
from ivralo.runtime.resources import Resources


class Living(Protocol):
    """An agent as the parts that a session shares see it. They are below `Agent`, which holds them."""

    who: RunStarted
    specialist: Specialist
    record: Record
    resources: Resources

    @property
    def next_task(self) -> Task[Any] | None: ...


class Models:
    def __init__(
        self,
        session: str,
        settings: Settings,
        home: Path,
        resources: Resources,
        agents: Mapping[str, Living],
        emit: Callable[[Event], None],
        model: str | Model,
    ) -> None:
        self._session, self._settings, self._home = session, settings, home
        self._resources, self._agents, self._emit = resources, agents, emit
        self._backoffs: dict[str, Backoff] = defaultdict(Backoff)
        self._open: dict[str, Model] = {}
        self._windows: dict[str, int] = {}
        self._free_lines: list[object] = []
        self._lines: dict[str, set[tuple[int, object]]] = defaultdict(set)
        """The keys of each model's connections."""
        self._replaced: set[str] = set()
        """Models to close once no agent uses them."""
        self._in_step: set[str] = set()
        """Runs that may be in the middle of a step with one of those."""
        self.tariffs = Tariffs(settings)
        self.effort = settings.effort
        """For agents whose specialists set none."""
        self._choose(model)

    def switch(self, model: str | Model, busy: bool) -> None:
        """Set the session's model. Every agent without one of its own uses it from its next request.

        `busy` says that the main agent is at work, which need not be a task: it may be compacting.
        """
        before = self.name
        self._choose(model)
        self._replaced = (self._replaced | {before}) - {self.name}
        for run, agent in self._agents.items():
            if (agent.next_task or (busy and not agent.who.parent)) and not agent.record.unanswered:
                self._in_step.add(run)
        self._close_unused()

    def follow(self, event: Event) -> None:
        if (self._replaced or self._in_step) and isinstance(event, Replied | Reported):
            self.step_ended(event.run)

    def step_ended(self, run: str) -> None:
        self._in_step.discard(run)
        self._close_unused()

    async def get(self, specialist: Specialist) -> Model:
        name = self._name_for(specialist)
        if name not in self._open:

            def progress(step: Progress) -> None:
                self._emit(Preparing(self._session, step.step, step.done, step.total))

            self.tariffs.check(name)
            endpoint = self._settings.endpoint(name)
            return await self._resources.get(name, lambda: providers.open_model(name, endpoint, self._home, progress))
        return self._open[name]

    @asynccontextmanager
    async def connection(self, model: Model) -> AsyncIterator[Connection]:
        """One that no other request is using. Agents share them, so one that waits holds no socket."""
        line = self._free_lines.pop() if self._free_lines else object()
        try:
            main = self._agents[self._session]
            # An engine that is started again has the same name and another address.
            self._lines[model.name].add(key := (id(model), line))
            yield await main.resources.get(key, model.connect)
        finally:
            self._free_lines.append(line)

    def backoff(self, model: Model) -> Backoff:
        return self._backoffs[provider_of(model.name)]

    def window(self, model: Model) -> int | None:
        return self._windows.get(model.name) or model.window or self.tariffs.window(model.name)

    def learn_window(self, model: Model, window: int) -> None:
        self._windows[model.name] = window

    def _close_unused(self) -> None:
        if self._in_step or not self._replaced:
            return
        for name in self._replaced - {
            self._name_for(agent.specialist) for agent in self._agents.values() if agent.next_task
        }:
            self._replaced.remove(name)
            self._resources.close(name)
            for key in self._lines.pop(name, ()):
                if main := self._agents.get(self._session):
                    main.resources.close(key)

    def _choose(self, model: str | Model) -> None:
        if isinstance(model, str):
            providers.check(model, self._settings.endpoint(model))
            self.tariffs.check(model)
            self.name = model
        else:
            self.name, self._open[model.name] = model.name, model

    def _name_for(self, specialist: Specialist) -> str:
        return model_for(specialist, self._settings, self.name)


class Tariffs:
    """The price of each model. The table is first read while a reply streams, so that it delays no request."""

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
