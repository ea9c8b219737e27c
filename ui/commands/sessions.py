"""`ivralo sessions`: the conversations in the store."""

import json
from contextlib import closing
from pathlib import Path

import click

from ivralo.actors.archive import Archive, to_json
from ivralo.actors.settings import find_home
from ivralo.ui.listing import iso_time, local_time, print_table
from ivralo.ui.options import folder_option


@click.command("sessions")
@click.option("--here", is_flag=True, help="List only this workspace's.")
@click.option("--json", "as_json", is_flag=True, help="Print them as a JSON array.")
@folder_option
def command(here: bool, as_json: bool, folder: Path) -> None:
    """List your conversations, the latest first."""
    with closing(Archive(find_home())) as archive:
        sessions = archive.sessions(folder if here else None)
    if as_json:
        print(json.dumps([to_json(one) | {"used": iso_time(one.used)} for one in sessions]))
    else:
        rows = [(one.id, local_time(one.used), one.workspace, one.title) for one in sessions]
        print_table(("id", "last turn", "workspace", "first prompt"), rows, "There is no session yet.")
