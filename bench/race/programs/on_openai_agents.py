"""The least program that does the race's job on the OpenAI Agents SDK."""

import asyncio
import sys
from pathlib import Path

import agents
import openai


@agents.function_tool
async def read_file(path: str) -> str:
    """Give the text of a file."""
    return Path(path).read_text()


async def race(prompt):
    model = agents.OpenAIChatCompletionsModel("scripted", openai.AsyncOpenAI())
    reader = agents.Agent(name="reader", instructions="Read.", model=model, tools=[read_file])
    # A sub-agent streams only if something listens.
    delegate = reader.as_tool("delegate", "Open a reader.", on_stream=lambda _: None)
    run = agents.Runner.run_streamed(
        agents.Agent(name="root", instructions="Lead.", model=model, tools=[delegate]), prompt
    )
    async for _ in run.stream_events():
        pass
    return run.final_output


print(asyncio.run(race(sys.argv[1])))
