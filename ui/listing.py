"""The archive, tables and times, for the commands that print what is stored."""

import sys
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime

from ivralo.actors.record.archive import Archive
from ivralo.actors.settings import find_home
from ivralo.ui.text import visible


def open_archive() -> closing[Archive]:
    return closing(Archive(find_home()))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    if not rows:
        print(if_empty, file=sys.stderr)
        return
    cells = [[visible(cell).replace("\n", " ") for cell in row] for row in ([one.upper() for one in header], *rows)]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def local_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")
