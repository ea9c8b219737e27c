"""Making tool calls through a real session."""

from ivralo.actors import events as e
from tests.support.scripted import call, scripted_session


async def calls(workspace, *steps, **options):
    """The main agent takes the steps one after another. Gives the `CallEnded` of each call."""
    options.setdefault("allow", ["edit_file"] if "answers" not in options else [])
    async with scripted_session(workspace, {"Begin": [*steps, "Done."]}, **options) as session:
        await session.turn("Begin")
    return session.all(e.CallEnded)


async def one(workspace, tool, /, **arguments):
    (ended,) = await calls(workspace, call(tool, **arguments))
    return ended
