"""A small HTTP server on loopback that records what it is asked."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from attrs import Factory, frozen

HANG_UP = object()
"""An answer: close the connection without a word."""


@frozen
class Received:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)


@frozen
class Served:
    body: object = ""
    """Text, bytes, JSON, or an iterator of bytes."""
    status: int = 200
    headers: dict = Factory(dict)


def redirect(location, status=302):
    return Served("", status, {"location": location})


class Site(ThreadingHTTPServer):
    """`pages` maps a path to text, a `Served`, or a function from the `Received` to one. `upsets` are answers that the
    next requests get instead; None among them lets one through."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, pages=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.upsets, self.received, self.errors = dict(pages or {}), [], [], []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        if self.errors:
            raise self.errors[0]

    @property
    def targets(self):
        return [request.target for request in self.received]

    def answer(self, request):
        page = self.pages.get(request.path, Served("No such page", 404))
        return page(request) if callable(page) else page

    def handle_error(self, request, client_address):
        if not isinstance(error := sys.exception(), OSError):
            self.errors.append(error)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        request = Received(self.command, self.path, headers, self.rfile.read(length))
        if len(request.body) < length:  # The client was stopped while it sent.
            return
        self.server.received.append(request)
        served = (self.server.upsets and self.server.upsets.pop(0)) or self.server.answer(request)
        if served is HANG_UP:
            return
        served = served if isinstance(served, Served) else Served(served)
        body, kind = served.body, "text/plain"
        if isinstance(body, dict | list):
            body, kind = json.dumps(body), "application/json"
        self.send_response(served.status)
        for name, value in ({"content-type": kind} | served.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [body.encode()] if isinstance(body, str) else [body] if isinstance(body, bytes) else body:
            self.wfile.write(piece)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
