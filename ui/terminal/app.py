"""The interactive session. Trio runs in the main thread, and prompt_toolkit in a second one."""

import asyncio
import gc
import signal
import sys
import threading
from pathlib import Path
from typing import Unpack

from ivralo.actors.settings import Flags, find_home, load_settings
from ivralo.ui.terminal import slash
from ivralo.ui.terminal.input import Input
from ivralo.ui.terminal.model_menu import ModelMenu
from ivralo.ui.terminal.output import TerminalOutput
from ivralo.ui.terminal.post import Orders, Post
from ivralo.ui.terminal.screen import Screen
from ivralo.ui.terminal.view import View

SWITCH_SECONDS = 0.001
"""The screen's thread waits this long for a busy Trio thread after each system call."""
YOUNG_OBJECTS = 2000


def run_terminal(folder: Path, resume: str | None, **flags: Unpack[Flags]) -> int:
    home = find_home()
    settings = load_settings(home, flags.get("model"))
    view: Post[View] = Post()
    driver: Post[Orders] = Post()
    screen = Screen(Input(sys.stdin), TerminalOutput(sys.stdout), home / "history", view, driver, slash.COMMANDS)
    screen.use_keys(settings.editing_mode)
    screen.view.transcript.greet(folder)
    if settings.model is None:
        # No prompt yet: the Enter after a hasty message would choose a model, and so a download or a bill.
        screen.view.open(ModelMenu(screen.view, "Looking for models", ()))
    failures: list[BaseException] = []

    def draw() -> None:
        try:
            asyncio.run(screen.run())
        except BaseException as error:
            failures.append(error)
        finally:
            driver(lambda driver: driver.quit())

    # A signal that the caller ignores, as nohup does, stays ignored. The others wait until Trio can take them, so that
    # none ends the process with the terminal in raw mode.
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    signals = [signal.SIGWINCH, *(one for one in ending if signal.getsignal(one) is not signal.SIG_IGN)]
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    sys.setswitchinterval(SWITCH_SECONDS)
    thread = threading.Thread(target=draw, name="screen")
    thread.start()
    try:
        screen.ready.wait(1)
        # The prompt takes typing while the rest is imported.
        import trio

        from ivralo.ui.terminal.driver import Driver, Launch

        # Every frame leaves cyclic garbage, and a key waits while that is collected: so little at a time, and never
        # the modules again.
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS, 2, 10)
        launch = Launch(folder, home, settings, flags, resume or None)
        if resume == "":
            driver(lambda driver: driver.command("/resume"))
        code = trio.run(
            Driver(launch, view, slash.carry_out, slash.offer_files).run,
            driver,
            signals,
            lambda: view(lambda _: screen.resize()),
        )
    finally:
        view(lambda view: view.close())
        thread.join()
    if failures:
        raise failures[0]
    return code
