"""What a small model needs beyond a list of tools: how they are used, and fewer of them when it goes astray.

None of this permits or forbids anything. It only shapes what the model writes.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import TypeGuard

from attrs import evolve, frozen

from ivralo.runtime.models.messages import Assistant, Call, Json, Message, Purpose, Request, Result, ToolSpec, User

LISTED_FIRST: tuple[Purpose, ...] = ("search", "read", "history", "edit", "delegate")
GUESSED = ("path", "paths", "glob")
"""Until it has seen a result, it fills these optional arguments with invented names."""
MOST_REPEATS = 2
SURVEYS: tuple[Purpose, ...] = ("search", "list", "history")
"""Their results span many files, and it takes the first or the last unless it is made to choose."""
TASK_ROOM = 400


@frozen
class Lead:
    """The start of a note that the model finishes before a call. It is often a guess, so nobody else sees it."""

    words: str
    closing: str
    tokens: int
    trim: Callable[[str, bool], str]
    """The usable part of a note, given whether it was cut."""

    def note(self, continued: str, cut: bool) -> str:
        """Empty where it cannot be used."""
        text = self.trim(self.words + continued.removeprefix(self.words).rstrip(), cut)
        return text and f"{text}{self.closing.rstrip()}\n"


def _whole_sentences(text: str, cut: bool) -> str:
    """It would make a call only to finish the last one."""
    return text.rpartition(". ")[0] + "." if ". " in text and not text.endswith(".") else text


def _all_or_nothing(text: str, cut: bool) -> str:
    return "" if cut else text


CHOOSING = Lead("The code that the task is about is in the file `", "\n", 40, _whole_sentences)
CORRECTING = Lead("The corrected code is:\n```\n", "\n```", 120, _all_or_nothing)
"""It writes sound code more often as code than inside a JSON string."""


def used_for(tools: Sequence[ToolSpec], *purposes: Purpose) -> list[str]:
    """The names of the tools that have these purposes, in the order of the purposes."""
    return [tool.name for purpose in purposes for tool in tools if tool.hint and tool.hint.purpose == purpose]


def manual(tools: Sequence[ToolSpec]) -> str:
    """Signatures take half the tokens of schemas, and the engine's grammar enforces the types."""
    rank = {name: index for index, name in enumerate(used_for(tools, *LISTED_FIRST))}
    listed = sorted(tools, key=lambda tool: rank.get(tool.name, len(rank)))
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


def worth_calling(tools: Sequence[ToolSpec], history: Sequence[Message]) -> list[ToolSpec]:
    """Without a tool that was just refused or repeated to no effect, and none once it has gone round in circles."""
    used: set[str] = set()
    resting: set[str] = set()
    seen: Counter[tuple[str, str, str]] = Counter()
    calls: dict[str, Call] = {}
    for message in history:
        match message:
            case User() if _is_task(message):
                seen.clear()
                resting.clear()
            case Assistant():
                calls = {call.id: call for call in message.calls}
                resting.clear()
            case Result() if call := calls.get(message.call):
                used.add(call.name)
                seen[step := (call.name, call.arguments, message.text)] += 1
                if seen[step] > 1 or message.refused:
                    resting.add(call.name)
    if seen.total() - len(seen) >= MOST_REPEATS:
        return []
    if (readers := used_for(tools, "read")) and used.isdisjoint(readers):
        resting.update(used_for(tools, "edit"))  # It would invent the text to replace.
    ready = [tool for tool in tools if tool.name not in resting]
    return ready if used else [_without_guesses(tool) for tool in ready]


def _without_guesses(tool: ToolSpec) -> ToolSpec:
    properties, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
    kept = {name: shape for name, shape in properties.items() if name in required or name not in GUESSED}
    return evolve(tool, parameters=tool.parameters | {"properties": kept})


def just_used(request: Request, *purposes: Purpose) -> bool:
    """Whether the history ends with the result of a call that worked, to a tool with one of these purposes."""
    if not isinstance(last := request.messages[-1], Result) or last.failed:
        return False
    reply = next(message for message in reversed(request.messages) if isinstance(message, Assistant))
    return reply.calls[-1].name in used_for(request.tools, *purposes)


def reminded(request: Request) -> Sequence[Message]:
    """With the task again after what was just read, by the end of which it has forgotten the question."""
    history = request.messages
    task = next((message.text for message in reversed(history) if _is_task(message)), "").partition("\n\n")[0]
    if not task or not just_used(request, *SURVEYS, "read"):
        return history
    return [*history, User(f"The task: {task[:TASK_ROOM]}")]


def note_of(message: Assistant) -> str:
    return str((message.payload or {}).get("note", ""))


def has_settled(request: Request, note: str) -> bool:
    """It drew the same conclusion from git twice, and would go on checking it."""
    turn = [*takewhile(lambda message: not _is_task(message), reversed(request.messages))]
    replies = [message for message in reversed(turn) if isinstance(message, Assistant) and message.calls]
    git = used_for(request.tools, "history")
    after_git = [note_of(reply) for earlier, reply in pairwise(replies) if earlier.calls[-1].name in git]
    return just_used(request, "history") and note in after_git


def left_to_do(tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Once the cause is settled, there is only the fix, for an agent that can make it."""
    needed = used_for(tools, "read", "edit") if used_for(tools, "edit") else []
    return [tool for tool in tools if tool.name in needed]


def _is_task(message: Message) -> TypeGuard[User]:
    return isinstance(message, User) and not (message.summary or message.note)
