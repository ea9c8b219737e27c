"""A turn with a call, in a real terminal, in each provider's own protocol."""

import json

import pytest

from tests.support.dialects import block, ending, item, stop
from tests.support.loopback import Site
from tests.support.repository import write_files
from tests.support.terminal import open_terminal
from tests.support.wire import json_lines, sse

ARGUMENTS, ANSWER = {"path": "port.txt"}, "That is the port."
REPLIES = {
    "anthropic": (
        "/v1/messages",
        sse(*block(0, {"type": "tool_use", "id": "t", "name": "read_file", "input": ARGUMENTS}), *stop("tool_use")),
        sse(*block(0, {"type": "text", "text": ANSWER}), *stop()),
    ),
    "openai": (
        "/responses",
        sse(item(type="function_call", call_id="c", name="read_file", arguments=json.dumps(ARGUMENTS)), ending()),
        sse(item(type="message", content=[{"text": ANSWER}]), ending()),
    ),
    "ollama": (
        "/api/chat",
        json_lines(
            {"message": {"tool_calls": [{"function": {"name": "read_file", "arguments": ARGUMENTS}}]}, "done": True}
        ),
        json_lines({"message": {"content": ANSWER}, "done": True}),
    ),
}


@pytest.mark.parametrize("provider", REPLIES)
def test_a_call_is_carried_out_and_its_result_sent_back(workspace, provider):
    write_files(workspace, {"port.txt": "8412\n"})
    route, *replies = REPLIES[provider]
    pages = {"/api/version": {"version": "0.20.1"}, route: lambda _: b"".join(replies.pop(0).pieces)}
    with (
        Site(pages) as site,
        open_terminal(workspace, "--model", f"{provider}:m", IVRALO_BASE_URL=site.url) as terminal,
    ):
        terminal.turn("Which port?", ANSWER)
        assert "read_file port.txt → 1 line" in terminal.text
    assert [b"8412" in request.body for request in site.received if request.path == route] == [False, True]
