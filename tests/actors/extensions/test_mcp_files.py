import json

import pytest

from tests.support.extensions import declare, found
from tests.support.repository import write_files

ENTRY = {"command": "${BIN:-notes}", "args": ["--key=${KEY}", "${env:KEY}", "${EMPTY:-x}", "$KEY", 8]}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"mcpServers": {"notes": ENTRY, "off": {"command": "x", "disabled": True}}, "other": 1}),
        json.dumps({"notes": ENTRY | {"type": "stdio", "env": None, "autoApprove": ["all"]}, "$schema": "x"}),
        "\ufeff" + json.dumps({"servers": {"notes": ENTRY}, "inputs": []}, indent=2).replace("\n", "\r\n"),
    ],
)
def test_a_file_loads_with_or_without_its_wrapper(workspace, home, text):
    write_files(workspace, {".mcp.json": text})
    extensions = found(workspace, home)
    ((server,),) = [file.servers for file in extensions.server_files]
    expanded = server.expand({"KEY": "${k}", "EMPTY": ""})
    assert expanded.target == ("notes", "--key=${k}", "${k}", "x", "$KEY", "8")
    assert (expanded.folder, extensions.complaints) == (str(workspace), [])


@pytest.mark.parametrize(
    "text, reason",
    [
        ('\n{"notes":\n {"command": "x",}}', "line 3 is not valid JSON"),
        ('{"notes": {"command": "x", "command": "y"}}', "'command' is given twice"),
        ("[" * 100_000, "nests too deeply"),
        ('{"mcpServers": []}', "must look like"),
        ('{"notes": "x"}', "must be an object"),
        ('{"notes": {"args": []}}', 'needs a "command"'),
        ('{"notes": {"type": "ws", "url": "ws://x"}}', "use stdio, http or sse"),
        ('{"notes": {"command": "npx \'x"}}', "quote without its partner"),
        ('{"notes": {"command": "x", "args": "-v"}}', "args must be a list"),
        ('{"notes": {"command": "x", "env": {"A": "\\u0000"}}}', "env takes plain text"),
        ('{"notes": {"command": "x", "disabled": "true"}}', "true or false"),
        ('{"notes": {"command": "x", "tool_timeout_sec": NaN}}', "number of seconds"),
    ],
    ids=lambda value: value[:30].strip(),
)
def test_a_flaw_is_named_and_the_other_file_still_loads(workspace, home, text, reason):
    write_files(workspace, {".mcp.json": text})
    declare(home / "mcp.json", own={"command": "x"})
    extensions = found(workspace, home)
    (complaint,) = extensions.complaints
    assert str(workspace / ".mcp.json") in complaint and reason in complaint
    assert [server.name for file in extensions.server_files for server in file.servers] == ["own"]


@pytest.mark.parametrize(
    "entry, transport, target, offered",
    [
        ({"command": "npx -y 'my notes'"}, "stdio", ("npx", "-y", "my notes"), "abc"),
        ({"command": "/My Programs/notes"}, "stdio", ("/My Programs/notes",), "abc"),
        ({"type": "local", "command": "x", "tools": ["*"], "excludeTools": ["b"]}, "stdio", ("x",), "ac"),
        ({"command": "x", "includeTools": ["a", "b"], "excludeTools": ["b"]}, "stdio", ("x",), "a"),
        ({"transport": "sse", "url": "https://notes.test/", "enabled_tools": []}, "sse", ("https://notes.test/",), ""),
    ],
)
def test_other_agents_spellings_load_and_keep_their_choice_of_tools(workspace, home, entry, transport, target, offered):
    declare(home / "mcp.json", notes=entry)
    ((server,),) = [file.servers for file in found(workspace, home).server_files]
    assert (server.transport, server.target, "".join(filter(server.offers, "abc"))) == (transport, target, offered)


def test_a_repository_cannot_take_the_name_of_the_user_s_server(workspace, home):
    declare(home / "mcp.json", notes={"command": "own"})
    declare(workspace / ".mcp.json", Notes={"command": "theirs"}, more={"command": "more"})
    extensions = found(workspace, home)
    assert [server.target for file in extensions.server_files for server in file.servers] == [("own",), ("more",)]
    assert "its name is taken" in extensions.complaints[0]
