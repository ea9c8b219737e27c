"""`/diff`, `/context` and `/copy`."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from subprocess import DEVNULL

import trio

from ivralo.actors import events as e
from ivralo.actors.session.overview import Window, changes_of, window_of
from ivralo.runtime.errors import Problem
from ivralo.runtime.programs import find_program
from ivralo.runtime.text import count
from ivralo.ui.terminal.driver import Driver
from ivralo.ui.terminal.lines import ACCENT, BOLD, DIM, PLAIN, Line, fit, pad
from ivralo.ui.text import visible

BAR = 30
_CLIPBOARDS = (
    ("pbcopy",),
    ("wl-copy",),
    ("xclip", "-selection", "clipboard"),
    ("xsel", "--clipboard", "--input"),
    ("tmux", "load-buffer", "-w", "-"),
)


def show_diff(driver: Driver) -> None:
    async def work() -> None:
        if diff := await changes_of(driver.session):
            driver.view(lambda view: view.show_diff(diff))
        else:
            driver.say("This session has changed no file.", DIM)

    driver.spawn(work)


def show_context(driver: Driver) -> None:
    async def work() -> None:
        await session.prepare()
        window = await window_of(session)
        driver.view(lambda view: view.transcript.put("window", _window_lines(window, view.width())))

    session = driver.session
    driver.spawn(work) if session.world.library.tools else driver.begin("Measuring", work)


def copy_answer(driver: Driver) -> None:
    """Through the terminal, which works over SSH, and through the machine's own program, since not every one can."""
    replies = driver.session.world.archive.events(driver.session.id, e.Replied)
    if not (text := next((one.message.text.strip() for one in reversed(replies) if one.message.text.strip()), "")):
        raise Problem("there is no answer to copy yet")
    text = "\t".join(map(visible, text.split("\t")))

    async def work() -> None:
        for name, *arguments in (one for one in _CLIPBOARDS if one[0] != "tmux" or "TMUX" in os.environ):
            if program := find_program(name, driver.launch.folder):
                with trio.move_on_after(2), suppress(OSError, subprocess.CalledProcessError):
                    await trio.run_process([program, *arguments], stdin=text.encode(), stdout=DEVNULL, stderr=DEVNULL)
                    break
        driver.say(f"Copied the last answer, {count(len(text), 'character')}.", DIM)

    driver.view(lambda view: view.copy(text))
    driver.spawn(work)


def _window_lines(window: Window, width: int) -> Iterator[Line]:
    size = f" of {window.size:,} tokens ({window.used / window.size:.0%})" if window.size else " tokens"
    yield fit([(BOLD, f"{window.used:,}{size}"), (DIM, " in the window; the parts are estimates")], width)
    names, largest = max(map(len, window.parts)) + 4, max(1, *window.parts.values())
    for name, tokens in window.parts.items():
        bar = "■" * max(1, round(min(BAR, width - names - 18) * tokens / largest))
        share = f"{tokens / max(1, window.used):>6.0%}  "
        yield fit([*pad([(PLAIN, f"  {name}")], names), (PLAIN, f"{tokens:>8,}"), (DIM, share), (ACCENT, bar)], width)
