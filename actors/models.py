"""Which model each agent speaks to. A model is opened when it is first needed, and serves the whole session."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from ivralo.actors.events import Preparing
from ivralo.actors.presets.preset import Preset
from ivralo.actors.settings import provider_of
from ivralo.runtime.models import providers
from ivralo.runtime.models.messages import Connection, Model, Progress
from ivralo.runtime.models.retry import Backoff

if TYPE_CHECKING:
    from ivralo.actors.world import World


class Models:
    def __init__(self, world: World, model: str | Model) -> None:
        self._world = world
        self._backoffs: dict[str, Backoff] = defaultdict(Backoff)
        self._open: dict[str, Model] = {}
        self._windows: dict[str, int] = {}
        self._free_lines: list[object] = []
        self.choose(model)

    def choose(self, model: str | Model) -> None:
        """Set the session's model. Every agent without one of its own uses it from its next request."""
        if isinstance(model, str):
            providers.check(model, self._world.settings.endpoint(model))
            self.name = model
        else:
            self.name, self._open[model.name] = model.name, model

    async def get(self, preset: Preset) -> Model:
        name = self._name_for(preset)
        if name not in self._open:
            world = self._world

            def progress(step: Progress) -> None:
                world.emit(Preparing(world.session, step.step, step.done, step.total))

            endpoint = world.settings.endpoint(name)
            return await world.resources.get(name, lambda: providers.open_model(name, endpoint, world.home, progress))
        return self._open[name]

    @asynccontextmanager
    async def connection(self, model: Model) -> AsyncIterator[Connection]:
        """One that no other request is using. Agents share them, so one that waits holds no socket."""
        line = self._free_lines.pop() if self._free_lines else object()
        try:
            main = self._world.agents[self._world.session]
            yield await main.resources.get((model.name, line), model.connect)
        finally:
            self._free_lines.append(line)

    def backoff(self, model: Model) -> Backoff:
        return self._backoffs[provider_of(model.name)]

    def window(self, model: Model) -> int | None:
        return self._windows.get(model.name, model.window)

    def learn_window(self, model: Model, window: int) -> None:
        self._windows[model.name] = window

    def _name_for(self, preset: Preset) -> str:
        aliases, wish = self._world.settings.models, preset.model or ""
        if named := aliases.get(preset.id) or aliases.get(wish):
            return named
        # A repository's file must not start a download or send the code to a provider that the user did not pick.
        own = ":" in wish and (not preset.from_repository or provider_of(wish) == provider_of(self.name) != "local")
        return wish if own else self.name
