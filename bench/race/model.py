"""The scripted model of the race. It speaks Chat Completions and Responses, and notes what an agent has proved."""

import asyncio
import json
import re
import time
from contextlib import suppress

PROMPT, ANSWER = "ROOT: have the notes read.", "ALL-READ"
NOTES = {f"note{n}.txt": "A line of a small file of notes.\n" * 30 + f"END-OF-{n}\n" for n in range(3)}
SLEEPERS = "setsid sleep 300 & sleep 300"
TICK = 0.004
"""Seconds for a chunk. A reply with calls has 50, and an answer 100."""
_USAGE = {
    "input_tokens": 100,
    "output_tokens": 100,
    "prompt_tokens": 100,
    "completion_tokens": 100,
    "total_tokens": 200,
}


class Model:
    """The root opens `count` readers. With `blocks` they run `SLEEPERS`, and with `endless` they talk for ever."""

    def __init__(self, agent, count, workspace, blocks=False, endless=False):
        self._agent, self.count, self._workspace, self._blocks, self._endless = agent, count, workspace, blocks, endless
        self.first_at = self.first_bytes = self.error = None
        self.started, self.finished, self.most_open, self.collected = set(), set(), 0, False

    async def serve(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            try:
                while head := await reader.readuntil(b"\r\n\r\n"):
                    if head.startswith(b"GET"):
                        writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                        continue
                    self.first_at = self.first_at or time.monotonic()
                    body = await reader.readexactly(int(re.findall(rb"(?i)content-length: *(\d+)", head)[0]))
                    self.first_bytes = self.first_bytes or len(body)
                    await self._answer(writer, json.loads(body))
            except (ValueError, LookupError) as error:
                self.error = self.error or repr(error)
        writer.close()

    async def _answer(self, writer, request):
        if not request["stream"]:
            raise ValueError("it does not stream")
        items = request.get("messages") or request["input"]
        results = {one["tool_call_id"]: _text(one["content"]) for one in items if one.get("role") == "tool"}
        results |= {one["call_id"]: _text(one["output"]) for one in items if one.get("type") == "function_call_output"}
        reader = re.search(
            r"READER-(\d+):", "".join(_text(one["content"]) for one in items if one.get("role") == "user")
        )
        if reader and self._blocks and results:
            return
        word, calls = self._read(int(reader[1]), results) if reader else self._lead(results, json.dumps(items))
        first, middle, last = (_chat if "messages" in request else _responses)(word, calls)
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n" + first
        )
        began, chunks = time.monotonic(), 10**9 if reader and self._endless else 50 if calls else 100
        for number in range(1, chunks + 1):
            # Each has its own deadline, so that lateness does not add up.
            if (wait := began + number * TICK - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            if writer.is_closing():
                return
            writer.write(middle if number < chunks else last + b"0\r\n\r\n")

    def _lead(self, results, conversation):
        reported = set(map(int, re.findall(r"READ-BY-(\d+)", conversation)))
        if not (missing := [n for n in range(self.count) if n not in reported]):
            self.collected = True
            return ANSWER, {}
        if not results:
            return "word", {f"open{n}": self._agent.open(f"READER-{n}: read the notes.") for n in missing}
        if not self._agent.collect:
            raise ValueError(f"{len(missing)} readers did not report: {results[f'open{missing[0]}'][:300]}")
        calls = self._agent.collect([results[f"open{n}"] for n in missing])
        return "word", {f"collect{len(results) + n}": call for n, call in enumerate(calls)}

    def _read(self, reader, results):
        self.started.add(reader)
        self.most_open = max(self.most_open, len(self.started) - len(self.finished))
        if self._blocks:
            return "word", {f"run{reader}": self._agent.run(SLEEPERS)}
        for number, name in enumerate(NOTES):
            if (id := f"read{reader}_{number}") not in results:
                return "word", {id: self._agent.read(str(self._workspace / name))}
            if f"END-OF-{number}" not in results[id]:
                raise ValueError(f"reader {reader} did not get {name}: {results[id][:300]}")
        self.finished.add(reader)
        return f"READ-BY-{reader}", {}


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _chunk(*events):
    data = "".join(events).encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


def _chat(word, calls):
    """The first chunk of a reply, the one that repeats, and the last."""

    def event(delta, finish=None, **more):
        about = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return f"data: {json.dumps(about | {'choices': choices} | more)}\n\n"

    made = (
        event({"tool_calls": [{"index": n, "id": id, "type": "function", "function": _function(*call)}]})
        for n, (id, call) in enumerate(calls.items())
    )
    ending = event({}, "tool_calls" if calls else "stop", usage=_USAGE), "data: [DONE]\n\n"
    return (
        _chunk(event({"role": "assistant", "content": f"{word} "})),
        _chunk(event({"content": "word "})),
        _chunk(*made, *ending),
    )


def _responses(word, calls):
    def event(kind, **fields):
        return f"event: response.{kind}\ndata: {json.dumps({'type': f'response.{kind}', **fields})}\n\n"

    message = {"type": "message", "id": "m", "role": "assistant", "content": []}
    items = [message | {"content": [{"type": "output_text", "text": f"{word} " + "word " * (49 if calls else 99)}]}]
    for id, (name, arguments) in calls.items():
        namespace, _, name = name.rpartition(".")
        items.append({"type": "function_call", "call_id": id, **_function(name, arguments)})
        items[-1] |= {"namespace": namespace} if namespace else {}
    first, middle = (event("output_text.delta", item_id="m", delta=f"{one} ") for one in (word, "word"))
    return (
        _chunk(event("created", response={"id": "r"}), event("output_item.added", item=message), first),
        _chunk(middle),
        _chunk(
            *(event("output_item.done", item=one) for one in items),
            event("completed", response={"id": "r", "usage": _USAGE}),
        ),
    )


def _function(name, arguments):
    return {"name": name, "arguments": json.dumps(arguments)}
