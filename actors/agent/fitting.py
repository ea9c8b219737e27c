"""Fitting an agent to its model: the size of its results, its system prompt and its next request."""

from attrs import evolve

from ivralo.actors.agent.agent import MOST_CHARS, Agent
from ivralo.actors.agent.prompt import opening_request
from ivralo.actors.settings import provider_of
from ivralo.runtime.models.messages import Model, Request

SMALL_WINDOW = 32_768
"""Tokens. A model with a smaller window counts as small."""


async def fit_to_model(agent: Agent) -> Model:
    """Open the agent's model, and set its `window`, `max_chars` and `small` from that."""
    model = await agent.world.models.get(agent.specialist)
    window = agent.window = agent.world.models.window(model)
    # One character of a result for each token of the window: about a quarter of it.
    agent.max_chars = min(MOST_CHARS, window or MOST_CHARS)
    agent.small = provider_of(model.name) == "local" or (window or SMALL_WINDOW) < SMALL_WINDOW
    return model


async def model_of(agent: Agent) -> Model:
    """Open the agent's model, and write its system prompt and tool list if it has none for that model."""
    model = await fit_to_model(agent)
    if agent.opening is None or agent.opened_for != model.name:
        if not agent.small:
            await agent.world.surroundings.ready()
        agent.opening, agent.opened_for = opening_request(agent, agent.world.models.window(model)), model.name
    return model


def next_request(agent: Agent) -> Request:
    """The agent's system prompt, tools and history as they stand. Call `model_of` first."""
    assert agent.opening
    effort = agent.specialist.effort or agent.world.models.effort
    return evolve(agent.opening, messages=tuple(agent.record.history), effort=effort)
