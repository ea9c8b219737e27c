"""A script from `scripted.py` served as Chat Completions on loopback, and the real command to run against it."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ivralo.runtime.models.messages import Assistant, Call, Request, Result, ToolSpec, User
from tests.support.scripted import USAGE, as_message, find_step

IVRALO = str(Path(sys.executable).with_name("ivralo"))


def run_ivralo(*arguments, cwd, input="", **more):
    command = [IVRALO, *arguments]
    return subprocess.run(command, cwd=cwd, input=input, capture_output=True, text=True, timeout=60, **more)


class Server(ThreadingHTTPServer):
    """Steps run in threads, so they block on `threading` events. A step may also return an iterator of texts, which
    is streamed, or `(status, body)`."""

    daemon_threads = True
    request_queue_size = 2048

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.seen = []
        self.models = []
        self.keys = set()
        self.errors = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def requests(self, marker):
        return [seen for seen in self.seen if seen.marker == marker]

    def hang(self, seen):
        """A step that never answers."""
        self.closing.wait()
        return "too late"

    def handle_error(self, request, client_address):
        if not isinstance(error := sys.exception(), OSError):
            self.errors.append(error)


@contextmanager
def serve(script, settings=""):
    """Serve the script, and point the settings in `$IVRALO_HOME` at it."""
    with Server(script) as server:
        config = f'model = "chat:scripted"\nbase_url = "{server.url}"\n{settings}'
        Path(os.environ["IVRALO_HOME"], "config.toml").write_text(config)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
    assert not server.errors


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(length := int(self.headers["content-length"]))
        if len(raw) < length:
            return
        seen, step = find_step(self.server.script, parse_request(json.loads(raw)))
        self.server.seen.append(seen)
        self.server.models.append(json.loads(raw)["model"])
        self.server.keys.add(self.headers["authorization"])
        step = step(seen) if callable(step) else step
        status, body = step if isinstance(step, tuple) else (200, None)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-type", "application/json" if body else "text/event-stream")
            self.end_headers()
            if body:
                self.wfile.write(json.dumps(body).encode())
            else:
                self._stream(step)

    def _stream(self, step):
        message = None if hasattr(step, "__next__") else as_message(step, "")
        for piece in [message.text] if message else step:
            self._chunk({"content": piece})
        for index, one in enumerate(message.calls if message else ()):
            function = {"name": one.name, "arguments": one.arguments}
            self._chunk({"tool_calls": [{"index": index, "id": one.id, "type": "function", "function": function}]})
        self._chunk({}, "stop", usage={"prompt_tokens": USAGE.input, "completion_tokens": USAGE.output})
        self.wfile.write(b"data: [DONE]\n\n")

    def _chunk(self, delta, finish=None, **more):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *arguments):
        pass


def parse_request(body):
    system, messages = "", []
    for message in body["messages"]:
        text = str(message.get("content") or "")
        if message["role"] == "system":
            system = text
        elif message["role"] == "user":
            messages.append(User(text))
        elif message["role"] == "tool":
            messages.append(Result(message["tool_call_id"], text))
        else:
            calls = message.get("tool_calls", ())
            calls = tuple(Call(one["id"], one["function"]["name"], one["function"]["arguments"]) for one in calls)
            messages.append(Assistant(text, calls))
    tools = [tool["function"] for tool in body.get("tools", ())]
    specs = [ToolSpec(tool["name"], tool["description"], tool["parameters"]) for tool in tools]
    return Request(system, messages, specs, bool(specs) and body.get("tool_choice") != "none")
