"""`!COMMAND`: the user's own command, shown to the main agent in its next turn."""

import os
import tempfile

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.programs import AgentPrograms
from ivralo.actors.events import Attachment
from ivralo.actors.tools.base import Outcome
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.programs import find_program, shell_program
from ivralo.runtime.text import clip
from ivralo.runtime.worker.process import check_argument

# What the start-up files print is no part of the command's output.
_QUIETLY = 'exec "$0" -ic "$1" 3>&1 >/dev/null 2>&1'
_THEN_RUN = 'exec >&3 2>&3 3>&-; : >"$IVRALO_BEGUN"; builtin cd "$IVRALO_FOLDER" 2>/dev/null; (eval "$IVRALO_COMMAND")'


async def run_shell(main: Agent, command: str) -> Outcome:
    """It has no time limit; cancelling stops it. It takes no lock, so it never waits on a kept instance."""
    if not command.strip():
        raise UsageProblem("write a command after the !, such as !git status")
    own = find_program(os.environ.get("SHELL") or "", main.checkout.root)
    result = "[The user stopped it.]"
    try:
        outcome = await _with_aliases(main, own, command) if own else None
        plain = [own, "-c", command] if own else shell_program(command, main.checkout.root)
        outcome = outcome or await AgentPrograms(main).run(plain, 0)
        result = outcome.text
    except Exception:
        result = "[It could not be started.]"
        raise
    finally:
        said = f"The user ran this command:\n$ {(shown := clip(command, 2000))}\n"
        main.post_note(said + result, [Attachment("command", shown, len(said), len(said + result))])
    return outcome


async def _with_aliases(main: Agent, shell: str, command: str) -> Outcome | None:
    """Only an interactive shell reads the user's aliases. None if its start-up files keep it from the command."""
    if (name := os.path.basename(shell)) == "fish":
        return await AgentPrograms(main).run([shell, "-ic", command], 0)
    if name not in ("bash", "zsh", "ksh", "mksh", "dash", "sh"):
        return None
    check_argument(command)
    with tempfile.TemporaryDirectory() as folder:
        extra = {"IVRALO_BEGUN": f"{folder}/begun", "IVRALO_FOLDER": str(main.checkout.root), "IVRALO_COMMAND": command}
        outcome = await AgentPrograms(main).run(["/bin/sh", "-c", _QUIETLY, shell, _THEN_RUN], 0, extra=extra)
        return outcome if os.path.exists(extra["IVRALO_BEGUN"]) else None
