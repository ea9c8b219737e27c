"""Events in each provider's dialect, and a way to put one request to a provider."""

from contextlib import asynccontextmanager
from pathlib import Path

from ivralo.runtime.models import providers
from ivralo.runtime.models.messages import Endpoint, Request, ToolSpec, User
from tests.support.wire import open_wire, sse

READ = ToolSpec("read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
KEY = "sk-test-0123456789"


def request(*messages, may_call=True):
    return Request("Be brief.", messages or [User("Hello")], [READ], may_call)


@asynccontextmanager
async def connect(spec, url, key=KEY, window=None):
    async with (
        providers.open_model(spec, Endpoint(url, key, window), Path.home(), print) as model,
        model.connect() as link,
    ):
        yield link


async def ask(spec, *answers, sent=None, heard=None):
    """The reply, and the last request that the server got."""
    async with open_wire(*answers) as wire, connect(spec, wire.url) as connection:
        reply = await connection.complete(sent or request(), ([] if heard is None else heard).append)
    return reply, wire.requests[-1]


def calls_of(reply):
    return [(call.name, call.arguments) for call in reply.message.calls]


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(arguments, name=None, finish=None, **fields):
    return delta(finish, tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def says(text, finish="stop", **options):
    return sse(delta(content=text), delta(finish), "[DONE]", **options)


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def stop(reason="end_turn", **usage):
    return [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}]


def item(**fields):
    return {"type": "response.output_item.done", "item": fields}


def ending(kind="completed", **fields):
    return {"type": f"response.{kind}", "response": fields}
