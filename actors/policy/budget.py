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

    def check_instances(self, number: int) -> None:
        if self.instances >= (most := self.limits.max_instances):
            raise Refusal(f"this turn has reached limits.max_instances = {most}")
        if number > (left := most - self.instances):
            raise Refusal(f"attempts must be from 1 to {left}, as each counts against limits.max_instances = {most}")

    def charge_instances(self, number: int = 1) -> None:
        self.check_instances(number)
        self.instances += number
