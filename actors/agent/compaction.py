"""Making room in a model's window. Only the history shrinks: the stored run stays whole."""

from collections.abc import Iterator, Sequence
from functools import partial

from attrs import evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.hooks.moments import compaction_starts, session_starts
from ivralo.actors.agent.prompt import ASSUMED_WINDOW, fair_share, within
from ivralo.actors.agent.requests import send
from ivralo.actors.events import Compacted, Reported, TaskStarted
from ivralo.actors.record.report import fit_report
from ivralo.runtime.models.messages import (
    Assistant,
    Empty,
    Message,
    Model,
    Overflow,
    Reply,
    Request,
    Result,
    Unexplained,
    User,
)
from ivralo.runtime.models.sizes import IMAGE_TOKENS, message_size, size, text_size
from ivralo.runtime.text import one_line

FULL = 0.8
LARGE_REQUEST = 8000
"""Tokens. A larger one that is refused for no known reason may be too long."""
SUMMARY = (
    "Summarise the conversation below for the agent who will carry on with it. Keep what was asked, what was found "
    "(with exact names, paths and numbers), what was done and what is left. Be brief."
)
_SUMMARY_HEADING = "[ivralo] Earlier steps were replaced by this summary:"
_MOST_KEPT = 10_000
"""Tokens of one message, about the longest result. A window guessed from a huge request is far too large."""
_LEAST_GUESSED = 4000
"""Tokens beside the system prompt, the tools and the pinned messages."""


def window_used(agent: Agent, request: Request) -> int:
    """The server's own count of the last request, plus an estimate of what came since."""
    usage = agent.record.usage
    if usage is None:
        return size(request)
    return usage.total + sum(map(message_size, request.messages[agent.record.measured :]))


def near_window(agent: Agent, request: Request, window: int | None) -> bool:
    if window is None or (used := window_used(agent, request)) <= window * FULL:
        return False
    # Behind a very long prompt every step is past that mark, and compacting each would hide every result.
    return _loose_size(agent, request.messages) > window - used


def learn_window(agent: Agent, model: Model, request: Request, stated: int | None) -> int:
    """After an overflow, remember the window that the server `stated`, or else a guess. Gives the size to aim at."""
    models = agent.world.models
    window = stated or size(request) * 3 // 4
    # A guess that left no room for work would have every later step compact.
    learnt = stated or max(window, size(request) - _loose_size(agent, request.messages) + _LEAST_GUESSED)
    models.learn_window(model, min(learnt, models.window(model) or learnt))
    return min(window, models.window(model) or window)


async def compact(agent: Agent, model: Model, request: Request, window: int | None = None) -> bool:
    """Replace the history by its pinned messages, a summary and what is still unread. False if nothing can go."""
    window = window or agent.world.models.window(model) or ASSUMED_WINDOW
    messages, pinned, max_tokens = tuple(request.messages), agent.record.task.pinned, _room(agent, request, window)
    share = max(120, max_tokens // 4, window // 20)
    step, unread = _last_step(messages)
    await compaction_starts(agent)
    for start in (step, unread):
        earlier, latest = messages[:start], _fitted(agent, messages[start:], max_tokens // 2)
        if start < unread and _loose_size(agent, latest) > max_tokens * 3 // 4:
            continue
        usage = None
        if any(isinstance(one, Assistant) for one in earlier) or _loose_size(agent, earlier) > share * 2:
            agent.wait_on("compaction")
            reply = await summarise(agent, model, SUMMARY, earlier, window)
            # A model that gives no summary must not cost the agent all that it found.
            summary = within(reply.message.text.strip(), share) or _transcript(earlier, share)
            note = User("\n".join([_SUMMARY_HEADING, summary, *_open_handles(agent)]), summary=True)
            earlier, usage = (*(one for one in pinned if one not in latest), note), reply.usage
        if earlier + latest != messages:
            agent.emit(Compacted(agent.run, earlier + latest, usage))
            if agent.role.faces_user:
                await session_starts(agent, "compact")
            return True
    return False


async def summarise(agent: Agent, model: Model, task: str, messages: Sequence[Message], window: int | None) -> Reply:
    """The messages go as one text with no tools, cut to fit, so that this request works where theirs would not."""
    max_tokens = (window or ASSUMED_WINDOW) // 2
    while True:
        request = Request(task, [User(_transcript(messages, max_tokens))], may_call=False)
        try:
            return await send(agent, model, partial(evolve, request), purpose="summary")
        except (Overflow, Unexplained) as error:
            if isinstance(error, Unexplained) and size(request) <= LARGE_REQUEST:
                if isinstance(error, Empty):
                    return Reply(Assistant(""))
                raise
            if (max_tokens := min(max_tokens, size(request)) // 2) < 200:
                raise


def _loose_size(agent: Agent, messages: Sequence[Message]) -> int:
    return sum(message_size(one) for one in messages if one not in agent.record.task.pinned)


def _room(agent: Agent, request: Request, window: int) -> int:
    """What the window has left beside the system prompt, the tools and the pinned messages, in estimated tokens."""
    # The estimate may be a quarter off, which beside a long prompt is all the room that there is.
    estimate = size(request)
    window = int(window / min(2, max(0.75, window_used(agent, request) / estimate)))
    fixed = estimate - _loose_size(agent, request.messages)
    return max(0, int(window * FULL) - fixed, (window - fixed) // 2)


def _last_step(messages: Sequence[Message]) -> tuple[int, int]:
    """Where the last reply with its results starts and ends. A reply with no call, or a summary, is an empty step."""
    end = len(messages)
    while end and isinstance(last := messages[end - 1], User) and not last.summary:
        end -= 1
    if end and isinstance(messages[end - 1], Result):
        return max(index for index in range(end) if isinstance(messages[index], Assistant)), end
    return end, end


def _fitted(agent: Agent, messages: Sequence[Message], max_tokens: int) -> tuple[Message, ...]:
    """The largest results and notes are cut until all fit. So is an earlier prompt that was too long to answer."""
    pinned = agent.record.task.pinned
    loose = [one for one in messages if not isinstance(one, Assistant) and one not in pinned]
    max_tokens -= sum(message_size(one) for one in messages if isinstance(one, Assistant))
    share = min(_MOST_KEPT, max(100, fair_share([message_size(one) for one in loose], max_tokens)))
    return tuple(
        _shortened(agent, one, share - 40)
        if message_size(one) > share and not isinstance(one, Assistant) and one in loose
        else one
        for one in messages
    )


def _shortened(agent: Agent, message: User | Result, tokens: int) -> Message:
    if message.images:
        kept = message.images[: max(0, tokens - text_size(message.text)) // IMAGE_TOKENS]
        note = "\n[The window was full, so images were left out.]" * (kept != message.images)
        message = evolve(message, text=message.text + note, images=kept)
    return evolve(message, text=_cut(agent, message, tokens))


def _cut(agent: Agent, message: Message, tokens: int) -> str:
    text = message.text
    if not isinstance(message, Result):
        return within(text, tokens)
    if report := _report_in(agent, message):
        return fit_report(report, len(text) * tokens // text_size(text))
    return within(text, tokens, "The window was full: call again for a smaller part.")


def _report_in(agent: Agent, result: Result) -> Reported | None:
    """The report that a result of the last step holds. Earlier steps may have used the same call id."""
    call = next((call for call in reversed(agent.record.task.calls) if call.call == result.call), None)
    if call is None or call.source is None:
        return None
    return next(
        (one for one in agent.world.archive.events(call.source, Reported) if one.task == call.source_task), None
    )


def _open_handles(agent: Agent) -> Iterator[str]:
    for handle in agent.handles.uncollected.values():
        brief = "".join(task.brief for task in agent.world.archive.events(handle.who.run, TaskStarted))
        yield f"Not yet collected: {handle.who.label} ({handle.view().fate}): {one_line(brief, 60)}"


def _transcript(messages: Sequence[Message], max_tokens: int) -> str:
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
