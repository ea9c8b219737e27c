"""Chat for a model too small to decide between speaking and acting.

Left free, it describes the edit that it should make, or claims to have made it. So every reply is opened for it as a
call, under the engine's grammar, and speaking is one more tool to choose. Callers never see that tool: they get text.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from attrs import Factory, define, evolve

from ivralo.runtime.models.history import claim_id
from ivralo.runtime.models.local import coaching, drafting
from ivralo.runtime.models.local.completion import Completer
from ivralo.runtime.models.local.transcript import ANSWER, OPENING, turns, written_call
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

MOST_CALLS = 4
LONGEST_CALL = 600
"""In tokens. Inside a string, a small model may say one thing until its window is full."""
_ANSWER_SO_FAR = re.compile(
    rf'[\s{{]*"name"\s*:\s*"{ANSWER.name}"[^{{]*{{\s*"answer"\s*:\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{{4}})*)'
)


@define
class GuidedModel:
    """It is its own connection: one reply takes several requests, which cost nothing to open on loopback."""

    name: str
    engine: Completer
    window: int | None = None

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(self)

    async def complete(
        self, request: Request, on_text: Callable[[str], None], on_aside: Callable[[Aside], None] = ignore
    ) -> Reply:
        if not request.tools:
            prompt = await self.engine.prompt(turns(request.system, request.messages, self.name, False))
            reply = await self.engine.complete(prompt, {}, on_text)
        else:
            reply = await _Writing(self, request, on_text).reply()
        if not (reply.message.calls or reply.message.text.strip() or reply.cut):
            raise ModelError(f"{self.name}: the reply was empty. Ask again")
        return reply


@define
class _Writing:
    """One reply, written in parts."""

    model: GuidedModel
    request: Request
    on_text: Callable[[str], None]
    _written: str = ""
    _answer: str = ""
    _afresh: bool = False
    _usages: list[Usage] = Factory(list)

    async def reply(self) -> Reply:
        request = self.request
        tools = coaching.worth_calling(request) if request.may_call else [ANSWER]
        if request.may_call and (editors := drafting.starts_over(request)):
            tools, self._afresh = editors, True
        prompt = await self._prompt(drafting.before_tries(request) if self._afresh else request.messages)
        if coaching.just_used(request, *coaching.SURVEYS):
            noted = await self._part(prompt + coaching.CHOOSING, {"max_tokens": 40, "stop": ["\n", OPENING.strip()]})
            self._written = coaching.whole_sentences(coaching.CHOOSING + noted.message.text.rstrip()) + "\n"
        calls, cut = await self._calls(prompt, tools)
        payload = None if cut else {"written": self._written, "afresh": self._afresh}
        message = Assistant(self._answer, tuple(calls), self.model.name, payload)
        return Reply(message, evolve(self._usages[0], output=sum(usage.output for usage in self._usages)), cut)

    async def _calls(self, prompt: str, tools: Sequence[ToolSpec]) -> tuple[list[Call], bool]:
        """Also whether the reply was cut."""
        stops, before = drafting.stops(self.request), self._written
        if (call := await self._call(prompt, tools, stops)) is None or call.name == ANSWER.name:
            return [], call is None
        tool = next(tool for tool in tools if tool.name == call.name)
        if stops and tool.hint and tool.hint.code:
            if code := await self._draft(prompt):
                return [drafting.with_code(call, tool, code)], False
            self._written = before
            call = await self._call(prompt, [tool])
        calls = [call] if call else []
        # Any other second call would guess at the result of the first.
        while call and len(calls) < MOST_CALLS and await self._fans_out(prompt, tool):
            self._written += "\n"
            calls += [call] if (call := await self._call(prompt, [tool])) else []
        taken: set[str] = set()
        return [evolve(one, id=claim_id("", taken)) for one in calls], call is None

    async def _call(self, prompt: str, tools: Sequence[ToolSpec], stops: Sequence[str] = ()) -> Call | None:
        """None if it was cut. It ends early at one of `stops`, which are the starts of arguments."""
        pieces: list[str] = []

        def show(piece: str) -> None:
            pieces.append(piece)
            if found := _ANSWER_SO_FAR.match("".join(pieces)):
                # Half a character waits.
                answer = re.sub("[\ud800-\udbff]$", "", json.loads(found[1] + '"', strict=False))
                self.on_text(answer[len(self._answer) :])
                self._answer = answer

        options = {"json_schema": _one_of(tools), "stop": stops, "max_tokens": LONGEST_CALL}
        reply = await self._part(prompt + self._written + OPENING, options, show)
        if reply.cut:
            return None
        text = reply.message.text.rstrip()
        made = Call("", "", f"{text[:-1]}}}}}" if text.endswith(",") else text).parsed_arguments()
        name = made.get("name", ANSWER.name)
        arguments = coaching.without_guesses(self.request, name, made.get("arguments", {}))
        self._written += written_call(name, arguments)
        return Call(claim_id("", set()), name, json.dumps(arguments, ensure_ascii=False))

    async def _fans_out(self, prompt: str, tool: ToolSpec) -> bool:
        if not coaching.used_for([tool], "delegate"):
            return False
        return (await self._part(prompt + self._written, {"max_tokens": 2})).message.text.lstrip().startswith("<")

    async def _draft(self, prompt: str) -> str:
        """The code of the edit that it has begun. Empty if it is too long, or nothing new comes."""
        for lead in drafting.leads(self.request):
            start = await self._prompt(drafting.before_tries(self.request)) if lead.afresh else prompt
            reply = await self._part(f"{start}{self._written}\n{lead.words}", lead.options)
            if reply.cut and not lead.afresh:
                break
            if not reply.cut and drafting.is_new(self.request, code := drafting.code_in(reply.message.text)):
                self._written += f"\n{lead.words}{reply.message.text}{drafting.FENCE}"
                self._afresh |= lead.afresh
                return code
        return ""

    async def _prompt(self, history: Sequence[Message]) -> str:
        """It describes every tool and never changes, so it stays cached. The grammar allows only some."""
        system = f"{self.request.system}\n\n{coaching.manual([*self.request.tools, ANSWER])}"
        remembered = drafting.remembered(evolve(self.request, messages=history))
        reminded = coaching.reminded(evolve(self.request, messages=remembered))
        return await self.model.engine.prompt(turns(system, reminded, self.model.name, True))

    async def _part(self, prompt: str, options: Json, on_text: Callable[[str], None] | None = None) -> Reply:
        reply = await self.model.engine.complete(prompt, options, on_text)
        self._usages.append(reply.usage or Usage())
        return reply


def _one_of(tools: Sequence[ToolSpec]) -> Json:
    closed = {"additionalProperties": False}

    def call_of(tool: ToolSpec) -> Json:
        properties = {"name": {"const": tool.name}, "arguments": tool.parameters | closed}
        return {"type": "object", "properties": properties, "required": list(properties)} | closed

    return {"oneOf": list(map(call_of, tools))}
