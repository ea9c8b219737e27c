"""A server for each family of providers, which refuses what the real one refuses and answers in its manner.

`think` is given each accepted request's system prompt and body, and returns a text, a list of calls, or None to hang.
"""

import hashlib
import itertools
import json
import re

from tests.support.dialects import block, delta, ending, item, stop
from tests.support.loopback import Served, Site
from tests.support.sdk_types import sdk_complaint

KEY = "family-key-0123456789"
THOUGHT = "Let me weigh this."
_numbers = itertools.count(1)


class Family(Site):
    model = ""
    path = "/v1"
    settings = ""
    extensions = ()

    def __init__(self, think):
        super().__init__()
        self.think, self.refusals, self.bodies, self.issued = think, [], [], set()
        self.base_url = self.url + self.path

    def configure(self, home, more=""):
        (home / "config.toml").write_text(
            f'model = "{self.model}"\nbase_url = "{self.base_url}"\n{more}\n{self.settings}'
        )

    def answer(self, request):
        if not self.has_key(request):
            return self.refuse("bad key", 401)
        if request.method == "GET":
            return {"data": [self.listed()]}
        body = request.json
        if complaint := sdk_complaint(request.path, body, self.extensions) or self.complaint(body):
            return self.refuse(complaint)
        self.bodies.append(body)
        system = body.get("instructions") or body.get("system") or body["messages"][0]["content"]
        if (step := self.think(json.dumps(system), body)) is None:
            self.closing.wait()
            return ""
        text, calls = (step, []) if isinstance(step, str) else ("", step)
        events = "".join(f"data: {json.dumps(event)}\n\n" for event in self.events(body, text, calls))
        return Served(events, headers={"content-type": "text/event-stream"})

    def has_key(self, request):
        return request.headers.get("authorization") == f"Bearer {KEY}"

    def listed(self):
        return {"id": self.model.partition(":")[2]}

    def refuse(self, message, status=400):
        self.refusals.append(message)
        return Served({"error": {"type": "invalid_request_error", "message": message}}, status)


def _digest(value):
    text = json.dumps(value, sort_keys=True).replace(', "cache_control": {"type": "ephemeral"}', "")
    return hashlib.sha256(text.replace('"cache_control": {"type": "ephemeral"}, ', "").encode()).hexdigest()


def _schemas(value):
    """Every object within a value."""
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _schemas(inner)


class Anthropic(Family):
    model, path = "anthropic:claude-sonnet-5-6", ""
    settings = '[headers]\nanthropic-workspace-id = "wrkspc_1"\n'

    def has_key(self, request):
        return (request.headers.get("x-api-key"), request.headers.get("anthropic-workspace-id")) == (KEY, "wrkspc_1")

    def listed(self):
        thinking = {"supported": True, "types": {"adaptive": {"supported": True}, "enabled": {"supported": False}}}
        return super().listed() | {"max_input_tokens": 1_000_000, "capabilities": {"thinking": thinking}}

    def complaint(self, body):
        turns, waiting = body["messages"], []
        if body.get("thinking", {}).get("type") == "enabled":
            return '"thinking.type.enabled" is not supported for this model'
        if turns[-1]["role"] != "user" or json.dumps(body).count('"cache_control"') > 4:
            return "a trailing assistant message, or too many cache marks"
        for name in (name for tool in body.get("tools", ()) for name in tool["input_schema"]["properties"]):
            if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
                return "Property keys should match pattern"
        for at, turn in enumerate(turns):
            if [one.get("tool_use_id") for one in turn["content"][: len(waiting)]] != waiting:
                return "tool_use ids were found without tool_result blocks immediately after"
            waiting = [one["id"] for one in turn["content"] if one["type"] == "tool_use"]
            if not all(re.fullmatch(r"[\w-]+", id) for id in waiting):
                return "tool_use.id: String should match pattern"
            if any(one["signature"] != self._sign(body, at) for one in turn["content"] if one["type"] == "thinking"):
                return f"messages.{at}.content.0: The block is bound to a different conversation"
        return ""

    def _sign(self, body, length):
        return _digest([body.get("system"), body.get("tools"), body["messages"][:length]])

    def events(self, body, text, calls):
        yield {"type": "message_start", "message": {"usage": {"input_tokens": 100, "cache_read_input_tokens": 900}}}
        signature = {"signature": self._sign(body, len(body["messages"]))}
        yield from block(0, {"type": "thinking", "thinking": ""}, {"thinking": THOUGHT}, signature)
        yield from block(1, {"type": "text", "text": ""}, {"text": text})
        for at, call in enumerate(calls, 2):
            start = {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": call.name, "input": {}}
            yield from block(at, start, {"partial_json": call.arguments})
        yield from stop("tool_use" if calls else "end_turn", output_tokens=50)


class OpenAI(Family):
    model = "openai:gpt-5.4"

    def complaint(self, body):
        items = body["input"]
        if body["store"] or "reasoning" not in body:
            return "this test wants nothing stored, and reasoning asked for"
        ids = [
            [one["call_id"] for one in items if one.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        ]
        if ids[0] != ids[1]:
            return "No tool output found for function call"
        for one, after in itertools.pairwise([*items, {}]):
            if one.get("type") == "reasoning" and (one["id"], after.get("id")) not in self.issued:
                return f"Item '{one['id']}' of type 'reasoning' was provided without its required following item."
        return ""

    def events(self, body, text, calls):
        number = next(_numbers)
        self.issued.add((f"rs_{number}", f"item_{number}_0"))
        yield {"type": "response.reasoning_summary_text.delta", "delta": THOUGHT}
        summary = [{"type": "summary_text", "text": THOUGHT}]
        yield item(type="reasoning", id=f"rs_{number}", summary=summary, encrypted_content="sealed")
        if text:
            yield item(type="message", id=f"item_{number}_0", content=[{"type": "output_text", "text": text}])
        for at, call in enumerate(calls):
            ids = {"id": f"item_{number}_{at}", "call_id": f"call_{number}_{at}"}
            yield item(type="function_call", name=call.name, arguments=call.arguments, **ids)
        yield ending(usage={"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 900}})


class Azure(OpenAI):
    """Its deployment is a GPT-6, which the name does not tell."""

    model, path = "chat:work", "/openai/deployments/work?api-version=2026-06-01"

    def has_key(self, request):
        return request.headers.get("api-key") == KEY

    def answer(self, request):
        if request.path.endswith("/chat/completions"):
            if "tools" in request.json:
                return self.refuse("Function tools are not supported in /v1/chat/completions. Please use /v1/responses")
            return Served(f"data: {json.dumps(delta('stop', content='A summary.'))}\n\ndata: [DONE]\n\n")
        assert request.method == "GET" or (request.target, request.json["model"]) == ("/openai/v1/responses", "work")
        return super().answer(request)

    def complaint(self, body):
        return super().complaint(body | {"reasoning": {}})


class Chat(Family):
    def complaint(self, body):
        waiting = []
        for before, message in itertools.pairwise([{"role": ""}, *body["messages"]]):
            if message["role"] == "tool" and message["tool_call_id"] in waiting:
                waiting.remove(message["tool_call_id"])
            elif waiting or message["role"] == "tool":
                return "An assistant message with 'tool_calls' must be followed by tool messages"
            waiting += [call["id"] for call in message.get("tool_calls", ())]
            if complaint := self.objection(before, message):
                return complaint
        return "Invalid 'tools': array too long" * (len(body.get("tools", ())) > 128)

    def objection(self, before, message):
        return ""

    def reasoning(self):
        return {}

    def call(self, call, at):
        return {"id": f"call_{next(_numbers)}", "function": {"name": call.name, "arguments": call.arguments}}

    def events(self, body, text, calls):
        yield delta(**self.reasoning())
        yield delta(content=text)
        for at, call in enumerate(calls):
            self.issued.add((made := self.call(call, at))["id"])
            yield delta(tool_calls=[{"index": at, "type": "function", **made}])
        yield delta("stop") | {"usage": {"prompt_tokens": 1000, "completion_tokens": 50}}


class OpenRouter(Chat):
    model, extensions = "chat:anthropic/claude-sonnet-5.6", ("cache_control", "reasoning_details")

    def complaint(self, body):
        marks = json.dumps(body).count('"cache_control"')
        return super().complaint(body) or "this test wants Claude cached" * (not 1 <= marks <= 4)

    def reasoning(self):
        return {"reasoning_details": [{"type": "reasoning.text", "text": THOUGHT, "signature": "s", "index": 0}]}

    def refuse(self, message, status=400):
        raw = json.dumps(super().refuse(message).body)
        return Served(
            {"error": {"message": "Provider returned error", "code": status, "metadata": {"raw": raw}}}, status
        )


class Gemini(Chat):
    model, extensions = "chat:gemini-3-pro", ("extra_content",)

    def complaint(self, body):
        bare = any(one.get("type") == "array" and not one.get("items") for one in _schemas(body.get("tools")))
        return super().complaint(body) or "function_declarations[0].parameters.items: missing field" * bare

    def objection(self, before, message):
        unsigned = message.get("tool_calls") and "extra_content" not in message["tool_calls"][0]
        return "Function call is missing a thought_signature in functionCall parts" if unsigned else ""

    def call(self, call, at):
        return super().call(call, at) | ({} if at else {"extra_content": {"google": {"thought_signature": "s"}}})


class DeepSeek(Chat):
    model, extensions = "chat:deepseek-v4-pro", ("reasoning_content",)

    def objection(self, before, message):
        lacks = message.get("tool_calls") and "reasoning_content" not in message
        return "The `reasoning_content` in the thinking mode must be passed back to the API." if lacks else ""

    def reasoning(self):
        return {"reasoning_content": THOUGHT}


class Mistral(Chat):
    model = "chat:devstral-2"

    def objection(self, before, message):
        if (before["role"], message["role"]) == ("tool", "user"):
            return "Unexpected role 'user' after role 'tool'"
        odd = [call["id"] for call in message.get("tool_calls", ()) if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"])]
        return f"Tool call id was {odd[0]} but must be a-z, A-Z, 0-9, with a length of 9." if odd else ""

    def call(self, call, at):
        return super().call(call, at) | {"id": f"m{next(_numbers):08}"}


class RenamedMistral(Mistral):
    """Behind a server that mints long ids, under a name that tells nothing."""

    model, call = "chat:ours", Chat.call


class Kimi(Chat):
    model = "chat:kimi-k2"

    def objection(self, before, message):
        calls = message.get("tool_calls", ())
        changed = [
            one for one in calls if one["id"] not in self.issued and "elsewhere" not in one["function"]["arguments"]
        ]
        return "this test wants its ids back" if changed else ""

    def call(self, call, at):
        return super().call(call, at) | {"id": f"functions.{call.name}:{at}"}


class Qwen(Chat):
    """Its server parses neither reasoning nor calls."""

    model = "chat:qwen3-coder"

    def events(self, body, text, calls):
        for call in calls:
            given = {
                key: one if isinstance(one, str) else json.dumps(one) for key, one in json.loads(call.arguments).items()
            }
            parameters = "".join(f"<parameter={key}>\n{one}\n</parameter>\n" for key, one in given.items())
            text += f"<tool_call>\n<function={call.name}>\n{parameters}</function>\n</tool_call>\n"
        whole = f"<think>\n{THOUGHT}\n</think>\n\n{text}"
        yield from (delta(content=whole[at : at + 5]) for at in range(0, len(whole), 5))
        yield delta("stop")


FAMILIES = [Anthropic, OpenAI, Azure, OpenRouter, Gemini, DeepSeek, Mistral, RenamedMistral, Kimi, Qwen]
