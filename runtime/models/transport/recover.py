"""Small models often write a call as text. Where a reply is nothing else, it is taken as the call that was meant."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from attrs import evolve

from ivralo.runtime.models.arguments import typed
from ivralo.runtime.models.history import claim_id, well_formed
from ivralo.runtime.models.messages import Call, Reply, Request, ToolSpec
from ivralo.runtime.models.transport.assembly import json_text

_WRAPPING = re.compile(
    r"(?>(?:\s+|[,;]|```(?:json|tool_call|tool_code)?|</?(?:\w+:)?(?:tool|function)_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>)*)",
    re.I,
)
_TAG = re.compile(
    r"(?:^|(?<=[.:!?]))[ \t]*<(?:\w+:)?(?:tool_calls?>|function_calls>|function=)|<tool_call>(?=\s*<function=)",
    re.MULTILINE,
)
_ARGUMENTS = ("arguments", "parameters", "args", "input")
_MARKUPS = [
    (re.compile(call, re.DOTALL), re.compile(argument, re.DOTALL))
    for call, argument in (
        (r"<function=([\w.-]+)>(.*?)</function>", r"\s*<parameter=([^>]+)>\n?(.*?)\n?</parameter>"),
        (r'<invoke name="([\w.-]+)">(.*?)</invoke>', r'\s*<parameter name="([^"]+)">(.*?)</parameter>'),
        (
            r"(?<=<tool_call>)([\w.-]+)(\s*(?:<arg_key>.*?)?)</tool_call>",
            r"\s*<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
        ),
    )
]
"""A call and each of its arguments, as Qwen3-Coder, MiniMax and GLM write them."""
_decode_at = json.JSONDecoder(strict=False).raw_decode


def recover_calls(reply: Reply, request: Request) -> Reply:
    message = reply.message
    if message.calls or reply.cut or not request.may_call:
        return reply
    start = _start(message.text)
    try:
        calls = _read_calls(message.text, start, {tool.name: tool for tool in request.tools})
    except (ValueError, RecursionError):
        return reply
    return evolve(reply, message=evolve(message, text=message.text[:start].strip(), calls=calls)) if calls else reply


def _start(text: str) -> int:
    """Calls follow prose only in tags, which outside a fence are no quotation."""
    if _read_past_wrapping(text, 0)[1] in ("{", "["):
        return 0
    tag = _TAG.search(text)
    return tag.start() if tag and text.count("```", 0, tag.start()) % 2 == 0 else 0


def _read_past_wrapping(text: str, position: int) -> tuple[int, str]:
    found = _WRAPPING.match(text, position)
    end = found.end() if found else position
    return end, text[end : end + 1]


def _read_calls(text: str, position: int, offered: Mapping[str, ToolSpec]) -> tuple[Call, ...]:
    """Raises ValueError unless the text goes on with calls: to its end, or to a sentence after a closing tag."""
    calls: list[Call] = []
    taken: set[str] = set()
    while (ahead := _read_past_wrapping(text, position))[1]:
        if marked := _marked_up(text, ahead[0], offered):
            name, arguments, position = marked
            calls.append(Call(claim_id("", taken), name, arguments))
            continue
        if calls and ahead[1].isupper() and text[: ahead[0]].rstrip().endswith(">"):
            break
        value, position = _decode_at(text, ahead[0])
        if isinstance(value, dict):
            value = value.get("tool_calls", value)
        calls += (_call(each, claim_id("", taken), offered) for each in (value if isinstance(value, list) else [value]))
    return tuple(calls)


def _marked_up(text: str, position: int, offered: Mapping[str, ToolSpec]) -> tuple[str, str, int] | None:
    """The name and arguments of a call in XML, and where it ends. A value is text unless its schema differs."""
    for call, argument in _MARKUPS:
        if found := call.match(text, position):
            name, body, at, given = found[1], found[2], 0, {}
            while one := argument.match(body, at):
                given[one[1].strip()], at = one[2], one.end()
            # What cannot be read goes on as broken arguments, so that the model is told and tries again.
            schema = offered[name].parameters if name in offered else {}
            return name, body if body[at:].strip() else json.dumps(typed(given, schema)), found.end()
    return None


def _call(value: Any, id: str, offered: Collection[str]) -> Call:
    match value:
        case {"function": dict(inner)}:
            return _call(inner, id, offered)
        # With any other key it is data that happens to name a tool, such as that tool's definition.
        case {"name": str(name), **rest} if name in offered and rest.keys() <= {*_ARGUMENTS, "type", "id"}:
            arguments = next((rest[key] for key in _ARGUMENTS if key in rest), None)
            return Call(id, name, well_formed(json_text(arguments)) or "{}")
    raise ValueError("not a call")
