"""Logs and processes."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.tools.base import Effect, Intent, Outcome, Tool, argument
from ivralo.actors.tools.places import Pinning, place_to_read, why_private
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.text import Shown, in_thread
from ivralo.runtime.git.tracking import is_secret

if TYPE_CHECKING:
    from ivralo.actors.agent.agent import Agent
    from ivralo.runtime.ops.logs import LogReader

_SYSTEM_LOGS = "/var/log"


@frozen
class ReadLog(Pinning, Tool):
    """Read the newest lines of a log. With no source, list the logs."""

    name = "read_log"
    grants = frozenset({"ops.read"})
    effect = Effect.READ

    source: str = argument("a log's path or name", "")
    pattern: str = argument("regular expression", "")
    since: str = argument("such as 2h or 2025-03-01 14:00", "")
    until: str = ""

    def subject(self) -> str:
        times = (f"{word} {time}" for word, time in (("since", self.since), ("until", self.until)) if time)
        return " ".join(filter(None, (self.source, self.pattern, *times)))

    async def intent(self, agent: Agent) -> Intent:
        from ivralo.runtime.ops.log_sources import uses_workspace

        named = agent.world.settings.logs.get(self.source)
        if named and named.command and uses_workspace(named.command, agent.checkout.workspace):
            return Intent(
                private=f"this log's command may run programs of the workspace's, unconfined: {named.command}"
            )
        if (place := self._place(agent)) is None or place in _named_paths(agent):
            return Intent()
        if _in_log_folder(agent, place) and not await is_secret(agent.checkout, place):
            return Intent()
        return Intent(private=await why_private(agent, place))

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.runtime.ops import log_sources
        from ivralo.runtime.ops.logs import LogReader
        from ivralo.runtime.ops.timestamps import parse_time

        if not self.source:
            return Outcome(await _sources(agent), "the list of logs")
        since = parse_time(self.since) if self.since else -math.inf
        until = parse_time(self.until, end=True) if self.until else math.inf
        if since > until:
            raise Problem("since is later than until: swap them")
        reader = await in_thread(LogReader, self.pattern, since, until, agent.max_chars)
        if place := self._place(agent):
            shown = await self._read_place(agent, place, reader)
        else:
            named = agent.world.settings.logs.get(self.source)
            unit = self.source.partition(":")[2]
            command = ["/bin/sh", "-c", named.command or ""] if named else log_sources.journal(unit, since, until)
            shown = await log_sources.read_program(command, agent.checkout.workspace, self.source, reader)
        return Outcome(shown.text, shown.summary)

    def _place(self, agent: Agent) -> Path | None:
        """None unless the source is a file or folder."""
        if named := agent.world.settings.logs.get(self.source):
            return self.pin(place_to_read(agent, named.path)) if named.path else None
        if self.source.partition(":")[0] in ("", "journal"):
            return None
        return self.pin(place_to_read(agent, self.source))

    async def _read_place(self, agent: Agent, place: Path, reader: LogReader) -> Shown:
        from ivralo.runtime.ops.log_sources import list_folder, rotations

        if place.is_dir():
            return await in_thread(list_folder, place, agent.checkout.name(place), agent.max_chars)
        if not (files := await in_thread(rotations, place)):
            raise Problem(f"there is no log at {agent.checkout.name(place)}. {await _sources(agent)}")
        return await in_thread(reader.read_files, {file: agent.checkout.name(file) for file in files})


def _named_paths(agent: Agent) -> list[Path]:
    """Where the `[logs]` paths lead. One in the workspace counts only as a file there: a repository can plant links."""
    workspace = agent.checkout.workspace
    paths = (workspace / os.path.expanduser(log.path) for log in agent.world.settings.logs.values() if log.path)
    return [
        Path(os.path.realpath(path)) for path in paths if not Path(os.path.normpath(path)).is_relative_to(workspace)
    ]


def _in_log_folder(agent: Agent, place: Path) -> bool:
    folders = [Path(os.path.realpath(_SYSTEM_LOGS)), *_named_paths(agent)]
    return any(map(place.is_relative_to, folders)) and not agent.checkout.in_home(place)


async def _sources(agent: Agent) -> str:
    from ivralo.runtime.ops.log_sources import find_logs

    found = await find_logs(agent.checkout)
    sources = [*agent.world.settings.logs, *found, "journal", "journal:UNIT", _SYSTEM_LOGS]
    return f"Give as source the path of a log file, or one of: {', '.join(sources)}"


@frozen
class ListProcesses(Tool):
    """List the running processes."""

    name = "list_processes"
    grants = frozenset({"ops.read"})
    effect = Effect.NONE

    async def run(self, agent: Agent) -> Outcome:
        from ivralo.runtime.ops.processes import list_processes

        shown = await in_thread(list_processes, agent.max_chars)
        return Outcome(shown.text, shown.summary)
