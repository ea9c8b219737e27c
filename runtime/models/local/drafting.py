"""How a small model writes an edit: as a block of code, which it gets right far more often than two JSON strings."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice, takewhile

from attrs import evolve, frozen

from ivralo.runtime.models.local.coaching import Step, sent_back, steps_of
from ivralo.runtime.models.messages import Assistant, Call, Json, Message, Request, ToolSpec

FENCE = "\n```"
LONGEST = 400
"""In tokens."""
MOST_DRAWS = 4
_STOPS = [FENCE, '\n"""', "\n\n# "]
"""After the code, it goes on to prose and examples."""
_EXAMPLES = re.compile(r"(?<=\S)(\n+[\w.]+( = [\w.]+)?\(.*)+\Z")


@frozen
class Lead:
    """The words that a draft starts with."""

    words: str
    temperature: float
    afresh: bool = False
    """It does not see its earlier tries, which it would copy."""

    @property
    def options(self) -> Json:
        return {"max_tokens": LONGEST, "stop": _STOPS, "temperature": self.temperature, "top_p": 0.95}


CORRECTING = Lead("The corrected code is:\n```", 0.3)
ANEW = Lead(
    "I will not copy the faulty code. Here is a new and simple implementation, written from its description, "
    "without comments:\n```",
    0.8,
    afresh=True,
)


def leads(request: Request) -> list[Lead]:
    """It first keeps to the code as it is. If that changes nothing, or its answer comes back, it starts over."""
    tries = len(sent_back(request.messages))
    drawn = enumerate(islice(cycle([CORRECTING, ANEW, ANEW, ANEW]), tries, tries + MOST_DRAWS))
    return [evolve(lead, temperature=lead.temperature + 0.15 * stale) for stale, lead in drawn]


def starts_over(request: Request) -> list[ToolSpec]:
    """The tools for a new try, if its edit has just been sent back and the next draft is made afresh."""
    edits, returns = _edits(steps := steps_of(request)), sent_back(request.messages)
    due = edits and returns and returns[-1] > steps[-1].index and stops(request) and leads(request)[0].afresh
    return [tool for tool in request.tools if due and tool.hint and tool.hint.code]


def stops(request: Request) -> list[str]:
    """Where a call gives way to a draft. There is none right after a draft that could not be put in."""
    if any(step.purpose == "edit" and step.result.failed for step in steps_of(request)[-1:]):
        return []
    keys = Counter(key for tool in request.tools for key in tool.parameters.get("properties", ()))
    olds = (tool.hint.code[0] for tool in request.tools if tool.hint and tool.hint.code)
    return [f'"{old}":' for old in olds if keys[old] == 1]  # Or it would cut another tool's call short.


def with_code(call: Call, tool: ToolSpec, code: str) -> Call:
    assert tool.hint and tool.hint.code
    old, new = tool.hint.code
    return evolve(call, arguments=json.dumps(call.parsed_arguments() | {old: "", new: code}, ensure_ascii=False))


def code_in(draft: str) -> str:
    """Without the name of the language, which follows the fence, and without calls that show the code in use."""
    return _EXAMPLES.sub("", draft.partition("\n")[2].strip("\n").rstrip())


def is_new(request: Request, code: str) -> bool:
    """Whether it has a line that is not in what it last read, and differs from each edit that it has tried."""
    steps, lines = steps_of(request), [line.strip() for line in code.splitlines() if line.strip()]
    read = [step.result.text for step in steps if step.purpose == "read"][-1:]
    tried = [str(value).split() for step in _edits(steps) for value in step.call.parsed_arguments().values()]
    return bool(lines) and code.split() not in tried and not any(_in_order(lines, text) for text in read)


def before_tries(request: Request) -> Sequence[Message]:
    """The history without the edits since it last read, and what came of them."""
    steps = takewhile(lambda step: step.purpose != "read", reversed(steps_of(request)))
    return request.messages[: min((step.index for step in _edits(list(steps))), default=None)]


def remembered(request: Request) -> Sequence[Message]:
    """The history as the model last saw it: a draft that was made afresh stands in place of the tries before it."""
    kept: list[Message] = []
    for message in request.messages:
        if isinstance(message, Assistant) and (message.payload or {}).get("afresh"):
            kept = list(before_tries(evolve(request, messages=kept)))
        kept.append(message)
    return kept


def _edits(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.purpose == "edit"]


def _in_order(lines: Sequence[str], text: str) -> bool:
    rest = iter(text.splitlines())
    return all(any(other.rstrip().endswith(line) for other in rest) for line in lines)
