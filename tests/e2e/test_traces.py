"""Traces, decoded from real OTLP."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.scripted import call, open_instance
from tests.support.server import run_ivralo, serve
from tests.support.terminal import closed_port

SCRIPT = {
    "private words": [open_instance("One"), "Done."],
    "One": [open_instance("Two", "code-engineer"), "Done."],
    "Two": [open_instance("Three", "code-engineer"), "Done."],
    "Three": [call("read_file", path="missing"), "Done."],
}


@contextmanager
def collector():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(span for group in sent.resource_spans for scope in group.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", spans
        server.shutdown()


def ask(workspace, address, **more):
    environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}", **more}
    with serve(SCRIPT, '[prices."chat:scripted"]\ninput = 1000\noutput = 0'):
        done = run_ivralo("ask", "--json", "private words", cwd=workspace, env=environment)
    assert done.returncode == 0 and "opentelemetry" not in done.stderr.lower() and "Traceback" not in done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def attributes(span):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in span.attributes}


def test_a_turn_is_one_trace_that_nests_as_its_agents_do(workspace):
    with collector() as (address, spans):
        result = ask(workspace, address)
    by_id = {span.span_id: span for span in spans}
    (span,) = [span for span in spans if span.name == "execute_tool read_file"]
    assert attributes(span)["error.type"] == "error" and len({span.trace_id for span in spans}) == 1
    above = []
    while span := by_id.get(span.parent_span_id):
        above.append(span.name)
    names = "code-engineer", "code-engineer", "incident-investigator", "main"
    assert above[::2] == [f"invoke_agent {name}" for name in names] and set(above[1::2]) == {
        "execute_tool run_instance"
    }
    for kind in "chat scripted", "invoke_agent":
        found = [attributes(span) for span in spans if span.name.startswith(kind)]
        assert (
            sum(one["gen_ai.usage.input_tokens"] + one["gen_ai.usage.output_tokens"] for one in found)
            == result["tokens"]
        )
        assert sum(one["gen_ai.usage.cost"] for one in found) == pytest.approx(result["cost"])
    assert not any(word in str(spans) for word in ("private", "missing", "Done."))


def test_content_is_sent_when_asked_for(workspace):
    with collector() as (address, spans):
        ask(workspace, address, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    assert all(word in str(spans) for word in ("private words", "missing", "Done."))


def test_a_dead_collector_fails_nothing(workspace):
    with closed_port() as address:
        assert ask(workspace, address)["status"] == "done"
