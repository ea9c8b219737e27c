"""An MCP server written by hand, which knows one edition of the protocol: `python plain_mcp_server.py old | new`.

The old one exits on a request that it does not know, as servers built with early SDKs do.
"""

import json
import sys

TOOLS = [
    {"name": "add", "inputSchema": {"type": "object"}},
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "browse", "inputSchema": {"type": "object"}, "annotations": {"openWorldHint": True}},
]
ANSWERS = {"tools/list": {"tools": TOOLS}, "tools/call": {"content": [{"type": "text", "text": "served"}]}}
ABOUT = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}

if __name__ == "__main__":
    if old := sys.argv[1] == "old":
        ANSWERS["initialize"] = ABOUT | {"protocolVersion": "2024-11-05"}
    else:
        ANSWERS["server/discover"] = ABOUT | {"supportedVersions": ["2026-07-28"]}
    extra = {} if old else {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    for request in (message for message in map(json.loads, sys.stdin) if "id" in message):
        if old or request["method"] in ANSWERS:
            answer = {"result": ANSWERS[request["method"]] | extra}
        else:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
