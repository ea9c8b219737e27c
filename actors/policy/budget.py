"""What one turn may spend, over the whole tree that it starts."""

import trio
from attrs import Factory, define

from ivralo.actors.settings import Limits
from ivralo.runtime.errors import Refusal


class OverCost(Exception):
    """A request was not sent, because its turn passed `max_cost` while it waited."""


@define
class Budget:
    limits: Limits
    instances: int = 0
    tokens: int = 0
    dollars: float = 0.0
    approved_at: float = 0.0
    """What had been spent when the user last said to go on."""
    refusal: str = ""
    """Why no more dollars may be spent."""
    asking: trio.Lock = Factory(trio.Lock)
    """Held while the user is asked to go on, so that the whole tree waits for one question."""

    @property
    def over_cost(self) -> bool:
        return self.dollars >= self.approved_at + self.limits.max_cost

    @property
    def spent(self) -> str:
        """Why no more tokens may be used; empty while they may."""
        if self.tokens < self.limits.max_tokens:
            return self.refusal
        return f"this turn has used up limits.max_tokens = {self.limits.max_tokens}"

    def check_instance(self) -> None:
        if self.instances >= self.limits.max_instances:
            raise Refusal(f"this turn has reached limits.max_instances = {self.limits.max_instances}")

    def charge_instance(self) -> None:
        self.check_instance()
        self.instances += 1
