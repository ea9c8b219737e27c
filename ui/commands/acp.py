"""`ivralo acp`: serving an editor."""

from pathlib import Path
from typing import Unpack

import click
import trio

from ivralo.actors.settings import Flags
from ivralo.ui.options import session_options


@click.command("acp")
@session_options
def command(folder: Path, **flags: Unpack[Flags]) -> int:
    """Serve the Agent Client Protocol on standard input and output, for an editor."""
    from ivralo.ui.acp.server import serve

    trio.run(serve, flags)
    return 0
