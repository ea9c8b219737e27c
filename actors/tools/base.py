"""What a tool is: a frozen attrs class of arguments, with traits and a way to prepare a call.

A tool never checks permission. `prepare` gives a `Plan`, the gate judges and shows its intent, and only then does that
same plan run. Either step raises `Problem` to give the model an error.
"""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, Union, cast, get_args, get_origin

import attrs
from attrs import frozen

from ivralo.actors.events import Effect as Effect
from ivralo.actors.policy.intent import Intent as Intent, Traits
from ivralo.actors.tools.context import Context as Context, Later as Later, Outcome as Outcome
from ivralo.runtime.errors import Refusal
from ivralo.runtime.models.messages import Json, ToolHint, ToolSpec
from ivralo.runtime.structuring import structure

Evidence = Literal["none", "view", "query", "output", "echo"]
"""How far a result can back a claim. `none`: it holds agents' own words. `view`: the arguments only choose what is
shown. `query`: they can come back, in this result only. `output`: a program's, even a failed one's. `echo`: they can
come back anywhere later."""
MOST_CHOICES = 24
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


@frozen
class Plan:
    """A prepared call. `run` holds all that was worked out for `intent`, and does just that."""

    run: Callable[[], Awaitable[Outcome | Later]]
    intent: Intent = attrs.Factory(Intent)


class Stale(Refusal):
    """What a plan rested on has changed, and it did nothing. Unless the user saw it, the call is prepared anew."""


class Tool(Traits):
    """The subclass's docstring is its description for the model. Keep it short: every request carries it.

    A small model gets only its first paragraph.
    """

    hint: ClassVar[ToolHint | None] = None
    """Guidance for the embedded model."""
    evidence: ClassVar[Evidence] = "echo"
    shows: ClassVar[str] = ""
    """A word for what its results are, such as `log`, which their lines need not hold to back a claim."""
    full_only: ClassVar[bool] = False
    """It is not offered to a small model."""
    shelved: ClassVar[bool] = False
    """Where the window has no room for its schema, the model looks that up."""
    advice: ClassVar[str] = ""
    """For the system prompt of an agent that holds it. Tools may share one."""

    @classmethod
    def offered(cls, context: Context) -> bool:
        """Whether it is of any use to an agent that holds it."""
        return not (cls.full_only and context.small)

    @classmethod
    def spec(cls, context: Context) -> ToolSpec:
        return _describe(cast(Any, cls), context.small)

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        return structure({key: value for key, value in arguments.items() if value is not None}, cls, forgiving=True)

    def subject(self) -> str:
        """The main arguments, for the transcript and the report. By default, the required ones."""
        return ": ".join(str(getattr(self, name)) for name in _required(type(self)))

    def named_paths(self) -> tuple[str, ...]:
        """The files and folders that its arguments name. By default, its `path`, if it has one."""
        return (self.path,) if hasattr(self, "path") else ()

    async def prepare(self, context: Context) -> Plan:
        """Changes nothing. A tool that has nothing to show the gate need only define `run`."""
        return Plan(partial(self.run, context))

    async def run(self, context: Context) -> Outcome | Later:
        raise NotImplementedError


def argument(about: str = "", default: Any = attrs.NOTHING, *, full_only: bool = False) -> Any:
    """A field with a description. Its type is str, int, float, bool, a Literal, `tuple[str, ...]`, or one `| None`."""
    return attrs.field(default=default, metadata={"about": about, "full_only": full_only})


def require_same(planned: object, present: object, what: str) -> None:
    if planned != present:
        raise Stale(f"{what} changed while the call waited. Make the call again")


@cache
def _describe(tool: Any, small: bool) -> ToolSpec:
    """Read off its class. A small model gets the docstring's first paragraph, and no argument that is `full_only`."""
    fields = [one for one in attrs.fields(attrs.resolve_types(tool)) if not (small and one.metadata.get("full_only"))]
    properties = {field.name: _schema(field.type) for field in fields}
    for field in fields:
        if about := field.metadata.get("about"):
            properties[field.name]["description"] = about
    required = _required(tool)
    parameters = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    description = tool.__doc__.partition("\n\n")[0] if small else tool.__doc__
    return ToolSpec(tool.name, " ".join(description.split()), parameters, tool.hint)


def _required(tool: Any) -> list[str]:
    return [field.name for field in attrs.fields(tool) if field.default is attrs.NOTHING]


def with_choices(spec: ToolSpec, name: str, choices: list[str]) -> ToolSpec:
    if len(choices) > MOST_CHOICES:  # The system prompt lists them, within its share of the window.
        return spec
    properties = spec.parameters["properties"]
    properties = properties | {name: properties[name] | {"enum": choices}}
    return attrs.evolve(spec, parameters=spec.parameters | {"properties": properties})


def _schema(kind: Any) -> Json:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _schema(arguments[0])}
    if origin in (UnionType, Union):
        # Flat schemas suit small models; of `int | str`, the text form can say both.
        options = [option for option in arguments if option is not NoneType]
        return _schema(str if str in options else options[0])
    return {"type": _TYPES[kind]}
