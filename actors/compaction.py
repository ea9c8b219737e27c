"""Making room in a model's window. Only the history shrinks: the stored run stays whole."""

from collections.abc import Sequence
from functools import partial

from attrs import evolve

from ivralo.actors.agent import Agent
from ivralo.actors.events import Compacted, TaskStarted
from ivralo.actors.requests import send
from ivralo.runtime.models.messages import Assistant, Message, Model, Overflow, Reply, Request, Result, User
from ivralo.runtime.models.sizes import message_size, size, text_size
from ivralo.runtime.text import clip, one_line

FULL = 0.8
ASSUMED_WINDOW = 100_000
SUMMARY = (
    "Summarise the conversation below for the agent who will carry on with it. Keep what was asked, what was found "
    "(with exact names, paths and numbers), what was done and what is left. Be brief."
)
_OPENING = "[ivralo] Earlier steps were replaced by this summary:"


def window_used(agent: Agent, request: Request) -> int:
    """The server's own count of the last request, plus an estimate of what came since."""
    usage = agent.record.usage
    if usage is None:
        return size(request)
    return usage.input + usage.output + sum(map(message_size, request.messages[agent.record.measured :]))


def near_window(agent: Agent, request: Request, window: int | None) -> bool:
    return window is not None and window_used(agent, request) > window * FULL


async def compact(agent: Agent, model: Model, request: Request, window: int | None = None) -> bool:
    """Replace the history by its pinned messages, a summary and the latest step. False if nothing can go."""
    models, pinned = agent.world.models, [User(text) for text in agent.record.task.pinned]
    if window:
        models.learn_window(model, window)
    window = models.window(model) or ASSUMED_WINDOW
    room = max(0, int(window * FULL) - size(evolve(request, messages=pinned)))
    earlier, latest = _split(request.messages, pinned, room // 2)
    if not any(isinstance(message, Assistant) for message in earlier):
        return False
    agent.wait_on("compaction")
    reply = await summarise(agent, model, SUMMARY, earlier, window)
    share = max(120, room // 4)
    # A model that gives no summary must not cost the agent all that it found.
    note = f"{_OPENING}\n{_within(reply.message.text.strip(), share) or _transcript(earlier, share)}"
    for handle in agent.handles.uncollected.values():
        brief = "".join(task.brief for task in agent.world.archive.events(handle.who.run, TaskStarted))
        note += f"\nNot yet collected: {handle.who.label} ({handle.view().fate}): {one_line(brief, 60)}"
    kept = [message for message in pinned if message not in latest]
    agent.emit(Compacted(agent.run, (*kept, User(note), *latest), reply.usage))
    return True


async def summarise(agent: Agent, model: Model, task: str, messages: Sequence[Message], window: int | None) -> Reply:
    """The messages go as one text with no tools, cut to fit, so that this request works where theirs would not."""
    room = (window or ASSUMED_WINDOW) // 2
    while True:
        request = Request(task, [User(_transcript(messages, room))], may_call=False)
        try:
            return await send(agent, model, partial(evolve, request))
        except Overflow:
            if (room := min(room, size(request)) // 2) < 200:
                raise


def _split(messages: Sequence[Message], pinned: list[User], room: int) -> tuple[Sequence[Message], Sequence[Message]]:
    """The last reply and all after it stay, with results cut to fit, since the model has not read those yet."""
    replies = [index for index, message in enumerate(messages) if isinstance(message, Assistant)]
    if not replies:
        return (), messages
    latest = messages[replies[-1] :]
    results = [message for message in latest if isinstance(message, Result)]
    unread = latest[1 + len(results) :]
    room -= sum(message_size(one) for one in latest if not isinstance(one, Result) and one not in pinned)
    share = _fair_share([message_size(result) for result in results], room)
    if len(replies) == 1 or not results or share < 100:
        return messages[: len(messages) - len(unread)], unread
    advice = "the window was full; call again for a smaller part"
    cut = [evolve(result, text=_within(result.text, share, advice)) for result in results]
    return messages[: replies[-1]], [latest[0], *cut, *unread]


def _transcript(messages: Sequence[Message], room: int) -> str:
    parts = [_spoken(message) for message in messages]
    # An earlier summary is not cut like a result, or each compaction would lose a part of all before it.
    whole = {part for part in parts if part.startswith(f"User: {_OPENING}")}
    sizes = [text_size(part) + 20 for part in parts if part not in whole]
    share = max(50, _fair_share(sizes, room - sum(map(text_size, whole))) - 20)
    return _within("\n\n".join(part if part in whole else _within(part, share) for part in parts), room)


def _spoken(message: Message) -> str:
    if isinstance(message, Assistant):
        return "\n".join([f"Agent: {message.text}", *(f"Call: {one.name} {one.arguments}" for one in message.calls)])
    return f"{'Result' if isinstance(message, Result) else 'User'}: {message.text}"


def _within(text: str, tokens: int, advice: str = "") -> str:
    return clip(text, len(text) * tokens // max(1, text_size(text)), advice) if text_size(text) > tokens else text


def _fair_share(sizes: list[int], room: int) -> int:
    """The largest cap on each size that keeps their sum within `room`."""
    for done, one in enumerate(sorted(sizes)):
        if one * (len(sizes) - done) > room:
            return room // (len(sizes) - done)
        room -= one
    return max([100, *sizes])
