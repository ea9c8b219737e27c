"""The least program that does the race's job on Pydantic AI."""

import asyncio
import sys
from pathlib import Path

import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel


async def listen(_, events):
    async for _ in events:
        pass


async def read_file(path: str) -> str:
    """Give the text of a file."""
    return Path(path).read_text()


async def delegate(brief: str) -> str:
    """Open a reader."""
    return (await reader.run(brief, event_stream_handler=listen)).output


model = OpenAIChatModel("scripted")
reader = pydantic_ai.Agent(model, instructions="Read.", tools=[read_file])
root = pydantic_ai.Agent(model, instructions="Lead.", tools=[delegate])
print(asyncio.run(root.run(sys.argv[1], event_stream_handler=listen)).output)
