"""What a request gives up for a server that refuses the usual form. A model learns these from its refusals."""

import re
from collections.abc import Iterator
from enum import Enum

from attrs import evolve, frozen

from ivralo.runtime.models.binding import mark_of, without_reasoning
from ivralo.runtime.models.history import repair, without_images
from ivralo.runtime.models.messages import Assistant, Request


class Quirk(Enum):
    """Each with the words of a refusal that points to it. They are tried in this order."""

    RESPONSES_ONLY = r"/responses\b|Responses API"
    NO_IMAGES = r"image|multi-?modal|vision|mmproj"
    SHORT_IDS = r"call.?ids?\b"
    BRIDGED_ROLES = r"\broles?\b|alternate"
    REASONING_WITH_CALLS = r"reasoning_content"
    SIGNED_CALLS = r"thought_signature"
    NO_CACHE_MARKS = r"cache_control"
    NO_STREAM_OPTIONS = r"stream_options"
    NO_SUMMARY = r"summar(y|ies)|display"
    NO_EFFORT = r"effort|think|reasoning|output_config|encrypted content"


_STALE_REASONING = r"bound to a different|(?<!thought_)signature|cannot be modified|encrypted.content.*(verif|decrypt)"
_TOOL_AT = r"(?:function_declarations|tools)[.\[](\d{1,4})\b"


@frozen
class Concessions:
    quirks: frozenset[Quirk] = frozenset()
    tools: frozenset[str] = frozenset()
    """Those whose schemas the server refuses."""
    reasoning: frozenset[str] = frozenset()
    """The marks of the reasoning that it will not take back."""

    def __contains__(self, quirk: Quirk) -> bool:
        return quirk in self.quirks

    def __or__(self, other: "Concessions") -> "Concessions":
        return Concessions(self.quirks | other.quirks, self.tools | other.tools, self.reasoning | other.reasoning)

    def having(self, *quirks: Quirk) -> "Concessions":
        return self | Concessions(frozenset(quirks))

    def applied(self, request: Request, model: str) -> Request:
        """The request with its history repaired, and with those concessions made that are the same in any protocol."""
        messages = repair(request.messages, model, short_ids=Quirk.SHORT_IDS in self)
        if Quirk.NO_IMAGES in self:
            messages = [without_images(message) for message in messages]
        if self.reasoning:
            messages = [
                without_reasoning(one) if isinstance(one, Assistant) and mark_of(one) in self.reasoning else one
                for one in messages
            ]
        return evolve(request, messages=messages, tools=[one for one in request.tools if one.name not in self.tools])

    def after(self, complaint: str, sent: Request, unexplained: bool) -> Iterator["Concessions"]:
        """What might satisfy the server that refused `sent`, the likeliest first."""
        if re.search(_STALE_REASONING, complaint, re.IGNORECASE):
            yield self | Concessions(reasoning=frozenset(filter(None, map(mark_of, sent.messages))))
        if tool := _blamed_tool(complaint, sent):
            yield self | Concessions(tools=frozenset({tool}))
        yield from (self.having(quirk) for quirk in Quirk if re.search(quirk.value, complaint, re.IGNORECASE))
        # Many servers only say that the content is not a string.
        if unexplained and re.search(r"content|string|type|support", complaint, re.IGNORECASE):
            yield self.having(Quirk.NO_IMAGES)


def _blamed_tool(complaint: str, sent: Request) -> str | None:
    places = [int(number) for number in re.findall(_TOOL_AT, complaint)][-1:]
    words = set(re.findall(r"[\w-]+", complaint)) if re.search("schema|parameters", complaint, re.IGNORECASE) else ()
    blamed = (tool for at, tool in enumerate(sent.tools) if tool.foreign and (at in places or tool.name in words))
    return next((tool.name for tool in blamed), None)
