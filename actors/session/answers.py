"""Answers that must fit a JSON Schema."""

import json
import re
from contextlib import suppress

from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from ivralo.actors.agent.agent import Agent
from ivralo.actors.record.report import Ending
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.models.history import portable
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import one_line

MOST_RETURNS = 2


def json_in(answer: str) -> object:
    """The answer's value, or that of its last fenced block. Raises `ValueError` if it is neither."""
    with suppress(RecursionError):
        for text in answer, *reversed(re.findall(r"(?ms)^```(?:json)?[ \t]*\n(.*?)^```", answer)):
            with suppress(ValueError):
                return portable(json.loads(text))
    raise ValueError("it is not JSON")


class AnswerCheck:
    """Sends the main agent back while its answer does not fit the schema, and in the end fails the turn."""

    def __init__(self, schema: Json) -> None:
        named = isinstance(schema.get("$schema"), str)
        kind = validators.validator_for(schema, Draft202012Validator) if named else Draft202012Validator
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise UsageProblem(
                f"that is no JSON Schema: at {error.json_path}, {one_line(error.message, 300)}"
            ) from None
        self._validator = kind(schema, registry=Registry())  # An empty one fetches nothing.
        self.instruction = f"Your final answer must be only JSON that fits this JSON Schema:\n{json.dumps(schema)}"

    async def __call__(self, main: Agent, ending: Ending, returns: int) -> Ending | None:
        if ending.status != "done" or not (fault := self._fault(main.record.task.answer)):
            return ending
        if returns == MOST_RETURNS:
            return Ending("failed", f"the answer does not fit the schema: {fault}")
        main.note(f"Your answer does not fit: {fault}. {self.instruction}")
        return None

    def _fault(self, answer: str) -> str:
        try:
            error = exceptions.best_match(self._validator.iter_errors(json_in(answer)))  # type: ignore[arg-type]
        except (Unresolvable, RecursionError) as unresolved:
            raise Problem(f"the schema's $ref cannot be followed ({unresolved}): put its target in the file") from None
        except ValueError as unread:
            return str(unread)
        return f"at {error.json_path}, {one_line(error.message, 500)}" if error else ""
