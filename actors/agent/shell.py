"""`!COMMAND`: the user's own command, shown to the main agent in its next turn."""

import os

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import AgentPrograms
from ivralo.actors.events import Attachment
from ivralo.actors.tools.base import Outcome
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.programs import find_program, shell_program
from ivralo.runtime.text import clip


async def run_shell(main: Agent, command: str) -> Outcome:
    """It has no time limit; cancelling stops it. It takes no lock, so it never waits on a kept instance."""
    if not command.strip():
        raise UsageProblem("write a command after the !, such as !git status")
    own = find_program(os.environ.get("SHELL") or "", main.checkout.root)
    result = "[The user stopped it.]"
    try:
        outcome = await AgentPrograms(main).run(
            [own, "-c", command] if own else shell_program(command, main.checkout.root), 0
        )
        result = outcome.text
    except Exception:
        result = "[It could not be started.]"
        raise
    finally:
        said = f"The user ran this command:\n$ {(shown := clip(command, 2000))}\n"
        main.post_note(said + result, [Attachment("command", shown, len(said), len(said + result))])
    return outcome
