"""Events as spans, in OpenTelemetry's conventions for generative AI."""

import json
import logging
import os
from collections.abc import Callable

from attrs import Factory, define
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

from ivralo.actors import events as e
from ivralo.runtime.models.messages import Usage
from ivralo.runtime.text import clip, encodable

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LONGEST_CONTENT = 32_000

_Attributes = dict[str, str | int | float]


@define
class _Task:
    span: Span
    usage: Usage = Factory(Usage)
    cost: e.Cost = Factory(e.Cost)
    calls: dict[str, Span] = Factory(dict)
    """Those that are running."""


class Spans:
    def __init__(self) -> None:
        # The library's complaints would land in the middle of the screen.
        self._log = logging.getLogger("opentelemetry")
        self._log.propagate, self._log.handlers = False, [logging.NullHandler()]
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "ivralo"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), 32_768, 1000))
        self._tracer = self._provider.get_tracer("ivralo")
        self._shows_content = os.environ.get(CONTENT, "").lower() in ("true", "1", "span_only", "span_and_event")
        self._tasks: dict[str, _Task] = {}

    def close(self, on_failure: Callable[[], None]) -> None:
        """Send the rest. The exporter goes on trying after a failure, and nobody should wait for that."""
        handler = logging.NullHandler(logging.WARNING)
        handler.handle = lambda record: on_failure()  # type: ignore[method-assign,assignment,return-value]
        self._log.addHandler(handler)
        self._provider.shutdown()

    def follow(self, session: str, event: e.Event, who: e.RunStarted | None) -> None:
        task = self._tasks.get(event.run)
        match event:
            case e.TaskStarted() if who:
                opener = self._tasks.get(who.parent or "")
                parent = opener.calls.get(event.call or "", opener.span) if opener else None
                names: _Attributes = {"gen_ai.agent.name": who.specialist, "gen_ai.agent.id": who.run}
                span = self._start("invoke_agent", who.specialist, session, parent, event.time, names)
                self._content(span, "gen_ai.input.messages", _messages("user", event.brief))
                self._tasks[event.run] = _Task(span)
            case e.RequestEnded():
                provider, _, model = event.model.partition(":")
                names = {"gen_ai.provider.name": provider, "gen_ai.request.model": model or provider}
                began = event.time - event.seconds
                span = self._start("chat", model or provider, session, task.span if task else None, began, names)
                _end(span, event, event.status, _spent(event.usage, event.cost))
                if task:
                    task.usage, task.cost = task.usage + event.usage, task.cost + event.cost
            case e.CallStarted() if task:
                names = {"gen_ai.tool.name": encodable(event.tool), "gen_ai.tool.call.id": encodable(event.call)}
                span = self._start("execute_tool", event.tool, session, task.span, event.time, names)
                self._content(span, "gen_ai.tool.call.arguments", json.dumps(event.arguments))
                task.calls[event.call] = span
            case e.CallEnded() if task and event.call in task.calls:
                self._content(span := task.calls.pop(event.call), "gen_ai.tool.call.result", event.text)
                _end(span, event, event.status, {})
            case e.Reported() if task:
                self._content(task.span, "gen_ai.output.messages", _messages("assistant", event.answer))
                _end(self._tasks.pop(event.run).span, event, event.status, _spent(task.usage, task.cost))

    def _start(
        self, operation: str, name: str, session: str, parent: Span | None, at: float, more: _Attributes
    ) -> Span:
        return self._tracer.start_span(
            encodable(f"{operation} {name}"),
            set_span_in_context(parent) if parent else Context(),
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {"gen_ai.operation.name": operation, "gen_ai.conversation.id": session, **more},
            start_time=int(at * 1e9),
        )

    def _content(self, span: Span, name: str, text: str) -> None:
        if self._shows_content:
            span.set_attribute(name, encodable(clip(text, 8 * LONGEST_CONTENT)))


def _end(span: Span, event: e.Event, status: str, attributes: _Attributes) -> None:
    span.set_attributes(attributes)
    if status not in ("ok", "done"):
        span.set_attribute("error.type", status)
        span.set_status(StatusCode.ERROR)
    span.end(int(event.time * 1e9))


def _spent(usage: Usage | None, cost: e.Cost) -> _Attributes:
    dollars: _Attributes = {} if cost.total is None else {"gen_ai.usage.cost": cost.total}
    if usage is None:
        return dollars
    return dollars | {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
    }


def _messages(role: str, text: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": clip(text, LONGEST_CONTENT)}]}])
