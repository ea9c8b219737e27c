"""What a small model needs beyond a list of tools: how they are used, and fewer of them when it goes astray.

None of this permits or forbids anything. It only shapes what the model writes.
"""

import re
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from attrs import frozen

from ivralo.runtime.models.local.transcript import ANSWER
from ivralo.runtime.models.messages import Assistant, Call, Json, Message, Purpose, Request, Result, ToolSpec, User

LISTED_FIRST: tuple[Purpose, ...] = ("search", "read", "history", "edit", "delegate")
MOST_REPEATS = 2
SURVEYS: tuple[Purpose, ...] = ("search", "list", "history")
"""Their results span many files, and it takes the first or the last unless it is made to choose."""
CHOOSING = "The code that the task is about is in the file `"
"""The start of a note that it finishes after a survey. That is often a guess, so nobody else sees it."""
REMINDER_CHARS = 400
_FILE_NAME = re.compile(r"\w\w\.[a-z]{1,4}\b")


@frozen
class Step:
    index: int
    """Of the reply that made the call."""
    call: Call
    result: Result
    purpose: Purpose | None


def steps_of(request: Request) -> list[Step]:
    """The calls of the present task, with their results."""
    purposes = {tool.name: tool.hint.purpose for tool in request.tools if tool.hint}
    steps, calls, reply = list[Step](), dict[str, Call](), 0
    for index, message in enumerate(request.messages):
        if _is_task(message):
            steps.clear()
        elif isinstance(message, Assistant):
            calls, reply = {call.id: call for call in message.calls}, index
        elif isinstance(message, Result) and (call := calls.get(message.call)):
            steps.append(Step(reply, call, message, purposes.get(call.name)))
    return steps


def sent_back(history: Sequence[Message]) -> list[int]:
    """The places of the present task's answers that did not end it, as when a check failed."""
    task = max((index for index, message in enumerate(history) if _is_task(message)), default=0)
    return [index for index, one in enumerate(history) if index > task and isinstance(one, Assistant) and not one.calls]


def whole_sentences(text: str) -> str:
    """It would make a call only to finish the last one."""
    return text.rpartition(". ")[0] + "." if ". " in text and not text.endswith(".") else text


def used_for(tools: Sequence[ToolSpec], *purposes: Purpose) -> list[str]:
    """The names of the tools that have these purposes, in the order of the purposes."""
    return [tool.name for purpose in purposes for tool in tools if tool.hint and tool.hint.purpose == purpose]


def manual(tools: Sequence[ToolSpec]) -> str:
    """Signatures take half the tokens of schemas, and the engine's grammar enforces the types."""
    rank = {name: index for index, name in enumerate(used_for(tools, *LISTED_FIRST))}
    unlisted = used_for(tools, "supervise")  # It mistakes them for the way to delegate. A result names them in time.
    listed = sorted(
        (tool for tool in tools if tool.name not in unlisted), key=lambda one: rank.get(one.name, len(rank))
    )
    return "\n".join(
        [
            "### Tools\n\nYou may call one or more functions to assist with the user query.\n\n<tools>",
            *(f"{tool.name}({_signature(tool.parameters)}): {tool.description}" for tool in listed),
            "</tools>\n",
            "For each function call, return a json object with function name and arguments within "
            "<tool_call></tool_call> XML tags:",
            '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>\n',
            "Questions are about the files of the workspace. You have not seen them, so look before you answer.",
            *(f"- {tool.hint.tip}" for tool in listed if tool.hint and tool.hint.tip),
            "- As soon as a result shows what was asked for, call final_answer and state it in a full sentence.",
        ]
    )


def _signature(schema: Json) -> str:
    def one(name: str, shape: Json) -> str:
        about = "|".join(map(str, shape.get("enum", ()))) or shape.get("description", "")
        return name + ("" if name in schema.get("required", ()) else "?") + (f": {about}" if about else "")

    return ", ".join(one(name, shape) for name, shape in schema.get("properties", {}).items())


def worth_calling(request: Request) -> list[ToolSpec]:
    """The tools to offer for the next step: only the answer once the model goes in circles.

    After an answer that was sent back, the model must do something before it answers again.
    """
    returned = max(sent_back(request.messages), default=-1)
    steps = [step for step in steps_of(request) if step.index > returned]
    repeats = [step for place, step in enumerate(steps) if _is_repeat(step, steps[:place])]
    if len(repeats) >= MOST_REPEATS:
        return [ANSWER]
    latest = (step for step in steps if step.index == steps[-1].index)
    resting = {step.call.name for step in latest if step.result.refused or step in repeats}
    if _is_task(last := request.messages[-1]) and _FILE_NAME.search(last.text):
        resting.update(used_for(request.tools, "search", "list"))  # It would look for a file that it has been given.
    ready = [tool for tool in request.tools if tool.name not in resting and not _is_too_early(tool, request)]
    return ready if ready and returned >= 0 and not steps else [*ready, ANSWER]


def _is_repeat(step: Step, earlier: Sequence[Step]) -> bool:
    """Whether the call and its result are as before, or it reads only lines that were read before."""
    same = [one for one in earlier if one.call.name == step.call.name]
    if step.purpose == "read":
        seen = {line for one in same for line in one.result.text.splitlines()}
        lines = step.result.text.splitlines()
        return bool(seen) and seen.issuperset(lines[:-1] or lines)  # The last may only say where to go on.
    return any((one.call.arguments, one.result.text) == (step.call.arguments, step.result.text) for one in same)


def _is_too_early(tool: ToolSpec, request: Request) -> bool:
    earlier = used_for(request.tools, tool.hint.after) if tool.hint and tool.hint.after else []
    return bool(earlier) and _used(request.messages).isdisjoint(earlier)


def without_guesses(request: Request, name: str, arguments: Json) -> Json:
    """Until it has seen a tool's result, it fills the optional arguments with inventions.

    The grammar still allows them: where it forbids what the model wants next, the model never closes its string.
    """
    schema = next((tool.parameters for tool in request.tools if tool.name == name), None)
    if schema is None or name in _used(request.messages):
        return arguments
    choices = [key for key, shape in schema.get("properties", {}).items() if "enum" in shape]
    return {key: value for key, value in arguments.items() if key in (*schema.get("required", ()), *choices)}


def _used(history: Sequence[Message]) -> set[str]:
    return {call.name for message in history if isinstance(message, Assistant) for call in message.calls}


def just_used(request: Request, *purposes: Purpose) -> bool:
    """Whether the history ends with the result of a call that worked, to a tool with one of these purposes."""
    last = steps_of(request)[-1:]
    return any(one.result is request.messages[-1] and not one.result.failed and one.purpose in purposes for one in last)


def reminded(request: Request) -> Iterator[Message]:
    """With the task again after each thing that it read, by the end of which it has forgotten the question."""
    reading, task, last = used_for(request.tools, *SURVEYS, "read"), "", None
    for message in request.messages:
        yield message
        if _is_task(message):
            task = message.text.partition("\n\n")[0][:REMINDER_CHARS]
        elif isinstance(message, Assistant):
            last = next((call.id for call in message.calls[-1:] if call.name in reading), None)
        elif isinstance(message, Result) and task and message.call == last and not message.failed:
            yield User(f"The task: {task}")


def _is_task(message: Message) -> TypeGuard[User]:
    return isinstance(message, User) and not (message.summary or message.note)
