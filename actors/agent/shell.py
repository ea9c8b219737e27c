"""`!COMMAND`: the user's own command, shown to the main agent in its next turn."""

import os

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import run_program, shell_program
from ivralo.actors.tools.base import Outcome
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.programs import find_program
from ivralo.runtime.text import clip


async def run_shell(main: Agent, command: str) -> Outcome:
    """It has no time limit; cancelling stops it. It takes no lock, so it never waits on a kept instance."""
    if not command.strip():
        raise UsageProblem("write a command after the !, such as !git status")
    own = find_program(os.environ.get("SHELL") or "", main.checkout.root)
    result = "[The user stopped it.]"
    try:
        outcome = await run_program(
            main, [own, "-c", command] if own else shell_program(command, main.checkout.root), 0
        )
        result = outcome.text
    except Exception:
        result = "[It could not be started.]"
        raise
    finally:
        main.notes.append(f"The user ran this command:\n$ {clip(command, 2000)}\n{result}")
    return outcome
