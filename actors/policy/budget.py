"""What one turn may spend, over the whole tree that it starts."""

from attrs import define

from ivralo.actors.settings import Limits
from ivralo.runtime.errors import Refusal


@define
class Budget:
    limits: Limits
    instances: int = 0
    tokens: int = 0

    @property
    def spent(self) -> str:
        """Why no more tokens may be used; empty while they may."""
        if self.tokens < self.limits.max_tokens:
            return ""
        return f"this turn has used up limits.max_tokens = {self.limits.max_tokens}"

    def check_instance(self) -> None:
        if self.instances >= self.limits.max_instances:
            raise Refusal(f"this turn has reached limits.max_instances = {self.limits.max_instances}")

    def charge_instance(self) -> None:
        self.check_instance()
        self.instances += 1
