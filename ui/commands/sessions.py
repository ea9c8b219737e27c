"""`ivralo sessions`: the conversations in the store."""

import json
from pathlib import Path

import click

from ivralo.actors.record.wire import to_json
from ivralo.ui.listing import iso_time, local_time, open_archive, print_table
from ivralo.ui.options import folder_option


@click.group("sessions", invoke_without_command=True)
@click.option("--here", is_flag=True, help="List only this workspace's.")
@click.option("--json", "as_json", is_flag=True, help="Print them as a JSON array.")
@folder_option
@click.pass_context
def command(context: click.Context, here: bool, as_json: bool, folder: Path) -> None:
    """List your conversations, the latest first, or delete one."""
    if context.invoked_subcommand:
        return
    with open_archive() as archive:
        sessions = archive.sessions(folder if here else None)
    if as_json:
        print(json.dumps([to_json(one) | {"used": iso_time(one.used)} for one in sessions]))
    else:
        rows = [(one.id, local_time(one.used), one.workspace, one.title) for one in sessions]
        print_table(("id", "last turn", "workspace", "first prompt"), rows, "There is no session yet.")


@command.command("delete")
@click.argument("name", metavar="ID")
def delete(name: str) -> None:
    """Delete a session with its runs and its stored versions of files. It does not ask."""
    from ivralo.actors.pruning import delete_session
    from ivralo.ui.commands.prune import print_pruned

    with open_archive() as archive:
        pruned = delete_session(archive, name)
    print_pruned("\n".join(f"Deleted session {session}." for session in pruned.deleted), pruned)
