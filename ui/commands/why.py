"""`ivralo why`: the evidence behind a claim."""

import json
from pathlib import Path

import click

from ivralo.actors.record.wire import to_json
from ivralo.actors.why.trace import trace
from ivralo.ui.listing import open_archive
from ivralo.ui.options import folder_option
from ivralo.ui.text import chain_lines


@click.command("why", context_settings={"ignore_unknown_options": True})
@click.argument("claim", nargs=-1, required=True)
@click.option("--session", metavar="ID", help="Look in this session, not the workspace's latest.")
@click.option("--json", "as_json", is_flag=True, help="Print the chain as JSON.")
@folder_option
def command(claim: tuple[str, ...], session: str | None, as_json: bool, folder: Path) -> int:
    """Follow a claim down to the call behind it. Exits with 1 if there is none."""
    with open_archive() as archive:
        session = archive.find_session("latest", folder) if session is None else archive.find_run(session)[1]
        chain = trace(archive, session, " ".join(claim))
    print(json.dumps(to_json(chain)) if as_json else "\n".join(chain_lines(chain)))
    return 0 if chain.supported else 1
