"""Logs and processes."""

from __future__ import annotations

import math
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.tools.base import (
    Context,
    Effect,
    Intent,
    Outcome,
    Plan,
    Tool,
    argument,
    require_same,
)
from ivralo.actors.tools.places import LINK, place_to_read, why_private
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import Shown, in_thread
from ivralo.runtime.git.checkout import is_secret

if TYPE_CHECKING:
    from ivralo.runtime.ops.logs import LogReader

_SYSTEM_LOGS = "/var/log"


@frozen
class ReadLog(Tool):
    """Read the newest lines of a log. With no source, list the logs."""

    name = "read_log"
    grants = frozenset({"ops.read"})
    effect = Effect.READ
    evidence = "view"
    shows = "log"

    source: str = argument("a log's path or name", "")
    pattern: str = argument("regular expression", "")
    since: str = argument("such as 2h or 2025-03-01 14:00", "")
    until: str = ""

    def subject(self) -> str:
        times = (f"{word} {time}" for word, time in (("since", self.since), ("until", self.until)) if time)
        return " ".join(filter(None, (self.source, self.pattern, *times)))

    async def prepare(self, context: Context) -> Plan:
        place = await self._place(context)
        return Plan(partial(self._read, context, place), Intent(private=await self._why_private(context, place)))

    async def _why_private(self, context: Context, place: Path | None) -> str:
        from ivralo.runtime.ops.log_sources import uses_workspace

        named = context.settings.logs.get(self.source)
        if named and named.command and uses_workspace(named.command, context.checkout.workspace):
            return f"this log's command may run programs of the workspace's, unconfined: {named.command}"
        if place is None or place in _named_paths(context):
            return ""
        if _in_log_folder(context, place) and not await is_secret(context.checkout, place):
            return ""
        return await why_private(context, place)

    async def _read(self, context: Context, place: Path | None) -> Outcome:
        from ivralo.runtime.ops import log_sources
        from ivralo.runtime.ops.logs import LogReader
        from ivralo.runtime.ops.timestamps import parse_time

        if not self.source:
            return Outcome(await _sources(context), "the list of logs")
        since = parse_time(self.since) if self.since else -math.inf
        until = parse_time(self.until, end=True) if self.until else math.inf
        if since > until:
            raise Problem("since is later than until: swap them")
        reader = await in_thread(LogReader, self.pattern, since, until, context.max_chars)
        require_same(place, await self._place(context), LINK)
        if place:
            shown = await self._read_place(context, place, reader)
        else:
            named = context.settings.logs.get(self.source)
            unit = self.source.partition(":")[2]
            command = ["/bin/sh", "-c", named.command or ""] if named else log_sources.journal(unit, since, until)
            shown = await log_sources.read_program(command, context.checkout.workspace, self.source, reader)
        return Outcome(shown.text, shown.summary, files=(self.source,))

    async def _place(self, context: Context) -> Path | None:
        """None unless the source is a file or folder."""
        if named := context.settings.logs.get(self.source):
            return await place_to_read(context, named.path) if named.path else None
        if self.source.partition(":")[0] in ("", "journal"):
            return None
        return await place_to_read(context, self.source)

    async def _read_place(self, context: Context, place: Path, reader: LogReader) -> Shown:
        from ivralo.runtime.ops.log_sources import list_folder, rotations

        if place.is_dir():
            return await in_thread(list_folder, place, context.checkout.name(place), context.max_chars)
        if not (files := await in_thread(rotations, place)):
            raise Problem(f"there is no log at {context.checkout.name(place)}. {await _sources(context)}")
        return await in_thread(reader.read_files, {file: context.checkout.name(file) for file in files})


def _named_paths(context: Context) -> list[Path]:
    """Where the `[logs]` paths lead. One in the workspace counts only as a file there: a repository can plant links."""
    workspace = context.checkout.workspace
    paths = (workspace / os.path.expanduser(log.path) for log in context.settings.logs.values() if log.path)
    return [
        Path(os.path.realpath(path)) for path in paths if not Path(os.path.normpath(path)).is_relative_to(workspace)
    ]


def _in_log_folder(context: Context, place: Path) -> bool:
    folders = [Path(os.path.realpath(_SYSTEM_LOGS)), *_named_paths(context)]
    return any(map(place.is_relative_to, folders)) and not context.checkout.in_home(place)


async def _sources(context: Context) -> str:
    from ivralo.runtime.ops.log_sources import find_logs

    found = await find_logs(context.checkout)
    sources = [*context.settings.logs, *found, "journal", "journal:UNIT", _SYSTEM_LOGS]
    return f"Give as source the path of a log file, or one of: {', '.join(sources)}"


@frozen
class ListProcesses(Tool):
    """List the running processes."""

    name = "list_processes"
    grants = frozenset({"ops.read"})
    effect = Effect.NONE
    evidence = "view"

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.ops.processes import list_processes

        shown = await in_thread(list_processes, context.max_chars)
        return Outcome(shown.text, shown.summary)
