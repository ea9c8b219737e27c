"""Asking the user."""

from typing import ClassVar

from attrs import frozen

from ivralo.actors.events import Kind
from ivralo.actors.tools.base import Context, Effect, Outcome, Tool, argument
from ivralo.actors.tools.instances import require_text
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.text import one_line

MOST_OPTIONS = 9
LONGEST_OPTION = 120
LONGEST_QUESTION = 10_000


@frozen
class AskUser(Tool):
    """Ask the user something that only they can decide, and wait for the answer."""

    name = "ask_user"
    effect = Effect.NONE
    agent_kinds: ClassVar[frozenset[Kind]] = frozenset({"main"})
    evidence = "none"
    full_only = True

    question: str
    options: tuple[str, ...] = argument("short answers to pick from", ())

    @classmethod
    def offered(cls, context: Context) -> bool:
        return super().offered(context) and context.ask_user is not None

    async def run(self, context: Context) -> Outcome:
        if context.ask_user is None:
            raise Refusal("nobody is here to answer. Decide for yourself, and say in your answer what you assumed")
        require_text(self.question, "question")
        if len(self.question) > LONGEST_QUESTION:
            raise Problem(f"question is over {LONGEST_QUESTION:,} characters: shorten it")
        if len(self.options) > MOST_OPTIONS or any(len(option) > LONGEST_OPTION for option in self.options):
            raise Problem(
                f"give at most {MOST_OPTIONS} options of {LONGEST_OPTION} characters, and details in question"
            )
        answer = await context.ask_user(self.question, self.options)
        return Outcome(answer, one_line(answer))
