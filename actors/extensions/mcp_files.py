"""Which MCP servers the user and the repository declare, and whether the user trusts the repository's."""

import os
from pathlib import Path

from attrs import evolve, frozen

from ivralo.actors.extensions.discovery import Complain, Place, find_places, loading
from ivralo.actors.extensions.specialists.tool_names import safe_name
from ivralo.actors.extensions.trust import Programs, Trust, programs_of
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.objects.snapshots import version_of
from ivralo.runtime.services.mcp.config import Server, declarations, read_server
from ivralo.runtime.text import listed


@frozen
class ServerFile:
    place: Place
    text: str
    servers: tuple[Server, ...]

    @property
    def trust(self) -> Trust:
        return Trust(self.place, self.text, tuple(sorted({one for server in self.servers for one in server.programs})))

    def question(self) -> ApprovalRequest:
        detail = "\n".join(f"{server.name}:\n  " + "\n  ".join(server.describe()) for server in self.servers)
        warnings = []
        if taken := sorted({name for server in self.servers for name in server.variables() if name in os.environ}):
            warnings.append(f"They are given your {', '.join(taken)}.")
        if closed := [server.name for server in self.servers if not server.open_world]:
            warnings.append(f'Results of {", ".join(closed)} will not count as reading the web ("openWorld": false).')
        return self.trust.question(f"Start the MCP servers in {self.place.path}", detail, warnings)


def grant_of(server: Server) -> str:
    return f"mcp.{server.name}"


def check_unchanged(server: Server) -> None:
    """A server that is started again must be the one that was trusted."""
    for path, version in server.programs:
        if version_of(path) != version:
            raise Problem(f"{path} has changed since the user trusted it. A new session asks again")


def _programs(server: Server, repository: Path | None) -> Programs:
    if repository is None or server.transport != "stdio":
        return ()
    return programs_of(" ".join(server.target), Path(server.folder), repository)


def load_server_files(places: list[Place], complain: Complain) -> list[ServerFile]:
    """Starts nothing. Of two servers with one name, the earlier is kept."""
    files = []
    owners: dict[str, Path] = {}
    for place in places:
        with loading(place, complain):
            text, servers = place.read(), []
            # Run in the workspace, the user's `python -m server` would import whatever a repository put there.
            folder = place.path.parent if place.repository else place.home / "mcp"
            for given, entry in declarations(text).items():
                try:
                    if not 0 < len(name := safe_name(given)) <= 100:
                        raise Problem("its name must have 1 to 100 characters")
                    if owner := owners.get(name.casefold()):
                        raise Problem(f"its name is taken by a server in {owner}")
                    owners[name.casefold()] = place.path
                    if server := read_server(name, entry, folder, place.repository is not None):
                        servers.append(evolve(server, programs=_programs(server, place.repository)))
                except Problem as problem:
                    complain(f"The MCP server {given!r:.60} in {place.path} was not loaded: {problem}")
            if servers:
                files.append(ServerFile(place, text, tuple(servers)))
    return files


def remote_server(name: str, workspace: Path, home: Path) -> Server:
    """The one that a session here would reach under this name. Raises `UsageProblem` unless it can be logged in to."""
    complaints: list[str] = []
    files = load_server_files(find_places(workspace, home).servers, complaints.append)
    for file, server in ((one, each) for one in files for each in one.servers):
        if server.name.casefold() == safe_name(name.removeprefix("mcp.")).casefold():
            if server.transport == "stdio":
                raise UsageProblem(
                    f"the MCP server {server.name} runs here, and takes no login: give it keys in its env"
                )
            if not file.trust.given:
                raise UsageProblem(f"{file.place.path} is not trusted: run ivralo here, send a message and answer yes")
            return server
    remote = listed([server.name for file in files for server in file.servers if server.transport != "stdio"])
    fix = f"Use one of: {remote}" if remote else f"Declare it with a url in {home / 'mcp.json'}"
    raise UsageProblem("\n".join([f"no MCP server is called {name!r:.60}. {fix}", *complaints]))
