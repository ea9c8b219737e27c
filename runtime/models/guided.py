"""Chat for a model too small to decide between speaking and acting.

Left free, SmolLM3 describes the edit that it should make, or claims to have made it. So every reply is opened for it as
a call, under the engine's grammar, and speaking is one more tool to choose. Callers never see that tool: they get text.
"""

import json
import re

from attrs import evolve

from ivralo.runtime.models.chat import ChatModel
from ivralo.runtime.models.chat_stream import ChatAssembler
from ivralo.runtime.models.coaching import manual, worth_calling
from ivralo.runtime.models.messages import Assistant, Call, Json, Message, Reply, Request, ToolSpec

ANSWER = ToolSpec(
    "final_answer",  # The name that it learnt in training.
    "Reply to the user. Call it when the task is done, or needs no other function.",
    {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]},
)
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}
"""Allowed several, it goes on guessing calls until the output limit."""
ANY_CALL = "<tool_call>\n"
ANSWER_CALL = f'{ANY_CALL}{{"name": "{ANSWER.name}", "arguments":'

# The server leaves out the brace when it counts it as part of the opening.
_ANSWER_SO_FAR = re.compile(r'[\s{]*"answer"\s*:\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*)')


class AnswerAssembler(ChatAssembler):
    """A reply that opens with the answer is that text. An answer after calls is a guess, and is dropped."""

    _shown = 0

    def take(self, event: Json) -> None:
        super().take(event)
        if self._answers() and (found := _ANSWER_SO_FAR.match("".join(self.drafts[0].arguments))):
            answer = re.sub("[\ud800-\udbff]$", "", json.loads(found[1] + '"', strict=False))  # Half a character waits.
            self.text.append(answer[self._shown :])
            self._shown = len(answer)

    def finish(self) -> Reply:
        reply = super().finish()
        calls = () if self._answers() else tuple(call for call in reply.message.calls if call.name != ANSWER.name)
        return evolve(reply, message=evolve(reply.message, calls=calls))

    def _answers(self) -> bool:
        return bool(self.drafts) and self.drafts[0].name == ANSWER.name


class GuidedModel(ChatModel):
    assembler = AnswerAssembler
    recovers_calls = False

    def body(self, request: Request) -> Json:
        if not request.tools:
            return super().body(request)
        # The prompt describes every tool and never changes, so it stays cached. The grammar allows only those sent.
        system = f"{request.system}\n\n{manual([*request.tools, ANSWER])}"
        tools = worth_calling(request.tools, request.messages) if request.may_call else []
        messages = [*map(_as_written, request.messages), Assistant(ANY_CALL if tools else ANSWER_CALL)]
        body = super().body(Request(system, messages, [*tools, ANSWER]))
        return body | ONE_CALL | {"chat_template_kwargs": {"tools_described": True}}


def _as_written(message: Message) -> Message:
    """Earlier answers go back as the calls that they were, which keeps the prefix cache and sets the example."""
    if isinstance(message, Assistant) and not message.calls:
        return Assistant("", (Call("answer", ANSWER.name, json.dumps({"answer": message.text})),))
    return message
