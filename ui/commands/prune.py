"""`ivralo prune`: delete old sessions."""

import math
import time

import click
import trio

from ivralo.actors.pruning import Pruned, prune
from ivralo.actors.settings import find_home
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.git.leftovers import files_in, saved_in
from ivralo.runtime.text import count
from ivralo.ui.listing import open_archive
from ivralo.ui.text import visible

_DAY = 24 * 60 * 60


@click.command("prune")
@click.option("--older-than", "days", metavar="DAYS", required=True, help="Such as 30. With 0, every session.")
def command(days: str) -> None:
    """Delete the sessions that were last used over DAYS days ago, in all workspaces. It does not ask."""
    before = time.time() - _number(days) * _DAY
    with open_archive() as archive:
        pruned = prune(archive, before)
    print_pruned(f"Deleted {count(len(pruned.deleted), 'session')}.", pruned)
    if (saved := saved_in(find_home())).is_dir() and (files := trio.run(files_in, saved)):
        size = f"{count(len(files), 'saved file')} ({sum(file.size for file in files) / 2**20:,.1f} MB)"
        print(visible(f"{saved} holds {size}. They may be the only copies, so only you delete them."))


def print_pruned(headline: str, pruned: Pruned) -> None:
    lines = [
        headline,
        *(f"Session {session} is in use, so it stays." for session in pruned.in_use),
        *(f"The worktree {name} is still kept: `ivralo worktrees` lists it." for name in pruned.worktrees),
    ]
    print(visible("\n".join(lines)))


def _number(days: str) -> float:
    try:
        if 0 <= (number := float(days)) < math.inf:
            return number
    except ValueError:
        pass
    raise UsageProblem(f"--older-than takes a number of days, 0 or more, such as 30. It was given {days!r:.40}")
