"""Which MCP servers the user and the repository declare, and whether the user trusts the repository's."""

import hashlib
import os
from pathlib import Path

from attrs import frozen

from ivralo.actors.approvals import Need
from ivralo.actors.presets.tool_names import safe_name
from ivralo.actors.user_files import Complain, Place, loading
from ivralo.runtime.errors import Problem
from ivralo.runtime.services.mcp_config import Server, declarations, read_server


@frozen
class ServerFile:
    place: Place
    text: str
    servers: tuple[Server, ...]

    @property
    def trusted(self) -> bool:
        return self.place.repository is None or self._mark.exists()

    def trust(self) -> None:
        self._mark.parent.mkdir(exist_ok=True)
        self._mark.write_bytes(os.fsencode(self.place.path) + b"\n")

    def question(self) -> Need:
        detail = "\n".join(f"{server.name}:\n  " + "\n  ".join(server.describe()) for server in self.servers)
        warnings = ["They run as you, unconfined. A yes is remembered until the file changes."]
        if taken := sorted({name for server in self.servers for name in server.variables() if name in os.environ}):
            warnings.append(f"They are given your {', '.join(taken)}.")
        if closed := [server.name for server in self.servers if not server.open_world]:
            warnings.append(f'Results of {", ".join(closed)} will not count as reading the web ("openWorld": false).')
        return Need("trust", None, f"Start the MCP servers in {self.place.path}", detail, warnings=tuple(warnings))

    @property
    def _mark(self) -> Path:
        # The place counts too: `node server.js` is another program in another repository.
        digest = hashlib.sha256(os.fsencode(self.place.path) + b"\0" + self.text.encode())
        return self.place.home / "trusted" / digest.hexdigest()


def grant_of(server: Server) -> str:
    return f"mcp.{server.name}"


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
                        servers.append(server)
                except Problem as problem:
                    complain(f"The MCP server {given!r:.60} in {place.path} was not loaded: {problem}")
            if servers:
                files.append(ServerFile(place, text, tuple(servers)))
    return files
