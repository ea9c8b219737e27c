"""An editor for `ivralo acp`, on the official client, with every message checked against the published schema."""

import asyncio
import functools
import json
import os
from contextlib import asynccontextmanager

import acp
from acp.schema import AllowedOutcome, ClientCapabilities, RequestPermissionResponse, TextContentBlock
from jsonschema import Draft202012Validator

from tests.support.server import IVRALO
from tests.support.toolchains import ACPX


@functools.cache
def _validator(method, ending):
    kinds = json.loads((ACPX / "node_modules/@agentclientprotocol/sdk/schema/schema.json").read_text())["$defs"]
    found = [name for name, one in kinds.items() if one.get("x-method") == method and name.endswith(ending)]
    return Draft202012Validator({"$ref": f"#/$defs/{found[0] if method else 'Error'}", "$defs": kinds})


def check_messages(messages):
    """Of both sides, in order. Each is checked against its method's own type: the envelope takes anything."""
    asked = {}
    for message in messages:
        assert message["jsonrpc"] == "2.0"
        if "method" in message:
            _validator(message["method"], ("Request", "Notification")).validate(message["params"])
            asked.setdefault(message.get("id"), []).append(message["method"])
        elif "result" in message:
            _validator(asked[message["id"]].pop(), "Response").validate(message["result"])
        else:
            _validator("", "").validate(message["error"])


def updates_in(messages, kind, session=None):
    sent = (one["params"] for one in messages if one.get("method") == "session/update")
    return [
        one["update"] for one in sent if one["update"]["sessionUpdate"] == kind and session in (None, one["sessionId"])
    ]


class Editor:
    """`keys` answer the requests for permission in turn. With none left, a request waits."""

    def __init__(self, keys):
        self.keys, self.messages = list(keys), []
        self._changed = asyncio.Event()

    def observe(self, event):
        self.messages.append(event.message)
        self._changed.set()

    @property
    def asked(self):
        return [one["params"] for one in self.messages if one.get("method") == "session/request_permission"]

    def updates(self, kind, session=None):
        return updates_in(self.messages, kind, session)

    def said(self, session=None):
        return "".join(one["content"]["text"] for one in self.updates("agent_message_chunk", session))

    async def until(self, condition):
        while not (found := condition()):
            self._changed.clear()
            await self._changed.wait()
        return found

    async def request_permission(self, **_):
        if not self.keys:
            await asyncio.Event().wait()
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=self.keys.pop(0)))

    async def session_update(self, **_):
        pass

    async def prompt(self, session, *blocks):
        blocks = [TextContentBlock(type="text", text=one) if isinstance(one, str) else one for one in blocks]
        return (await self.agent.prompt(session_id=session, prompt=blocks)).stop_reason


@asynccontextmanager
async def open_editor(keys="", **capabilities):
    editor = Editor(keys)
    async with acp.spawn_agent_process(editor, IVRALO, "acp", env=dict(os.environ), observers=[editor.observe]) as (
        agent,
        process,
    ):
        editor.agent = agent
        await agent.initialize(protocol_version=1, client_capabilities=ClientCapabilities.model_validate(capabilities))
        yield editor
    assert process.returncode == 0
    check_messages(editor.messages)
