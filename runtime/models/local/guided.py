"""Chat for a model too small to decide between speaking and acting.

Left free, SmolLM3 describes the edit that it should make, or claims to have made it. So every reply is opened for it as
a call, under the engine's grammar, and speaking is one more tool to choose. Callers never see that tool: they get text.
"""

import json
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from attrs import define, evolve, field

from ivralo.runtime.models.history import without_images
from ivralo.runtime.models.local.coaching import (
    CHOOSING,
    CORRECTING,
    SURVEYS,
    Lead,
    has_settled,
    just_used,
    left_to_do,
    manual,
    note_of,
    reminded,
    used_for,
    worth_calling,
)
from ivralo.runtime.models.messages import (
    Aside,
    Assistant,
    Call,
    Connection,
    Json,
    Message,
    ModelError,
    Reply,
    Request,
    ToolSpec,
    Usage,
    ignore,
)
from ivralo.runtime.models.protocols.chat import ChatModel
from ivralo.runtime.models.protocols.chat_stream import ChatAssembler
from ivralo.runtime.models.sizes import message_size, size
from ivralo.runtime.models.transport.address import Address

ANSWER = ToolSpec(
    "final_answer",  # The name that it learnt in training.
    "Reply to the user. Call it when the task is done, or needs no other function.",
    {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]},
)
MUST_CALL = {"tool_choice": "required", "chat_template_kwargs": {"tools_described": True}}
MOST_CALLS = 4

_ANSWER_SO_FAR = re.compile(r'[\s{]*"answer"\s*:\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*)')


class AnswerAssembler(ChatAssembler):
    """A reply that opens with the answer is that text.

    Several calls of one tool are a fan-out. Any other call guesses at their results, so the reply ends before it.
    """

    _shown = 0

    def take(self, event: Json) -> None:
        super().take(event)
        if self.drafts[1:] and (
            self._answers() or self.drafts[-1].name != self.drafts[0].name or self.drafts[MOST_CALLS:]
        ):
            del self.drafts[-1]
            self.done = self.whole = True
        if self._answers() and (found := _ANSWER_SO_FAR.match("".join(self.drafts[0].arguments))):
            answer = re.sub("[\ud800-\udbff]$", "", json.loads(found[1] + '"', strict=False))  # Half a character waits.
            self.text.append(answer[self._shown :])
            self._shown = len(answer)

    def finish(self) -> Reply:
        for draft in self.drafts:  # The server leaves out the brace when it counts it as part of the opening.
            draft.arguments = ["{", "".join(draft.arguments).lstrip().removeprefix("{")]
        reply = super().finish()
        return evolve(reply, message=evolve(reply.message, calls=())) if self._answers() else reply

    def _answers(self) -> bool:
        return bool(self.drafts) and self.drafts[0].name == ANSWER.name


class _NoteAssembler(ChatAssembler):
    may_be_empty = True


class _Noting(ChatModel):
    assembler = _NoteAssembler


class _Calling(ChatModel):
    assembler = AnswerAssembler
    recovers_calls = False


@define
class GuidedModel:
    """It is its own connection: one reply may take several requests, which cost nothing to open on loopback."""

    name: str
    wire_name: str
    address: Address
    api_key: str | None = field(repr=False)
    window: int | None = None

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(self)

    async def complete(
        self, request: Request, on_text: Callable[[str], None], on_aside: Callable[[Aside], None] = ignore
    ) -> Reply:
        request = evolve(request, messages=[*map(without_images, request.messages)], effort=None)
        if not request.tools:
            return await self._send(ChatModel, {}, request, on_text)
        # The prompt describes every tool and never changes, so it stays cached. The grammar allows only those sent.
        system = f"{request.system}\n\n{manual([*request.tools, ANSWER])}"
        prompt = Request(system, [*map(_as_written, reminded(request))])
        note = await self._note(prompt, CHOOSING) if just_used(request, *SURVEYS) else ""
        tools = left_to_do(request.tools) if has_settled(request, note) else request.tools
        tools = [*(worth_calling(tools, request.messages) if request.may_call else ()), ANSWER]
        reply = await self._call(prompt, note, tools, on_text)
        called, *more = [call.name for call in reply.message.calls] or [""]
        if called in used_for(tools, "edit") and not more and (note := await self._note(prompt, CORRECTING)):
            return await self._call(prompt, note, [tool for tool in tools if tool.name == called], on_text)
        return reply

    async def _note(self, prompt: Request, lead: Lead) -> str:
        limits = {"max_tokens": lead.tokens, "stop": [lead.closing, "<tool_call>"]}
        noting = Request(prompt.system, [*prompt.messages, Assistant(lead.words)])
        reply = await self._send(_Noting, limits, noting, lambda piece: None)
        return lead.note(reply.message.text, reply.cut)

    async def _call(self, prompt: Request, note: str, tools: list[ToolSpec], on_text: Callable[[str], None]) -> Reply:
        chosen = "" if tools[1:] else f'{{"name": "{tools[0].name}", "arguments":'
        calling = Request(prompt.system, [*prompt.messages, Assistant(f"{note}<tool_call>\n{chosen}")], tools)
        reply = await self._send(_Calling, MUST_CALL, calling, on_text)
        if not (reply.message.calls or reply.message.text.strip() or reply.cut):
            raise ModelError(f"{self.name}: the reply was empty. Ask again")
        # A reply that is ended early misses the server's count.
        usage = reply.usage or Usage(size(calling), message_size(reply.message))
        return Reply(evolve(reply.message, payload={"note": note} if note else None), usage, reply.cut)

    async def _send(self, kind: type[ChatModel], extra: Json, request: Request, show: Callable[[str], None]) -> Reply:
        model = kind(self.name, self.wire_name, self.address, self.api_key, self.window, extra)
        async with model.connect() as connection:
            return await connection.complete(request, show)


def _as_written(message: Message) -> Message:
    """Earlier replies go back as the notes and calls that they were, which sets the example."""
    if not isinstance(message, Assistant):
        return message
    answer = Call("answer", ANSWER.name, json.dumps({"answer": message.text}))
    return Assistant(note_of(message).rstrip(), message.calls or (answer,))
