"""Sending sessions to an OpenTelemetry collector. All the work is done in one thread, which no turn waits for."""

import atexit
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ivralo.actors.events import Event, Passing, RunStarted, TaskStarted

ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
LOADING_SECONDS = 10
EXIT_SECONDS = 2
MOST_WAITING = 50_000

_Item = tuple[str, Event, RunStarted | None] | None


def is_wanted() -> bool:
    return any(map(os.environ.get, ENDPOINTS)) and "otlp" in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp")


@contextmanager
def tracing(session: str, who: Callable[[str], RunStarted]) -> Iterator[list[Callable[[Event], None]]]:
    """Gives the listeners for a session."""

    def listen(event: Event) -> None:
        if not isinstance(event, Passing):
            with suppress(queue.Full):
                waiting.put_nowait((session, event, who(event.run) if isinstance(event, TaskStarted) else None))

    if not is_wanted():
        yield []
        return
    waiting, loaded = _start()
    try:
        yield [listen]
    finally:
        loaded.wait(LOADING_SECONDS)  # The library starts threads, which it cannot do once Python is exiting.


@functools.cache
def _start() -> tuple[queue.Queue[_Item], threading.Event]:
    waiting, loaded, over = queue.Queue[_Item](MOST_WAITING), threading.Event(), threading.Event()

    def finish() -> None:
        with suppress(queue.Full):
            waiting.put_nowait(None)
            over.wait(EXIT_SECONDS)

    threading.Thread(target=_export, args=(waiting, loaded, over), name="traces", daemon=True).start()
    atexit.register(finish)
    return waiting, loaded


def _export(waiting: queue.Queue[_Item], loaded: threading.Event, over: threading.Event) -> None:
    """Sets `over` once there is nothing more to wait for at exit."""
    with suppress(Exception):  # Such as a missing extra, which `ivralo doctor` tells of.
        from ivralo.actors.record.spans import Spans

        spans = Spans()
        loaded.set()
        while item := waiting.get():
            spans.follow(*item)
        spans.close(on_failure=over.set)
    loaded.set()
    over.set()
    while waiting.get():
        pass
