"""Cutting texts and conversations to a number of tokens."""

from collections.abc import Sequence

from ivralo.runtime.models.messages import Assistant, Message, Result, User
from ivralo.runtime.models.sizes import text_size
from ivralo.runtime.text import clip


def transcript(messages: Sequence[Message], max_tokens: int) -> str:
    parts = [_spoken(message) for message in messages]
    # An earlier summary is not cut like a result, or each compaction would lose a part of all before it.
    whole = {_spoken(message) for message in messages if isinstance(message, User) and message.summary}
    sizes = [text_size(part) + 20 for part in parts if part not in whole]
    share = max(50, fair_share(sizes, max_tokens - sum(map(text_size, whole))) - 20)
    return within("\n\n".join(part if part in whole else within(part, share) for part in parts), max_tokens)


def _spoken(message: Message) -> str:
    if isinstance(message, Assistant):
        return "\n".join([f"Agent: {message.text}", *(f"Call: {one.name} {one.arguments}" for one in message.calls)])
    images = "".join(f"\n[{image.media_type}]" for image in message.images)
    return f"{'Result' if isinstance(message, Result) else 'User'}: {message.text}{images}"


def within(text: str, tokens: int, advice: str = "") -> str:
    return clip(text, len(text) * tokens // max(1, text_size(text)), advice) if text_size(text) > tokens else text


def fair_share(sizes: list[int], max_tokens: int) -> int:
    """The largest cap on each size that keeps their sum within `max_tokens`."""
    for done, one in enumerate(sorted(sizes)):
        if one * (len(sizes) - done) > max_tokens:
            return max_tokens // (len(sizes) - done)
        max_tokens -= one
    return max([100, *sizes])
