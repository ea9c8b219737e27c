"""What a request gives up for a server that refuses the usual form. A model learns these from its refusals."""

import re
from collections.abc import Iterator
from enum import Enum

from attrs import evolve, frozen

from ivralo.runtime.models.history import images_in, mark_of, repair, without_images, without_reasoning
from ivralo.runtime.models.images import reduced
from ivralo.runtime.models.messages import (
    Assistant,
    Image,
    Message,
    ModelError,
    Overflow,
    Request,
    Transient,
    Unexplained,
)


class Quirk(Enum):
    """Each with the words of a refusal that points to it. They are tried in this order."""

    RESPONSES_ONLY = r"/responses\b|Responses API"
    SHORT_IDS = r"call.?ids?\b"
    BRIDGED_ROLES = r"\broles?\b|alternate"
    REASONING_WITH_CALLS = r"reasoning_content"
    SIGNED_CALLS = r"thought_signature"
    NO_CACHE_MARKS = r"cache_control"
    NO_STREAM_OPTIONS = r"stream_options"
    NO_SUMMARY = r"summar(y|ies)|display"
    NO_EFFORT = r"effort|think|reasoning|output_config|encrypted content"


_STALE_REASONING = r"bound to a different|(?<!thought_)signature|cannot be modified|encrypted.content.*(verif|decrypt)"
_UNTHOUGHT_TURN = r"expected\W+(redacted_)?thinking"
_IMAGES = r"(?<![a-z])(images?|multi-?modal|vision|mmproj)(?![a-z])"
_SIZE = r"too (large|long|big|many)|tokens|length|exceed"
_TOOL_AT = r"(?:function_declarations|tools)[.\[](\d{1,4})\b"


@frozen
class Concessions:
    quirks: frozenset[Quirk] = frozenset()
    tools: frozenset[str] = frozenset()
    """Those whose schemas the server refuses."""
    reasoning: frozenset[str] = frozenset()
    """The marks of the reasoning that it will not take back."""
    images: frozenset[Image] = frozenset()
    """Those that it has refused. A later one is still tried, since the fault may have lain in these."""
    blind: bool = False
    """Its list says that it takes no images."""
    small_images: bool = False
    suspect: str = ""
    """A tool that is left out to see whether it was the one refused."""
    passing: bool = False
    """They are for one request alone."""

    def __contains__(self, quirk: Quirk) -> bool:
        return quirk in self.quirks

    def __or__(self, other: "Concessions") -> "Concessions":
        return Concessions(
            self.quirks | other.quirks,
            self.tools | other.tools | {other.suspect} - {""},
            self.reasoning | other.reasoning,
            self.images | other.images,
            self.blind or other.blind,
            self.small_images or other.small_images,
        )

    def having(self, *quirks: Quirk) -> "Concessions":
        return evolve(self, quirks=self.quirks.union(quirks))

    def refuses(self, image: Image) -> bool:
        return self.blind or image in self.images

    def applied(self, request: Request, model: str, ids: set[str]) -> Request:
        """The request with its history repaired, and with those concessions made that are the same in any protocol."""
        messages = repair(request.messages, model, short_ids=Quirk.SHORT_IDS in self, taken=ids)
        if self.blind or self.images:
            messages = [without_images(message, self.refuses) for message in messages]
        if self.small_images:
            messages = list(map(_with_small_images, messages))
        if self.reasoning:
            messages = [
                without_reasoning(one) if isinstance(one, Assistant) and mark_of(one) in self.reasoning else one
                for one in messages
            ]
        tools = [one for one in request.tools if one.name not in self.tools and one.name != self.suspect]
        return evolve(request, messages=messages, tools=tools)

    def after(self, error: ModelError, complaint: str, asked: Request, sent: Request) -> Iterator["Concessions"]:
        """What might satisfy the server that refused `sent`, which is `asked` with these made. The likeliest first."""

        def says(words: str) -> bool:
            return bool(re.search(words, complaint, re.IGNORECASE))

        unexplained = isinstance(error, Unexplained)
        if isinstance(error, Overflow):  # A proxy's limit is in bytes, of which an image takes far more than tokens.
            if sum(len(one.data) for one in images_in(sent.messages)) > sum(len(one.text) for one in sent.messages):
                yield evolve(self, small_images=True)
                yield from self._with_fewer_images(asked)
            return
        if says(_IMAGES):
            yield from self._with_fewer_images(asked)
        if says(_STALE_REASONING):
            yield evolve(self, reasoning=self.reasoning.union(filter(None, map(mark_of, sent.messages))))
        if tool := _blamed_tool(complaint, sent):
            yield evolve(self, tools=self.tools | {tool})
        if says(_UNTHOUGHT_TURN):  # A compaction took the thinking that this turn began with.
            yield evolve(self.having(Quirk.NO_EFFORT), passing=True)
        # A server's own failure may hold any word. Only a chat template fails like that over a request's form.
        quirks = (Quirk.SHORT_IDS, Quirk.BRIDGED_ROLES) if isinstance(error, Transient) else Quirk
        yield from (self.having(quirk) for quirk in quirks if says(quirk.value))
        if unexplained and says("schema|grammar"):
            yield from self._with_another_suspect(asked)
        if unexplained and not says(_SIZE):
            yield from self._with_fewer_images(asked)

    def _with_fewer_images(self, asked: Request) -> Iterator["Concessions"]:
        """Concessions that leave out all images but the latest, and then all."""
        images = images_in(asked.messages)
        yield from (evolve(self, images=self.images.union(some)) for some in (images[:-1], images))

    def _with_another_suspect(self, asked: Request) -> Iterator["Concessions"]:
        """Leave out each foreign tool in turn, and then all. A refused request costs nothing."""
        names = [one.name for one in asked.tools if one.foreign and one.name not in self.tools]
        later = names[names.index(self.suspect) + 1 :] if self.suspect in names else names
        yield evolve(self, suspect=later[0]) if later else evolve(self, tools=self.tools.union(names), suspect="")


def _with_small_images(message: Message) -> Message:
    if isinstance(message, Assistant) or not message.images:
        return message
    return evolve(message, images=tuple(map(reduced, message.images)))


def _blamed_tool(complaint: str, sent: Request) -> str | None:
    places = [int(number) for number in re.findall(_TOOL_AT, complaint)][-1:]
    words = set(re.findall(r"[\w-]+", complaint)) if re.search("schema|parameters", complaint, re.IGNORECASE) else ()
    blamed = (tool for at, tool in enumerate(sent.tools) if tool.foreign and (at in places or tool.name in words))
    return next((tool.name for tool in blamed), None)
