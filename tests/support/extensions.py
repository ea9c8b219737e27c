"""Users' files, and the test's own MCP server."""

import json
import os
import sys
import tempfile
from pathlib import Path

import psutil

from ivralo.actors import events as e
from ivralo.actors.extensions.discovery import find_places
from ivralo.actors.extensions.library import read_extensions

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def markdown(front, body="Do the job."):
    return f"---\n{front}\n---\n{body}\n"


def found(workspace, home):
    return read_extensions(find_places(workspace, home))


def notices(session):
    return "\n".join(notice.text for notice in session.all(e.Notice))


def declare(path, **servers):
    path.write_text(json.dumps({"mcpServers": servers}))


def plain_server(edition="old", **more):
    return {"command": sys.executable, "args": [str(Path(SERVER).with_name("plain_mcp_server.py")), edition], **more}


class Ledger:
    """The processes of the test's MCP server."""

    def __init__(self, folder):
        self.path = folder / "ledger"
        self.path.touch()

    def entry(self, **more):
        return {"command": sys.executable, "args": [SERVER, str(self.path)], "startup_timeout_sec": 120, **more}

    @property
    def started(self):
        return [int(line) for line in self.path.read_text().split()]

    @property
    def alive(self):
        return [pid for pid in self.started if is_alive(pid)]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


_LISTING_SERVER = """
import json, sys
tools, result, more = json.load(open(sys.argv[1]))
for asked in map(json.loads, sys.stdin):
    given = asked.get("params", {})
    start = {"protocolVersion": given.get("protocolVersion"), "capabilities": {"tools": {}}, **more}
    answers = {
        "initialize": {"serverInfo": {"name": "s", "version": "1"}, **start},
        "tools/list": {"tools": tools},
        "tools/call": result or {"content": [{"type": "text", "text": json.dumps(given.get("arguments"))}]},
    }
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": answers[asked["method"]]}), flush=True)
"""


def listing_server(tools, result=None, **more):
    """The entry of a server that lists exactly these tools. A call gives `result`, or else its arguments."""
    with tempfile.NamedTemporaryFile("w", dir=os.environ["HOME"], delete=False) as file:
        json.dump([tools, result, more], file)
    return {"command": sys.executable, "args": ["-c", _LISTING_SERVER, file.name], "openWorld": False}
