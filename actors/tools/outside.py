"""What the tools for the web and for accounts share: results in parts, and sends fixed before their dialog."""

import json
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar, cast

import attrs

from ivralo.actors.events import Source
from ivralo.actors.tools.base import Context, Effect, Intent, Outcome, Plan, Tool
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import NOTE_CHARS, count, fitting

T = TypeVar("T")

MOST_KEPT = 8
MOST_OFFSET = 1000
MOST_QUERY = 2000
MOST_SENT = 60_000
"""Characters. GitHub takes little more, and nobody reads more in a dialog."""


async def kept_texts(context: Context) -> dict[Hashable, str]:
    """The long texts that this agent has begun, so that their parts fit together and cost no second request."""
    return await context.resources.get(kept_texts, lambda: nullcontext(dict[Hashable, str]()))


async def in_parts(context: Context, key: Hashable, offset: int, load: Callable[[], Awaitable[str]]) -> Outcome:
    """The part from `offset` of an outside text."""
    if offset < 0:
        raise Problem("offset cannot be negative")
    kept = await kept_texts(context)
    text = kept[key] if offset and key in kept else await load()
    if offset >= len(text) > 0:
        raise Problem(f"offset is past the end: the text has {len(text):,} characters")
    part = text[offset : offset + max(context.max_chars - NOTE_CHARS, 1)]
    if offset + len(part) == len(text):
        return Outcome(part, count(len(part), "character"), outside=part)
    # A cut between words leaves an address whole.
    if (gap := max(part.rfind("\n"), part.rfind(" "))) > len(part) // 2:
        part = part[: gap + 1]
    kept.pop(key, None)
    kept[key] = text
    if len(kept) > MOST_KEPT:
        del kept[next(iter(kept))]
    end = offset + len(part)
    note = f"[{count(len(text) - end, 'character')} more: call again with offset={end}]"
    return Outcome(f"{part}\n{note}", f"{len(part):,} of {len(text):,} characters", outside=part)


def as_list(
    context: Context, lines: Sequence[str], noun: str, offset: int, more: bool, title: str = "", complete: bool = True
) -> Outcome:
    shown = fitting(lines, context.max_chars - NOTE_CHARS - len(title)) or lines[:1]
    more = bool(shown) and (more or len(shown) < len(lines))
    note = f"[There are more: call again with offset={offset + len(shown)}]" if more else ""
    found = "\n".join(shown)
    if not complete:
        gap = f"[The server did not finish the search, so {noun}s may be missing. Narrow the query.]"
        summary = f"at least {count(len(shown), noun)}" if shown else "did not finish"
        return Outcome("\n".join(filter(None, [title, found, note, gap])), summary, outside=found)
    text = "\n".join(filter(None, [title, found or f"No {'more ' if offset else ''}{noun}s.", note]))
    return Outcome(text, count(len(shown), noun), outside=found)


def check_search(query: str, offset: int = 0) -> None:
    check_encodable(query)
    if len(query) > MOST_QUERY:
        raise Problem(f"query is over {MOST_QUERY:,} characters: give a few words")
    if not 0 <= offset < MOST_OFFSET:
        raise Problem(f"offset must be from 0 to {MOST_OFFSET - 1}: narrow the search instead")


def check_encodable(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Problem("the text holds half of a surrogate pair: write the character itself") from None


class Send(Tool, Generic[T]):
    """The message is made once, before the dialog, and that very one is sent after it."""

    effect = Effect.SEND
    reads: ClassVar[Source | None] = "account"

    async def compose(self, context: Context) -> tuple[T, str]:
        """The message, and its full text and recipients for a person."""
        raise NotImplementedError

    async def deliver(self, context: Context, message: T) -> Outcome:
        raise NotImplementedError

    async def prepare(self, context: Context) -> Plan:
        check_encodable(written := json.dumps(attrs.astuple(cast(Any, self)), ensure_ascii=False))
        if len(written) > MOST_SENT:
            raise Problem(f"a message may hold at most {MOST_SENT:,} characters")
        message, shown = await self.compose(context)
        return Plan(partial(self.deliver, context, message), Intent(shown))
