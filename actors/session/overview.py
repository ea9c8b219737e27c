"""What a screen shows of a session on request: its turns, its changes and its window."""

from collections import Counter

from attrs import evolve, frozen

from ivralo.actors.agent.compaction import window_used
from ivralo.actors.agent.prompt import fit_to_model, opening_request
from ivralo.actors.coding.undo import changes_by_turn, diff_of
from ivralo.actors.session.session import Session
from ivralo.runtime.models.messages import Assistant, Result
from ivralo.runtime.models.sizes import message_size, text_size, tool_size


@frozen
class Turn:
    number: int
    prompt: str
    files: frozenset[str]
    """Those that it changed, unless that was undone."""


@frozen
class Window:
    used: int
    size: int | None
    parts: dict[str, int]
    """Estimates, scaled so that they add up to `used`."""


def turns_of(session: Session) -> list[Turn]:
    turns = enumerate(changes_by_turn(session.world), 1)
    return [Turn(number, prompt, frozenset(one.path for one in made)) for number, (prompt, made) in turns]


async def changes_of(session: Session) -> str:
    """What the session has changed in the workspace, as a diff."""
    return await diff_of(session.world, [one for _, made in changes_by_turn(session.world) for one in made])


async def window_of(session: Session) -> Window:
    """What fills the main agent's window. Call `Session.prepare` first."""
    main, world = session.main, session.world
    window = world.models.window(await fit_to_model(main))
    await world.surroundings.ready()
    request = evolve(main.opening or opening_request(main, window), messages=tuple(main.record.history))
    instructions = text_size(world.library.instructions)
    parts = Counter({"system prompt": text_size(request.system) - instructions, "instructions": instructions})
    for tool in request.tools:
        parts["MCP tools" if tool.foreign else "tools"] += tool_size(tool)
    called: dict[str, str] = {}
    for message in request.messages:
        if isinstance(message, Assistant):
            called, kind = {call.id: call.name for call in message.calls}, "replies"
        elif isinstance(message, Result):
            kind = f"results of {called.get(message.call, 'calls'):.40}"
        else:
            kind = "summary" if message.summary else "notes from ivralo" if message.note else "your messages"
        parts[kind] += message_size(message)
    used = window_used(main, request)
    return Window(
        used, window, {kind: round(part * used / parts.total()) for kind, part in parts.most_common() if part > 0}
    )
