"""A Chat Completions server in the test's own Trio loop. Each request waits until the test decides its fate."""

import itertools
import json
import re
from contextlib import suppress

import trio
from attrs import define

from ivralo.runtime.models.messages import Request
from tests.support.scripted import check_history
from tests.support.server import parse_request

PRICES = {"input": 3, "cached": 0.3, "output": 15}
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


@define(eq=False)
class Pending:
    request: Request
    stream: trio.SocketStream
    begun: bool = False

    async def send(self, data):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self.stream.send_all(data)

    async def send_events(self, *events, end=False):
        body = "".join(f"data: {event}\n\n" for event in events).encode()
        head, self.begun = b"" if self.begun else STREAM, True
        await self.send(head + b"%x\r\n%s\r\n" % (len(body), body) + b"0\r\n\r\n" * end)


def delta(finish=None, usage=None, **fields):
    return json.dumps({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}], "usage": usage})


def _bill(usage, cached):
    """Complete the usage, and give what the server charges for it."""
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    fresh, written = usage["prompt_tokens"] - cached, usage["completion_tokens"]
    return (fresh * PRICES["input"] + cached * PRICES["cached"] + written * PRICES["output"]) / 1e6


class Provider:
    def __init__(self):
        self.pending = []
        self.connections = 0
        self.said = set()
        """Every user message that a request held."""
        self.charged = {}
        """The tokens of each reply that was sent whole, by its number."""
        self.dollars = {}
        """The cost of all that it reported, also in streams that then broke, by their unique count of output."""
        self.broken_calls = set()
        self._numbers = itertools.count(1)

    async def serve(self, stream):
        self.connections += 1
        data, pending = b"", None
        try:
            async with stream:
                async for piece in stream:
                    data += piece
                    head, complete, body = data.partition(b"\r\n\r\n")
                    if complete and head.startswith(b"GET "):
                        await stream.send_all(b"HTTP/1.1 404 No\r\ncontent-length: 0\r\n\r\n")
                        return
                    if complete and len(body) == int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
                        data, pending = b"", Pending(parse_request(json.loads(body)), stream)
                        check_history(pending.request.messages)
                        self.said.update(message.text for message in pending.request.messages)
                        self.pending.append(pending)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        finally:
            self.connections -= 1
            if pending in self.pending:
                self.pending.remove(pending)

    async def reply(self, pending, calls):
        self.pending.remove(pending)
        number = next(self._numbers)
        usage = {"prompt_tokens": 100 + number % 7, "completion_tokens": number}
        self.charged[number] = sum(usage.values())
        self.dollars[number] = _bill(usage, cached=number % 90)
        text = delta(content=f"reply #{number}.", tool_calls=self._encoded(calls, f"call_{number}"))
        await pending.send_events(text, delta("stop", usage), "[DONE]", end=True)
        return number

    async def stall(self, pending):
        await pending.send_events(delta(content="Half a thought "))

    async def drop(self, pending, calls):
        """Send whole calls, then break the stream."""
        self.pending.remove(pending)
        encoded = self._encoded(calls, f"broken_{(number := next(self._numbers))}")
        self.broken_calls.update(call["id"] for call in encoded)
        usage = {"prompt_tokens": 100 + number % 7, "completion_tokens": number}
        self.dollars[number] = _bill(usage, cached=number % 90)
        await pending.send_events(delta(usage=usage, tool_calls=encoded))
        await pending.stream.aclose()

    async def refuse(self, pending, status):
        if pending.begun:
            return await self.drop(pending, [])
        self.pending.remove(pending)
        message = "This model's maximum context length is 30000 tokens." if status == 400 else "No."
        body = json.dumps({"error": {"message": message}}).encode()
        await pending.send(b"HTTP/1.1 %d No\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body))

    def _encoded(self, calls, prefix):
        return [
            {"index": index, "id": f"{prefix}_{index}", "function": {"name": call.name, "arguments": call.arguments}}
            for index, call in enumerate(calls)
        ]
