"""From a stranger's HTML to text, in a process of its own: a thread could be neither stopped nor timed out."""

from pathlib import Path

import trio

from ivralo.runtime import isolation
from ivralo.runtime.children import open_program
from ivralo.runtime.errors import Problem

MOST_SECONDS = 30
_MOST_AT_ONCE = 4
_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("converters", None)


async def html_to_text(html: str, address: str = "") -> str:
    """With the `address` of a page, its main text; without, all the text."""
    if (limiter := _limiter.get()) is None:
        _limiter.set(limiter := trio.CapacityLimiter(_MOST_AT_ONCE))
    command = [*isolation.PYTHON, str(Path(__file__).with_name("readable.py"))]
    source = f"{address}\n{html}".encode(errors="replace")
    environment = isolation.isolated_environment()
    async with limiter:
        with trio.move_on_after(MOST_SECONDS):
            async with open_program(command, isolation.FOLDER, environment, source, bytearray()) as process:
                assert process.stdout
                text = b"".join([chunk async for chunk in process.stdout])
                if await process.wait():
                    raise Problem("its HTML could not be turned into text")
            return text.decode()
    raise Problem(f"its HTML could not be turned into text within {MOST_SECONDS} s")
